import json
from contextlib import suppress

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mogr.data.item import LETTERS
from mogr.data.native import write_items
from mogr.data.readers.answers import Answered, answer_index, settle_format
from mogr.data.readers.options import parse_list, split_question
from mogr.data.tables.columns import FIELDS
from mogr.errors import MogrError

quick = settings(
    max_examples=100, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
awkward = st.text("ab01 ,;|'\"\\[]\t\né\u2028", min_size=1, max_size=8).map(str.strip).filter(bool)
option_lists = st.lists(awkward, min_size=2, max_size=5)


@quick
@given(st.lists(awkward), st.sampled_from([json.dumps, repr, lambda texts: f"[{' '.join(map(repr, texts))}]"]))
def test_printed_lists_read_back(texts, printed):
    assert parse_list(printed(texts)) == texts


@quick
@given(
    awkward,
    option_lists,
    st.sampled_from([("\nOptions: ", "{}: {}", ", "), ("\nChoices:\n", "({}) {}", "\n"), ("\n", "{}. {}", "\n")]),
)
def test_options_come_back_out_of_a_question(stem, options, style):
    opening, form, separator = style
    assert split_question(stem + opening + separator.join(map(form.format, LETTERS, options))) == (stem, options)


@quick
@given(
    st.lists(st.tuples(st.permutations("AB012"), st.integers(0, 4)), min_size=1, max_size=6),
    st.sampled_from([lambda _, n: LETTERS[n], lambda _, n: str(n), lambda _, n: str(n + 1), list.__getitem__]),
)
def test_an_answer_is_read_rightly_or_asked_about(questions, spell):
    rows = [Answered(spell(options, index), options, "here") for options, index in questions]
    try:
        form = settle_format(rows)
    except MogrError as error:
        assert "--answer-format" in str(error)
    else:
        assert [answer_index(row.answer, row.options, form) for row in rows] == [index for _, index in questions]


@quick
@given(awkward, option_lists, st.sampled_from(["csv", "tsv", "jsonl", "json"]))
def test_text_survives_every_kind_of_table(write, load, question, options, suffix):
    row = {"question": question, **dict(zip(LETTERS, options, strict=False)), "correct_index": 1}
    [item] = load(write(f"t.{suffix}", [row])).items
    assert (item.question, list(item.options)) == (question, options)


@quick
@given(
    st.dictionaries(
        st.sampled_from([*FIELDS, "A", "id", "context"]),
        st.recursive(st.none() | st.integers(-1, 2) | awkward, st.lists, max_leaves=3),
        max_size=3,
    )
)
def test_any_row_is_explained_or_survives_conversion(write, load, tmp_path, changes):
    items = None
    with suppress(MogrError):
        items = load(write("t.jsonl", [{"question": "?", "options": ["x", "y"], "answer": "A", **changes}])).items
    assert items is None or load(write_items(items, tmp_path / "out", copy_media=False)).items == items

import json
from collections import Counter

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mogr.data.item import LETTERS
from mogr.data.native import write_items
from mogr.data.readers.answers import AnswerRow, answer_index, infer_format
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
    rows = [AnswerRow(spell(options, index), options, "here") for options, index in questions]
    try:
        form = infer_format(rows)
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
    st.lists(st.tuples(st.permutations(["cat", "dog", "owl"]), st.integers(0, 2)), max_size=5),
    st.sampled_from(["letter", "zero-based", "one-based", "text"]),
)
def test_a_column_that_only_one_format_fits_is_never_asked_about(questions, form):
    rows = []
    for options, index in [*questions, (["cat", "dog", "owl"], 0), (["cat", "dog", "owl"], 2)]:
        spelled = {"letter": LETTERS[index], "zero-based": index, "one-based": index + 1, "text": options[index]}
        rows.append(AnswerRow(str(spelled[form]), options, "here"))
    assert infer_format(rows) == form


@quick
@given(st.lists(st.tuples(st.permutations("12345"), st.integers(0, 3)), min_size=3, max_size=40), st.data())
def test_counts_are_never_taken_for_positions(questions, data):
    """Even when pandas has saved them as floats, and one of them is no option."""
    rows = [AnswerRow(f"{options[index]}.0", options[:4], "here") for options, index in questions]
    if data.draw(st.booleans()):
        rows[0] = rows[0]._replace(answer=questions[0][0][4])
    try:
        form = infer_format(rows)
    except MogrError as error:
        assert "--answer-format" in str(error)
        form = "text"
    assert [answer_index(row.answer, row.options, form) for row in rows[1:]] == [index for _, index in questions[1:]]


PLAIN_ROW = {"question": "?", "options": ["x", "y"], "answer": "A"}
cells = st.recursive(st.none() | st.integers(-1, 2) | awkward, st.lists, max_leaves=3)


@quick
@given(st.dictionaries(st.sampled_from(["caption", "hint", "domain", "category", "id"]), awkward), cells)
def test_a_sound_row_is_read_and_survives_conversion(write, load, tmp_path, texts, context):
    [item] = load(write("t.jsonl", [PLAIN_ROW | texts | {"context": context}])).items
    assert (item.answer, item.caption, item.hint) == ("x", texts.get("caption"), texts.get("hint"))
    assert load(write_items([item], tmp_path / "out", copy_media=False)).items == [item]


def test_any_row_is_explained_or_survives_conversion(write, load, tmp_path):
    outcomes = Counter()

    @quick
    @given(st.dictionaries(st.sampled_from([*FIELDS, "A", "id", "context"]), cells, min_size=1, max_size=3))
    def attempt(changes):
        try:
            items = load(write("t.jsonl", [PLAIN_ROW | changes])).items
        except MogrError as error:
            assert "t.jsonl, line 1" in str(error)
            outcomes["refused"] += 1
        else:
            assert load(write_items(items, tmp_path / "out", copy_media=False)).items == items
            outcomes["read"] += 1

    attempt()
    assert min(outcomes["read"], outcomes["refused"]) >= 10

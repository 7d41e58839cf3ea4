"""What a result offers in Python, grouping by the user's columns, and several templates in one run."""

import json
import pickle
import random
from dataclasses import asdict, replace

import pandas
import pytest

import mogr
from mogr.data.drawn.pool import draw_pool
from mogr.diagnostics.random_models import random_adapter
from mogr.evaluation import scoring
from mogr.evaluation.distraction import Answers
from mogr.evaluation.named_option import NamedFlips, named_option
from mogr.evaluation.outcomes import Prediction, Unreadable
from mogr.models.fast_path import EmbeddingEncoder
from tests.plain import gap, logits, mixed_items, picture, question

MARKUP = "<script>$1 or $2</script>"


@pytest.fixture
def given(shrunk, tmp_path):
    return {"model": shrunk("llava-1.5-7b"), "answer_prefix": "", "out": tmp_path / "out"}


@pytest.fixture
def scripted(monkeypatch):
    """The model is right without the caption. With it, it picks the option in the item's `condition` column."""

    def rows(_backbone, queries, _layout=None):
        picks = [item.extra["condition"] if name == "vt" else item.correct_index for item, name in queries]
        return [
            Prediction(item.uid, name, "", [], [0.0] * len(item.options), pick, item.is_right(pick), 1)
            for (item, name), pick in zip(queries, picks, strict=True)
        ]

    monkeypatch.setattr(scoring, "predict_window", rows)
    return pandas.DataFrame(
        {
            "question": [f"Which, {number}?" for number in range(5)],
            "options": [["cat", "dog", "eel"]] * 4 + [["cat", "dog", "eel", "fox", "gnu"]],
            "answer": "B",
            "image": [picture(60, 60).load()] * 5,
            "caption": ["A cat.", "A cat.", "An eel.", "Nothing.", "A gnu."],
            "condition": [0, 2, 1, 0, 4],
            "data_condition": "mine",
            "Level": [10, 2, 2, 10, 2],
            "Topic": [MARKUP, MARKUP, "pets", "pets", "pets"],
        }
    )


def test_to_pandas_has_the_answers_beside_the_users_columns(given, scripted):
    result = mogr.evaluate(**given, data=scripted, conditions="v,vt")
    table = result.to_pandas()
    both = table[table.condition == "vt"]
    assert len(table) == 10 and set(table.answer) == {"dog"} and set(table.correct_index) == {1}
    assert both.predicted_option.tolist() == ["cat", "eel", "dog", "cat", "gnu"]
    assert both.correct.tolist() == [False, False, True, False, False]
    assert both.named_option.fillna("").tolist() == ["cat", "cat", "eel", "", "gnu"]
    assert both.picked_named.tolist() == [True, False, False, pandas.NA, True]
    assert both.data_data_condition.tolist() == [0, 2, 1, 0, 4] and set(both.data_condition) == {"mine"}
    assert both.Level.tolist() == scripted.Level.tolist()

    assert (result.named_option.flips.count, result.named_option.flips.total) == (2, 3)
    assert result.named_option.chance == pytest.approx((1 / 2 + 1 / 2 + 1 / 4) / 3)
    assert "2 of 3 flips go to that option (66.7%), and chance would give 41.7%" in result._repr_html_()
    copied = pickle.loads(pickle.dumps(result))  # As it comes back from other processes.
    assert copied.to_pandas().equals(table) and copied._repr_html_() == result._repr_html_()


def test_grouping_needs_no_scoring_and_a_misspelt_column_is_refused(given, scripted, monkeypatch, written):
    given |= {"data": scripted, "columns": {"domain": "Topic"}}
    with pytest.raises(mogr.MogrError, match=r"column 'levl'.*Level"):
        mogr.evaluate(**given, group_by="levl")
    assert not given["out"].exists()

    mogr.evaluate(**given)
    monkeypatch.setattr(scoring, "predict_window", None)
    result = mogr.evaluate(**given, group_by="level,Topic")
    found = {
        column: [(name, rates.v_distraction.count, rates.v_distraction.total) for name, rates in groups.items()]
        for column, groups in result.by_column.items()
    }
    assert found == {"level": [("2", 2, 3), ("10", 2, 2)], "Topic": [(MARKUP, 2, 2), ("pets", 2, 3)]}
    assert written("results.json")["by_column"]["level"]["10"] == asdict(result.by_column["level"]["10"])
    assert not any(name.startswith("_") for name in written("results.json"))
    html = result._repr_html_()
    assert "By level" in html and "<table>" in html and 'src="data:image/svg' in html
    assert "<script>" not in html and "&lt;script&gt;" in html and "$1" not in html


@pytest.mark.parametrize(
    ("caption", "options", "expected"),
    [
        ("The CAT sat.", ("dog", "a cat"), 1),
        ("A catalogue.", ("dog", "cat"), None),
        ("A cat and a dog.", ("dog", "cat"), None),
        ("It is dark red.", ("red", "dark red"), 1),
        ("Dark red, or red.", ("red", "dark red"), None),
        ("There are three.", ("13", "3"), 1),
        ("It weighs 3.5 kg.", ("3", "5"), None),
        ("Red, not dark.", ("dark red", "blue"), None),
        (None, ("dog", "?"), None),
    ],
)
def test_a_caption_names_an_option_by_its_whole_words(caption, options, expected):
    assert named_option(question(caption=caption, options=options)) == expected


def test_mogrs_own_captions_name_their_option_whatever_else_they_say():
    rng, words = (
        random.Random(0),
        ["A", "the radio", "meeting", "a", "news", "red", "dark red", "猫", "It is.", "1", "I"],
    )
    for number in range(400):
        right, wrong = rng.sample(words, 2)
        if right.casefold() != wrong.casefold():
            (item,) = mogr.add_captions([question(str(number), caption=None, options=(wrong, right))])
            assert named_option(item) == 0, item
    for item in draw_pool(300):
        if item.label == "vision":
            assert named_option(item) not in (None, item.correct_index), item


def test_an_unreadable_reply_is_not_a_flip_to_any_option():
    answers = Answers([Prediction("q", "v", "", [], [], 1, True, 1), Unreadable("q", "vt")])
    assert NamedFlips.of([question()], answers).flips.total == 0


def test_each_template_gives_what_it_gives_alone_and_images_are_encoded_once(given, written, tmp_path, monkeypatch):
    items = [replace(item, image=picture(60, 60, 700 + at), label="vision") for at, item in enumerate(mixed_items())]
    names = ["caption-after-options", "default", "words"]
    backbone = mogr.load_backbone(model=given["model"], answer_prefix="")
    random_adapter(backbone, std=0.2).write(tmp_path / "adapter")
    given |= {"data": items, "adapter": tmp_path / "adapter"}
    calls, encode = [], EmbeddingEncoder.encode
    monkeypatch.setattr(EmbeddingEncoder, "encode", lambda *each: calls.append(1) or encode(*each))
    result = mogr.evaluate(**given, template=names)
    assert len(calls) == len(items) and list(result.by_template) == names

    rows = written("predictions-by-template.jsonl")
    assert [row | {"template": names[0]} for row in written("predictions.jsonl")] == rows[: 3 * len(items)]
    assert result.to_pandas().groupby("template").size().to_dict() == dict.fromkeys(names, 3 * len(items))
    mogr.Adapter.load(backbone, tmp_path / "adapter")
    for name in names:
        found = [logit for row in rows if row["template"] == name for logit in row["logits"]]
        assert gap(found, logits(mogr.score(backbone, items, template=name))) < 1e-4
    alone = mogr.evaluate(**given | {"out": tmp_path / "alone"}, template="words")
    assert alone.paired == result.by_template["words"].paired and alone.accuracy == result.by_template["words"].accuracy
    assert not alone.by_template and not (alone.out / "predictions-by-template.jsonl").exists()
    assert json.loads((alone.out / "results.json").read_text())["by_template"] == {}

    monkeypatch.setattr(scoring, "predict_window", None)
    assert mogr.evaluate(**given, template=",".join(names)) == result
    with pytest.raises(mogr.MogrError, match="the layout has changed"):
        mogr.evaluate(**given, template=names[:2])


def test_the_transfer_checks_can_be_added_to_a_finished_run(given, tmp_path, written):
    with pytest.raises(mogr.MogrError, match="give one with --adapter"):
        mogr.evaluate(**given, checks=True)
    random_adapter(mogr.load_backbone(model=given["model"], answer_prefix="")).write(tmp_path / "adapter")
    given |= {"data": mixed_items(), "adapter": tmp_path / "adapter"}
    plain = mogr.evaluate(**given)
    checked = mogr.evaluate(**given, checks=True, check_items=2)
    assert plain.transfer is None and checked.transfer and checked.paired == plain.paired
    assert written("results.json")["transfer"].keys() == vars(checked.transfer).keys()
    assert checked._repr_html_().count("<table>") > plain._repr_html_().count("<table>")


def test_the_finding_gives_the_range_over_the_templates(given, monkeypatch):
    def rows(_backbone, queries, layout):
        picks = [int(name == "v" or (layout.name == "numbered" and item.uid == "a")) for item, name in queries]
        return [
            Prediction(item.uid, name, "", [], [], pick, item.is_right(pick), 1)
            for (item, name), pick in zip(queries, picks, strict=True)
        ]

    monkeypatch.setattr(scoring, "predict_window", rows)
    html = mogr.evaluate(**given, data=[question("a"), question("b")], template="default,numbered")._repr_html_()
    assert "v-distraction runs from 50.0% under numbered to 100.0% under default" in html
    assert "Distraction under each template" in html and "By template" in html

import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import mogr
from mogr import Item, MogrError
from mogr.cli import main
from mogr.data.native import write_items
from mogr.easy_options.audit_report import audit_finding, category_table, named_scores
from mogr.easy_options.bias import Difference, Outcomes, Repair
from mogr.easy_options.debias_notes import independence_notes, lost_gains, option_changes, remaining_shortcuts
from mogr.easy_options.debias_report import debias_finding
from mogr.easy_options.heuristics import heuristic_credits
from mogr.evaluation.distraction import Answers
from mogr.evaluation.scoring import Prediction
from mogr.report.cells import Number
from tests.plain import picture, question

pytestmark = pytest.mark.usefixtures("no_stored_replies")


def outcomes(counts, **models):
    """Each model is a pair of strings, for `vo` and `v`, with a 1 for each item that it gets right."""
    items = [
        Item(uid=str(n), question="?", options=tuple("abcde"[:k]), correct_index=0, extra={"debiased": True})
        for n, k in enumerate(counts)
    ]
    answers = {
        name: Answers(
            Prediction(str(n), condition, "", [], [int(mark), 0.5], 1 - int(mark), mark == "1", 1)
            for condition, marks in zip(("vo", "v"), pair, strict=True)
            for n, mark in enumerate(marks)
        )
        for name, pair in models.items()
    }
    return Outcomes(items, {"matcher": np.zeros(len(items))}, answers)


def test_models_whose_folders_end_alike_keep_a_row_each():
    marks = ("01", "11")
    bias = outcomes([2, 4], **{"/x/a/merged": marks, "/x/b/merged": marks, "org/other": marks}).bias()
    shown = [name.removesuffix(" without the question") for name in named_scores(bias) if "without the q" in name]
    assert shown == ["a/merged", "b/merged", "other"]


def test_shares_and_their_chance_levels_by_hand():
    seen = outcomes([2, 4, 4, 5], a=("0110", "1111"), b=("0011", "0001"))
    bias = seen.bias()
    assert (bias.easy_option_bias.count, bias.total_bias.count) == (3, 1)
    assert bias.easy_option_bias.chance == pytest.approx((3 / 4 + 2 * 7 / 16 + 9 / 25) / 4)
    assert bias.total_bias.chance == pytest.approx((1 / 4 + 2 / 16 + 1 / 25) / 4)
    assert (bias.models["a"].vo.above_chance, bias.models["a"].gain.mean) == pytest.approx((0.2, 0.5))
    assert seen.bias(dependent=2).total_bias.chance == pytest.approx(0.3)
    assert [row["uid"] for row in seen.rows()][::3] == ["2", "0"]

    five = outcomes([5], **dict.fromkeys("abcde", ("1", "1"))).bias()
    assert (five.easy_option_bias.chance, five.total_bias.chance) == pytest.approx((0.67232, 0.00032))


def test_a_repair_is_measured_above_chance():
    before = outcomes([4] * 4, a=("1110", "1111"), b=("0000", "0000"))
    repair = Repair.of(outcomes([5] * 4, a=("1000", "1110"), b=("1000", "0000")), before)
    assert repair.vo_kept == {"a": pytest.approx(0.1), "b": None}
    assert repair.gain_change["a"].mean == 0.25


def test_differences_match_scipy():
    values = np.random.default_rng(0).integers(-1, 2, 200)
    found = Difference.of(values)
    assert (found.low, found.high) == pytest.approx(stats.norm.interval(0.95, values.mean(), stats.sem(values)))


def test_heuristics_pick_what_their_names_say(matcher, photos):
    items = [*photos[:20], replace(photos[0], options=("ox", "cat", "dog"), correct_index=1)]
    credits = heuristic_credits(items, matcher)
    for index, item in enumerate(items):
        texts = matcher.texts(item.options)
        similarity, typical = texts @ matcher.media([item.image])[0], (texts @ texts.T).sum(1)
        picks = {
            "matcher": similarity.argmax(),
            "least image-like": similarity.argmin(),
            "odd one out": typical.argmin(),
        }
        for name, pick in (picks | {"always B": 1}).items():
            assert credits[name][index] == (pick == item.correct_index)
    assert [credits[name][-1] for name in ("longest", "shortest", "always D")] == [0.5, 0, pytest.approx(1 / 3)]


def test_audit_scores_as_evaluate_does_and_resumes(shrunk, tiny, tiny_matcher, shared, tmp_path, monkeypatch):
    data, models = shared / "data/mmstar/mmstar.parquet", [str(shrunk("smolvlm-256m")), str(shrunk("llava-1.5-7b"))]
    given = {"data": data, "limit": 4, "models": models, "matcher": tiny_matcher, "answer_prefix": "", "blind": True}
    result = mogr.audit(**given, device="cpu", out=tmp_path / "run")
    assert sum(note.startswith("Images for ") for note in result.notes) == len(models)
    assert tiny.image_setting in (tmp_path / "run/report.html").read_text()

    rows = [json.loads(line) for line in (tmp_path / "run/predictions.jsonl").read_text().splitlines()]
    unread = [row for row in rows if (row["model"], row["condition"]) == (models[0], "vo")]
    expected = mogr.score(tiny, mogr.load_items(data=data, limit=4), ["vo"])
    np.testing.assert_allclose([row["logits"] for row in unread], [row.logits for row in expected], atol=1e-4)
    assert all(
        "<image>" not in row["prompt"] and "Question" in row["prompt"] for row in rows if row["condition"] == "t"
    )
    solved = {row["uid"] for row in rows if row["condition"] == "vo" and row["correct"]}
    stored = json.loads((tmp_path / "run/results.json").read_text())
    assert stored["easy_option_bias"]["count"] == len(solved)
    assert stored["by_category"]["coarse perception"]["models"] == stored["models"]
    assert "data:image/jpeg" in (tmp_path / "run/report.html").read_text()

    monkeypatch.setattr("mogr.models.backbone.Backbone.letter_logits", None)  # Nothing is scored again.
    assert mogr.audit(**given, device="cpu", out=tmp_path / "run") == result


def test_audit_without_a_vlm_or_without_images(coco, tiny_matcher, shared, tmp_path, capsys):
    flags = ["--models", "none", "--matcher", tiny_matcher, "--limit", "6", "--out", str(tmp_path / "run")]
    assert main(["audit", "--data", str(coco), *flags]) == 0
    assert "odd one out" in capsys.readouterr().out
    with pytest.raises(MogrError, match="no question with an image"):
        mogr.audit(data=shared / "data/mctest/mc500.jsonl", limit=2, out=tmp_path / "text")


def test_models_at_an_endpoint_on_several_benchmarks(server, tiny_matcher, tmp_path):
    def script(text):
        if "Question: broken" in text:
            return 400
        return "B" if "Question" in text and "cat" in text else "A"

    server.script = script
    for name, options, count in (("pets", ["dog", "cat"], 3), ("cars", ["van", "bus", "car", "cab"], 2)):
        items = [question(f"{n}", image=picture(20, 20, n), options=options, correct_index=n % 2) for n in range(count)]
        broken = replace(items[0], uid="broken", question="broken")
        write_items([*items, broken] if name == "pets" else items, tmp_path / name, copy_media=True)
    given = {"models": "one,org/two", "endpoint": server.url, "matcher": tiny_matcher, "out": tmp_path / "run"}
    with pytest.raises(MogrError, match="up to 48 requests"):
        mogr.audit(data=[tmp_path / "pets", tmp_path / "cars"], **given, max_requests=47)
    with pytest.raises(MogrError, match="absent"):
        mogr.audit(data=[tmp_path / "pets", tmp_path / "absent"], **given)
    assert not server.bodies

    result = mogr.audit(data=f"{tmp_path / 'pets'},{tmp_path / 'cars'}", **given)
    pets, cars = (result.by_benchmark[name].models["org/two"] for name in ("pets", "cars"))
    assert (pets.vo.count, pets.v.count, pets.v.total, cars.vo.count, cars.vo.chance) == (2, 1, 3, 1, 0.25)
    assert "pets: All the figures leave out 1 item for which a request failed." in result.notes
    assert {body["model"] for body in server.bodies} == {"one", "org/two"}
    assert "Of the 2 benchmarks, cars is furthest" in (tmp_path / "run/report.html").read_text()

    server.bodies.clear()
    assert mogr.audit(data=[tmp_path / "pets", tmp_path / "cars"], **given).by_benchmark["cars"].models["one"] == cars
    assert ["broken" in str(body) for body in server.bodies if "Say OK" not in str(body)] == [True] * 2, (
        "only the failed requests are sent again"
    )
    mogr.study([tmp_path / "run"], out=tmp_path / "study")
    assert "cars count" in (tmp_path / "study/tables/accuracy-without-the-question.csv").read_text()


def test_a_model_that_took_part_is_no_evidence():
    before, after = (
        replace(outcomes([4] * 4, judge=(marks, "1111"), other=("1100", "1110")), parts={"judge": "judge"})
        for marks in ("0011", "0000")
    )
    repair = Repair.of(after, before, dependent=2)
    assert (before.bias().easy_option_bias.count, repair.easy_option_bias.chance) == (2, 0.25)
    assert "judge (the judge) without the question" in named_scores(repair)
    assert "other was right on 50.0% of the items before" in debias_finding(before.bias(), repair, 4, 4)
    assert independence_notes(repair)[0].endswith("independently: other.")

    alone = replace(after, answers={"judge": after.answers["judge"]})
    assert alone.bias().easy_option_bias is None
    assert "No independent VLM" in debias_finding(alone.bias(), Repair.of(alone, alone), 4, 4)


def test_a_shortcut_that_another_category_cancels_is_named():
    items = [
        replace(item, extra={"category": "photos" if n < 20 else "sums"})
        for n, item in enumerate(outcomes([2] * 40).items)
    ]
    after = Outcomes(items, {"matcher": np.repeat([1.0, 0.0], 20), "longest": np.tile([1.0, 0.0], 20)}, {})
    overall, within = remaining_shortcuts(after.bias(), after.by_category())
    assert "within 3 points" in overall and within.endswith(": matcher on photos (+50.0).")


def test_a_repair_that_takes_the_questions_gain_is_called_harmful():
    before, after = (outcomes([4] * 20, model=("0" * 20, marks)) for marks in ("1" * 20, "10" * 10))
    assert "harmed" in lost_gains(Repair.of(after, before))[0] and not lost_gains(Repair.of(before, after))


def test_a_copy_of_the_answer_is_right_for_the_heuristics_and_for_chance(matcher):
    item = question(options=("a long answer", "no", "a long answer", "maybe"), correct_index=2)
    credits = heuristic_credits([item], matcher)
    earned = [credits[name][0] for name in ("longest", "shortest", "always A", "always B", "always C")]
    assert earned == [1, 0, 1, 0, 1] and Outcomes([item], credits, {}).bias().tricks["longest"].chance == 0.5


def test_the_findings_give_each_rate_beside_chance():
    before, after = outcomes([4] * 4, a=("1110", "1111")), outcomes([5] * 4, a=("1000", "1111"))
    before = replace(before, heuristics={"matcher": np.zeros(4), "always B": np.array([1.0, 1, 0, 0])})
    assert audit_finding(before.bias()) == (
        "Without seeing the question, a picks the right option on 75.0% of the items, where guessing would give 25.0%. "
        "The best heuristic baseline, which always picks option B, is right on 50.0% of the 4 items, where guessing "
        "would give 25.0%."
    )
    assert debias_finding(before.bias(), Repair.of(after, before), 3, 4) == (
        "GroundAttack gave new wrong options to 3 of the 4 items. Without the question, a was right on 75.0% of the "
        "items before, and is right on 25.0% now, where guessing would give 25.0% before and 20.0% now. With "
        "the question, its accuracy went from 100.0% to 100.0%."
    )
    harmed = Repair.of(outcomes([5] * 4, a=("1111", "0000")), after)
    assert "and harmed them" in debias_finding(after.bias(), harmed, 4, 4)


def test_the_summary_accounts_for_every_item_once():
    marks = [(True, 2), (True, 1), (True, 0), (False, 0)]
    items = [question(options=tuple("abcd"), extra={"debiased": done, "new_options": new}) for done, new in marks]
    changed, same, kept = option_changes(items, {"too few candidates": 1})
    assert changed == "In the 2 items that got new options, 3 of the 6 wrong options are new."
    assert same.startswith("For 1 item, the selector chose only wrong options that the item already had.")
    assert kept.startswith("mogr left 1 item unchanged, because there were fewer usable candidates")


@pytest.mark.parametrize("count", [2, 9])
def test_the_category_table_holds_numbers_either_way_round(count):
    seen = Outcomes(outcomes([4, 4]).items, {"matcher": np.array([1.0, 0]), "always A": np.ones(2)}, {})
    table = category_table("", {str(n): seen.bias() for n in range(count)})
    first = [row[1] for row in table.rows] if count == 2 else table.rows[0][1:]
    assert first == [2, Number(25.0, "+.1f"), Number(75.0, "+.1f")]

import csv
import json
from dataclasses import replace

import numpy as np
import pytest

import mogr
from mogr import MogrError
from mogr.data.native import write_items
from mogr.easy_options.bias import Bias, Difference, ModelScores, Score
from mogr.easy_options.config import DebiasSettings
from mogr.easy_options.debias_notes import remaining_leads
from mogr.easy_options.ground_attack.candidates import Candidates
from mogr.easy_options.ground_attack.judge import NONE_OF_THESE, judge_question, judge_wanted
from mogr.easy_options.ground_attack.judge_model import MAX_OPTIONS, JudgeModel, default_judge, find_judge
from mogr.easy_options.ground_attack.preference import measure_preferences
from mogr.easy_options.ground_attack.reliability import JudgeReliability, share_left
from mogr.models.config import ModelSettings
from mogr.stats import Rate
from tests.plain import picture, question
from tests.pretend_device import pretend_device

pytestmark = pytest.mark.usefixtures("no_stored_replies")

OWN = ("cat", "van", "bus", "cab")


class ScriptedJudge(JudgeModel):
    """Gives each text its logit in `scores`, and 0 otherwise. A text whose logit is None gets no readable reply."""

    def __init__(self, scores, by_position=(0,) * MAX_OPTIONS):
        super().__init__("scripted", None)
        self.scores, self.by_position, self.asked = scores, by_position, []

    def logits(self, queries, task):
        self.asked += queries
        rows = [[self.scores.get(text, 0) for text in item.options] for item, _ in queries]
        return [None if None in row else np.add(row, self.by_position[: len(row)]) for row in rows]

    def close(self):
        pass


def first_two(candidates):
    return {each.item.uid: each.texts[:2] for each in candidates if len(each.texts) >= 2}


def test_only_wanted_options_are_judged_and_a_fallen_one_is_replaced():
    given = [Candidates(question(options=OWN, correct_index=0), ["sofa", "lamp", "blur", "rug", "never asked", "van"])]
    model = ScriptedJudge({"cat": 5, "sofa": 3, "lamp": -9, "blur": None, "rug": -9})
    (safe,), (verdicts,) = judge_wanted(given, model, first_two, rounds=5, margin=0.5)
    assert safe.texts == ["lamp", "rug", "van"]
    assert safe.dropped == {"sofa": "judged a right answer", "blur": "no verdict"}
    assert [item.answer for item, _ in model.asked] == ["cat", "cab", "sofa", "lamp", "blur", "rug"]
    assert {(item.options[:2], item.options[3], item.question, seen) for item, seen in model.asked} == {
        (("van", "bus"), NONE_OF_THESE, "Which one?", "v")
    }
    assert (verdicts.planted, verdicts.known_wrong, len(given[0].texts), given[0].dropped) == (5, 0, 6, {})

    (safe,), _ = judge_wanted(given, model, first_two, rounds=1, margin=0.5)
    assert safe.texts == ["lamp", "van"], "an option that the rounds did not reach is not safe"


@pytest.mark.parametrize(
    ("asked", "planted", "own", "safe"),
    [
        ("What is asleep?", 2, ["van"], ["near", "far", "van"]),
        ("What is asleep?", -2, ["van"], ["far", "van"]),
        ("What is asleep?", None, ["van"], ["far", "van"]),
        ("What is asleep?", -2, [], ["far", "near"]),
        ("Which of these is the largest?", 2, ["van"], ["near", "far", "van"]),
        ("Which of these is in the forest?", 2, ["van"], ["far", "van"]),
        ("Which statement is true?", 2, ["van"], ["far", "van"]),
        ("Which of these is in the picture?", -2, ["van"], ["van"]),
    ],
)
def test_an_item_gets_fewer_new_options_where_the_judge_is_more_likely_to_miss_one(asked, planted, own, safe):
    model = ScriptedJudge({"cat": planted, "near": -1, "far": -9})
    given = [Candidates(replace(question(options=OWN, correct_index=0), question=asked), ["near", "far", *own])]
    (found,), _ = judge_wanted(given, model, first_two, rounds=3, margin=0)
    assert (found.with_few_new(2) if found.few_new else found).texts == safe


@pytest.mark.parametrize(
    ("asked", "margin", "safe"),
    [("What mood?", 0, ["bored", "van"]), ("What mood?", 3, ["van"]), ("Which of these is there?", 0, ["van"])],
)
def test_an_option_may_beat_easy_ones_if_it_stays_far_below_the_only_answer(asked, margin, safe):
    model = ScriptedJudge({"cat": 10, "glad": 7, "bored": 3})
    given = [Candidates(replace(question(options=OWN, correct_index=0), question=asked), ["glad", "bored", "van"])]
    assert judge_wanted(given, model, first_two, rounds=3, margin=margin)[0][0].texts == safe


def test_a_question_that_the_judge_cannot_answer_is_settled_by_its_first_safe_option():
    model = ScriptedJudge({"cat": -2, "sofa": 3, "lamp": -9})
    given = [Candidates(question(options=OWN, correct_index=0), ["sofa", "lamp", "never asked", "van"])]
    (safe,), (verdicts,) = judge_wanted(given, model, first_two, rounds=3, margin=0)
    assert (safe.texts, list(verdicts.new)) == (["lamp", "van"], ["sofa", "lamp"])


def test_an_option_about_the_others_is_not_taken_for_a_known_wrong_one():
    item = question(options=("None of the above", "cat", "dog", "dog"), correct_index=1)
    assert judge_question(item, "hen").options == ("dog", "hen", NONE_OF_THESE)


def test_preferences_are_free_of_a_liking_for_one_letter():
    scores = {"cat": 1, "a": 3, "b": 1, "c": -1, "d": 0, "e": 2}
    given = [Candidates(question(f"{n}", options=OWN, correct_index=0), list("abcde")) for n in range(150)]
    model = ScriptedJudge(scores, by_position=(0, 9, 2, -4, 1, -7))
    *measured, empty = measure_preferences([*given, Candidates(question())], model, seed=0)
    for each in measured:
        assert each.preference == pytest.approx({text: scores[text] - 1 for text in "abcde"}, abs=0.3)
    assert empty.preference == {} and {seen for _, seen in model.asked} == {"vo"}


@pytest.mark.parametrize(("hits", "false_alarms", "right"), [(0.8, 0.3, 0.1), (0.95, 0.05, 0.3), (0.6, 0.4, 0.5)])
def test_the_estimate_finds_the_share_of_second_answers_that_pass(hits, false_alarms, right):
    random = np.random.default_rng(0)
    is_right = random.random(20_000) < right
    dropped = random.random(20_000) < np.where(is_right, hits, false_alarms)
    controls = (Rate.of(random.random(20_000) < rate) for rate in (hits, false_alarms))
    estimate = share_left(*controls, Rate.of(dropped))
    assert estimate.low < is_right[~dropped].mean() < estimate.high < estimate.low + 0.1


def test_a_judge_that_guesses_rules_nothing_out():
    assert share_left(Rate.from_counts(30, 100), Rate.from_counts(40, 100), Rate.from_counts(20, 100)).value == 1


def test_the_summary_names_an_independent_model_that_keeps_its_lead():
    def scores(right, part=None):
        score = Score.from_credits(np.arange(400) < right, np.full(400, 0.25))
        return ModelScores(score, score, Difference(0, 0, 0), None, part)

    models = {"lucky": scores(110), "ahead": scores(140), "judge": scores(200, "judge")}
    (note,) = remaining_leads(Bias(None, None, models, {}))
    assert "for ahead, which is still 10.0 points above chance" in note


def test_reliability_counts_the_controls():
    options = [OWN, ("hen", *OWN[1:]), ("cat", "van")]
    texts = [["lamp", "sofa"], ["sofa", "van"], []]
    given = [Candidates(question(f"{n}", options=options[n], correct_index=0), texts[n]) for n in range(3)]
    model = ScriptedJudge({"cat": 5, "hen": -5, "sofa": 3, "lamp": -9, "cab": -9})
    _, verdicts = judge_wanted(given, model, first_two, rounds=3, margin=0)
    items = [replace(each.item, extra={"new_options": new}) for each, new in zip(given, (1, 0, 0), strict=True)]
    found = JudgeReliability.of("scripted", verdicts, 0, items)
    rates = (found.answered, found.planted_caught, found.known_wrong_dropped, found.new_dropped)
    assert [(rate.count, rate.total) for rate in rates] == [(1, 2), (1, 2), (0, 2), (2, 3)]
    assert (found.new_options, found.without_safe_options) == (1, 1)


def test_a_local_judges_logits_are_the_models_own_and_are_stored(tiny, tiny_model, monkeypatch):
    settings = DebiasSettings(judge_model=str(tiny_model), judge_settings={"answer_prefix": ""}, template="numbered")
    monkeypatch.setattr("torch.cpu.get_capabilities", dict)
    items = [question("a"), question("a", image=picture(40, 40, 1)), question("a", options=("x", "y")), question("b")]
    queries = [(item, condition) for item in items for condition in ("v", "vo")]
    expected = [row.logits for row in mogr.score(tiny, items, "v,vo")]
    with pretend_device():
        on_a_card = find_judge(replace(settings, device="cuda", dtype="float32", cache_gb=0)).logits(queries, "")
    found = find_judge(settings).logits(queries, "")
    for rows in (on_a_card, found):
        np.testing.assert_allclose(np.concatenate(rows), np.concatenate(expected), atol=1e-4)

    monkeypatch.setattr("mogr.easy_options.ground_attack.judge_model.open_backbone", None)
    assert np.array_equal(np.concatenate(find_judge(settings).logits(queries, "")), np.concatenate(found))
    with pytest.raises(TypeError):
        find_judge(replace(settings, dtype="bfloat16")).logits(queries, "")


def test_the_judge_sees_a_video(tiny_model, shared):
    (item,) = mogr.load_items(data=shared / "data/nextqa/val_with_video.csv", limit=1)
    asked = judge_question(item, "to wave")
    given = {"frames": 2, "dtype": "float32"}
    judge = find_judge(DebiasSettings(judge_model=str(tiny_model), judge_settings={"answer_prefix": ""}, **given))
    (expected,) = mogr.score(mogr.load_backbone(model=tiny_model, answer_prefix="", **given), [asked], "v")
    np.testing.assert_allclose(judge.logits([(asked, "v")], "")[0], expected.logits, atol=1e-4)


@pytest.mark.parametrize(("gib", "judge"), [(8, "smolvlm-500m"), (16, "qwen3-vl-4b")])
def test_the_default_judge_suits_the_machine(gib, judge, monkeypatch):
    assert default_judge(ModelSettings(device="cpu")) == "smolvlm-500m"
    monkeypatch.setattr("tests.pretend_device.TOTAL_MEMORY", gib * 2**30)
    with pretend_device():
        assert default_judge(ModelSettings(device="cuda")) == judge


@pytest.mark.parametrize(
    ("native", "given", "dtype"), [(True, None, "bfloat16"), (False, None, "float32"), (True, "float32", "float32")]
)
def test_the_judge_runs_in_bfloat16_on_a_cpu_that_has_it(native, given, dtype, tiny_model, monkeypatch):
    monkeypatch.setattr("torch.cpu.get_capabilities", lambda: {"avx512_bf16": native})
    assert find_judge(DebiasSettings(judge_model=str(tiny_model), device="cpu", dtype=given)).identity["dtype"] == dtype


URL = "http://localhost:8000/v1"


@pytest.mark.parametrize(
    ("given", "named"),
    [
        ({}, (None, False)),
        ({"llm": "a"}, ("a", False)),
        ({"llm": "a", "captions": "c.csv"}, (None, False)),
        ({"endpoint": URL, "llm": "a", "captioner": "b"}, ("b", True)),
        ({"endpoint": URL, "llm": "a", "captions": "c.csv"}, (None, False)),
        ({"endpoint": URL, "llm": "a", "local_captioner": True}, (None, False)),
        ({"endpoint": URL, "llm": "a", "local_judge": True}, (None, False)),
        ({"endpoint": URL, "llm": "a", "judge_model": "c", "local_judge": True}, ("c", False)),
        ({"endpoint": URL, "candidates": "mined", "judge_model": "c"}, ("c", True)),
    ],
)
def test_the_judge_is_a_model_that_can_see(given, named):
    assert DebiasSettings(**given).named_judge == named


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"endpoint": URL}, "--llm or --judge-model"),
        ({"judge_settings": {"template": "words"}}, "not 'template'"),
        ({"judge_settings": {"dtype": "int3"}, "judge_model": "nowhere"}, "dtype must be one of"),
        ({"judge_model": "nowhere"}, "another judge with --judge-model"),
    ],
)
def test_a_bad_judge_is_refused_before_any_work(given, message):
    with pytest.raises(MogrError, match=message):
        find_judge(DebiasSettings(candidates="mined", **given))


@pytest.fixture
def rooms(tiny_matcher, tmp_path):
    items = [question(f"{n}", image=picture(20, 20, n), options=OWN, correct_index=0, caption=None) for n in range(4)]
    rows = (json.dumps({"uid": item.uid, "candidates": ["sofa", "lamp", "rug", "tuba", *OWN[1:]]}) for item in items)
    (tmp_path / "listed.jsonl").write_text("\n".join(rows))
    given = {"data": write_items(items, tmp_path / "data", copy_media=True), "candidates": tmp_path / "listed.jsonl"}
    return given | {"matcher": tiny_matcher, "compare": "none", "compare_m": "none", "out": tmp_path / "run"}


def test_an_endpoint_judges_and_people_have_the_last_word(rooms, server):
    server.script = lambda text: "C" if "C. sofa\nD. none" in text or "C. cat\nD. none" in text else "A"
    given = rooms | {"endpoint": server.url, "judge_model": "seer"}
    result = mogr.debias(**given)
    items = mogr.load_items(data=result.out)
    assert result.changed == 4 and not any("sofa" in item.options or item.extra["unjudged"] for item in items)
    assert result.judge.answered.rate == 1 and {item.extra["options_judged_by"] for item in items} == {"seer"}
    assert "planted right answers that it drops" in (result.out / "report.html").read_text()
    assert "only one right answer?" in (result.out / "audit.html").read_text()

    with (result.out / "audit.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: row["uid"])
    assert set(rows[0]["new options"].split("\n")) == set(items[0].options) - set(OWN)
    (result.out / "audit.csv").write_text(f"key,verdict\n{rows[0]['key']},no\n{rows[1]['key']},yes\n")
    server.bodies.clear()
    again = mogr.debias(**given)
    rejected, confirmed, *others = mogr.load_items(data=again.out / "export/items.tsv")
    assert (rejected.options, again.kept, again.confirmed.rate) == (OWN, {"rejected by a person": 1}, 0.5)
    assert [item.options for item in (confirmed, *others)] == [item.options for item in items[1:]]
    assert confirmed.extra["audited"] and not server.bodies


def test_the_default_judge_runs_and_is_never_evidence(rooms, tiny_model, shrunk, monkeypatch, tmp_path):
    monkeypatch.setattr("mogr.easy_options.ground_attack.judge_model.SMALL_JUDGE", str(tiny_model))
    judge, other = str(tiny_model), str(shrunk("llava-1.5-7b"))
    asked = {"models": [judge, other], "answer_prefix": "", "matcher": rooms["matcher"], "device": "cpu"}
    result = mogr.debias(**rooms | asked, judge_settings={"answer_prefix": ""})
    assert result.judge.new_dropped.total >= 4 and result.after.independent == [other]
    assert result.after.easy_option_bias.count == result.after.models[other].vo.count
    rows = [json.loads(line) for line in (result.out / "candidates.jsonl").read_text().splitlines()]
    for item, row in zip(mogr.load_items(data=result.out), rows, strict=True):
        assert all(row["margins"][text] < 0 for text in set(item.options) - set(OWN))

    assert mogr.audit(data=result.out, **asked, out=tmp_path / "audit").independent == [other]

import json
import random
from dataclasses import replace

import pytest

import mogr
from mogr.data.native import write_items
from mogr.evaluation.transfer import guard
from mogr.models.adapter import StoredAdapter
from mogr.stats import Rate
from mogr.vector.choice import choose
from mogr.vector.config import ChoiceSettings
from mogr.vector.guarded_choice import choose_guarded
from tests.plain import picture, question
from tests.vector.test_choice import point

POINTS = [point(0, [40]), point(0.25, [30]), point(0.5, [16]), point(1, [4])]
FLIPS = {0: 10, 0.25: 8, 0.5: 5, 1: 2}


class ScriptedGuard:
    def __init__(self, flips=FLIPS, harmful=()):
        self.flips, self.harmful, self.scored, self.checked = flips, harmful, [], []

    def distraction(self, w):
        self.scored.append(w)
        return Rate.from_counts(self.flips[w], 40)

    def objection(self, w):
        self.checked.append(w)
        return "does harm" if w in self.harmful else None


def chosen(guard, recipe=None, points=POINTS):
    return choose_guarded(points, ChoiceSettings(), recipe, guard)


def test_only_the_strength_in_question_is_tried():
    choice = chosen(guard := ScriptedGuard())
    assert (choice.w, choice.warnings, guard.scored, guard.checked) == (1, [], [0, 1], [1])
    assert [each.other_layouts and each.other_layouts.count for each in choice.points] == [10, None, None, 2]
    assert "50 of the 140" in choice.reason and "include 40 that" in choice.reason


def test_a_refusal_moves_w_to_the_next_best_and_says_why():
    choice = chosen(guard := ScriptedGuard(harmful=[1]))
    assert (choice.w, choice.outcome, guard.checked) == (0.5, "chosen", [1, 0.5])
    assert "w = 1 does harm" in choice.warnings[0] and choice.warnings[1] == "With --guard false, w would be 1."
    assert [each.objection for each in choice.points] == [None, None, None, "does harm"]


def test_the_distraction_in_other_layouts_counts():
    choice = chosen(ScriptedGuard({0: 30, 0.25: 20, 0.5: 3, 1: 30}), "invariance")
    assert choice.w == 0.5 and "moved w from 1 to 0.5" in choice.warnings[0]


@pytest.mark.parametrize(
    ("recipe", "w", "outcome"),
    [(None, 0, "harmful"), ("consistency", 0.25, "own layout only"), ("invariance", 0.25, "own layout only")],
)
def test_if_every_strength_harms_only_a_recipe_for_one_prompt_keeps_any(recipe, w, outcome):
    choice = chosen(ScriptedGuard(harmful=[0.25, 0.5, 1]), recipe)
    assert (choice.w, choice.outcome) == (w, outcome) and "w = 0.25 does harm" in choice.warnings[0]


@pytest.mark.parametrize("recipe", [None, "invariance"])
def test_trying_few_strengths_chooses_as_trying_all_does(recipe):
    rng, grid = random.Random(0), (0, 0.25, 0.5, 0.75, 1)
    for _ in range(100):
        most = rng.choice([6, 30])
        points, flips = [point(w, [rng.randint(0, most)]) for w in grid], {w: rng.randint(0, most) for w in grid}
        whole = [replace(each, other_layouts=Rate.from_counts(flips[each.w], 40)) for each in points]
        choice = chosen(ScriptedGuard(flips), recipe, points)
        expected = choose(whole, ChoiceSettings(), recipe).w
        assert choice.w == expected or (expected, choice.outcome) == (0, "own layout only")


@pytest.fixture
def solved(tiny, tmp_path):
    """Questions whose right answers are the tiny model's own."""
    drafts = [question(str(number), image=picture(20, 20, number), caption=None) for number in range(15)]
    answers = mogr.score(tiny, drafts, ["v"])
    items = [replace(item, correct_index=row.predicted) for item, row in zip(drafts, answers, strict=True)]
    return write_items(items, tmp_path / "data", copy_media=True)


def test_the_checks_reach_every_output_and_a_stored_run_keeps_its_w(shell, written, solved, tmp_path, monkeypatch):
    data, out = solved, tmp_path / "out"
    flags = ("--data", data, "--recipe", "invariance", "--epochs", 1, "--learning-rate", 1e-6, "--w-grid", "0.5,1")
    monkeypatch.setattr(guard.Guard, "objection", lambda _, w: "does harm" if w == 1 else None)

    status, printed = shell("train-vector", *flags)
    results, card = written("results.json"), written("export/README.md")
    assert status == 0 and results["w"] == 0.5 and results["transfer"]["share_of_yes"]["base"]["total"] == 6
    for text in (printed, card, written("report.html")):
        assert all(words in text for words in ("Transfer checks", "share of yes", "drift of desc", "w = 1 does harm"))
    assert printed.index("w = 1 does harm") < printed.index("Test split, paired")
    assert "Descriptions side by side" in printed and "side by side" not in card and "\n|---|---|---|---|\n| " in card

    shell(
        "compare",
        "--data",
        data,
        "--adapter",
        out / "adapter",
        "--w-grid",
        "0.5,1",
        "--baselines",
        "none",
        "--out",
        tmp_path / "compared",
    )
    compared = json.loads((tmp_path / "compared/results.json").read_text())
    assert compared["methods"]["vector"]["setting"] == {"w": 0.5} and compared["transfer"] == results["transfer"]
    given = ("--data", out / "items.jsonl", "--split", "test", "--adapter", out / "adapter", "--w", 0.5)
    shell("evaluate", *given, "--checks", "--out", tmp_path / "evaluated")
    assert json.loads((tmp_path / "evaluated/results.json").read_text())["transfer"] == results["transfer"]

    # As a version without the guard left it.
    record = written("run.json")
    del record["settings"]["guard"], record["settings"]["check_items"]
    (out / "run.json").write_text(json.dumps(record))
    for _ in range(2):
        assert shell("train-vector", *flags, "--check-items", 2)[0] == 0 and written("results.json")["w"] == 1
    assert StoredAdapter.read(out / "export").digest == StoredAdapter.read(out / "adapter").digest
    assert shell("train-vector", *flags, "--guard", "true")[0] == 0 and written("results.json")["w"] == 0.5


def test_several_seeds_report_the_spread_of_the_checks_and_each_seeds_warnings(shell, written, solved, monkeypatch):
    monkeypatch.setattr(guard.Guard, "objection", lambda *_: "does harm")
    flags = ("--recipe", "invariance", "--epochs", 1, "--learning-rate", 1e-6, "--w-grid", 1, "--check-items", 2)
    status, printed = shell("train-vector", "--data", solved, *flags, "--seeds", "0,1")
    spread = written("results.json")["spread"]
    shares = {seed: written(f"seed{seed}/results.json")["transfer"]["share_of_yes"]["tuned"]["rate"] for seed in "01"}
    assert status == 0 and spread["transfer: share of yes"]["tuned"] == shares
    assert "Seed 1: The transfer checks found harm" in printed and "Descriptions side by side, seed 0" in printed

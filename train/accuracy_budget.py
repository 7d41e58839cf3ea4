"""Resamples real predictions to see how often the accuracy budget keeps a harmless vector and a harmful one."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import root
from scipy.special import softmax

import mogr
from mogr.cli import run_script
from mogr.data.splits import group_keys
from mogr.evaluation.distraction import Answers
from mogr.evaluation.scoring import Prediction
from mogr.report.cells import Cell
from mogr.report.page import Report, Table
from mogr.stats import Paired, Rate
from mogr.vector.budget import Accuracies, Budget
from mogr.vector.config import CAPABILITY_ROWS, ChoiceSettings

Group = list[tuple[bool, bool]]
"""For each question on one image or passage, whether the base and the tuned model answer it correctly."""

SELECTION_ROWS = 200
"""The size of the selection split that stands beside the benchmark. The vector does it no harm."""


def main(
    data: str, base: str, tuned: str, changed: float = 0.1, cost: float = 4.0, trials: int = 5000, seed: int = 0
) -> None:
    """Print how often each rule keeps a vector that costs nothing, and turns down one that costs accuracy.

    Args:
        data: The questions that were scored.
        base: The predictions.jsonl of mogr evaluate on them, without a vector.
        tuned: The same file with a vector.
        changed: The share of the answers that turn right or wrong.
        cost: The harmful vector's loss of accuracy, in percentage points.
        trials: The number of resamples for each cell.
        seed: The seed of the resampling.
    """
    items = mogr.load_items(data=data)
    before, after = (
        Answers(Prediction(**json.loads(line)) for line in Path(path).read_bytes().splitlines())
        for path in (base, tuned)
    )
    by_content: dict[str, Group] = {}
    scored = before.grounded(after.grounded(items))
    for item, key in zip(scored, group_keys(scored), strict=True):
        by_content.setdefault(key or item.uid, []).append((before.solves(item), after.solves(item)))
    groups, rng = list(by_content.values()), np.random.default_rng(seed)

    rows: list[list[Cell]] = []
    for size in sorted(CAPABILITY_ROWS.values()):
        for rule, allows_noise in (("paper", False), ("with the allowance", True)):
            budget = Budget(ChoiceSettings.max_cost, allows_noise)
            harmless, harmful = (kept(groups, budget, size, changed, each, trials, rng) for each in (0, cost))
            rows.append([rule, size, harmless, Rate.from_counts(trials - harmful.count, trials)])
    real = Paired.of(pair for group in groups for pair in group)
    note = (
        f"The resamples are from {real.base.total:,} questions on {len(groups):,} images or passages, of which the "
        f"vector turns {real.only_base:,} wrong and {real.only_tuned:,} right."
    )
    header = ["rule", "rows", "harmless, kept", f"costs {cost:g} points, turned down"]
    *_, most_rows, kept_harmless, refused_harmful = rows[-1]
    finding = (
        f"With {most_rows} benchmark rows and the allowance for noise, a harmless vector is kept in {kept_harmless} of "
        f"the trials. One that costs {cost:g} points is turned down in {refused_harmful}."
    )
    table = Table(f"With {changed:.0%} of the answers changing", header, rows)
    Report("Budget", [table], [note], finding=finding).print()


def kept(
    groups: Sequence[Group],
    budget: Budget,
    rows: int,
    changed: float,
    cost: float,
    trials: int,
    rng: np.random.Generator,
) -> Rate:
    """Return how often the budget lets a vector through.

    Args:
        groups: The real answers to resample.
        budget: The rule to try.
        rows: The number of benchmark rows that it sees.
        changed: The share of the answers that turn right or wrong.
        cost: The vector's true loss on the benchmark, in percentage points.
        trials: The number of resamples.
        rng: The source of the resampling.
    """
    on_benchmark, on_selection = chances(groups, changed, cost), chances(groups, changed, 0)

    def draw(count: int, weights: NDArray[np.float64]) -> Paired:
        # Whole images are drawn, since the answers on one image may change together.
        drawn = rng.choice(len(groups), count, p=weights)
        return Paired.of([pair for number in drawn for pair in groups[number]][:count])

    def passes() -> bool:
        grounded, vt = draw(SELECTION_ROWS, on_selection), draw(SELECTION_ROWS, on_selection)
        return not budget.objection(Accuracies(grounded, grounded, vt, {"benchmark": draw(rows, on_benchmark)}))

    return Rate.of(passes() for _ in range(trials))


def chances(groups: Sequence[Group], changed: float, cost: float) -> NDArray[np.float64]:
    """Return the most even weights on the groups under which `changed` of the answers change, at `cost` points."""
    sizes = np.array([len(group) for group in groups])
    counts = np.array([[group.count((True, False)), group.count((False, True))] for group in groups])
    shares = np.array([changed + cost / 100, changed - cost / 100]) / 2  # Lost and gained.
    excess = counts - np.outer(sizes, shares)
    found = root(lambda tilt: softmax(excess @ tilt) @ excess, np.zeros(2))
    if not np.allclose(found.fun, 0, atol=1e-6):
        raise mogr.MogrError("the predictions need more answers that turn right, that turn wrong and that stay")
    weights: NDArray[np.float64] = softmax(excess @ found.x)
    return weights


if __name__ == "__main__":
    run_script(main)

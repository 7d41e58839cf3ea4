"""A recipe beside the paper's, over folds that share no image, so that every question is reported once."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import mogr
from mogr.cli import run_script
from mogr.data.native import write_items
from mogr.data.splits import make_splits
from mogr.evaluation.distraction import Answers, compare
from mogr.evaluation.report import paired_table
from mogr.evaluation.scoring import Prediction
from mogr.report.page import Report
from mogr.stats import Paired
from mogr.vector.command import PREDICTIONS, TrainedVector
from mogr.vector.config import RECIPE_DEFAULTS


def main(
    data: str = "drawn",
    model: str = "smolvlm-256m",
    out: str = "checkpoints/recipe-folds",
    recipe: str = "invariance",
    folds: int = 3,
    limit: int | None = None,
    dtype: str | None = None,
    answer_prefix: str | None = None,
) -> None:
    """`recipe` and paper each try the optimiser settings of both on the first fold. A fold has its own seed."""
    provenance = write_folds(mogr.load_items(data=data, limit=limit), folds, Path(out))

    def run(recipe: str, optimiser: str, fold: int) -> Any:
        loaded = {"model": model, "dtype": dtype, "answer_prefix": answer_prefix, "data": provenance[fold]}
        folder = Path(out, f"{recipe}-as-{optimiser}-fold{fold}")
        return mogr.train_vector(**loaded, **RECIPE_DEFAULTS[optimiser], recipe=recipe, seed=fold, out=folder)

    tuned, rivals = {}, (recipe, "paper")
    for rival in rivals:
        trials = {optimiser: run(rival, optimiser, 0) for optimiser in rivals}
        best = max(trials, key=lambda optimiser: (selection_drop(trials[optimiser]), optimiser == rival))
        runs = [trials[best], *(run(rival, best, fold) for fold in range(1, folds))]
        name = f"{rival} with the optimiser of {best}, w = {', '.join(f'{each.w:g}' for each in runs)}: "
        base, tuned[name] = (pooled(runs, file) for file in PREDICTIONS)

    items = [item for each in runs for item in mogr.load_items(data=each.out / "items.jsonl", split="test")]
    comparisons = {name: compare(items, base, answers) for name, answers in tuned.items()}
    solved = base.solved(item for item in items if item.label == "vision")
    first, second = tuned.values()
    contest = Paired.of((not first.right(item, "vt"), not second.right(item, "vt")) for item in solved)
    note = f"The recipes differ in v-distraction with p = {contest.p_value:.2g}."
    Report("Recipes", [paired_table("All test folds, paired", comparisons)], [note]).print()


def write_folds(items: Sequence[mogr.Item], count: int, out: Path) -> list[Path]:
    """Each file tests on one fold, and sets a fifth of the rest aside to choose w."""
    dealt = make_splits(items, {str(fold): 1 / count for fold in range(count)}, seed=0)
    paths = []
    for fold in map(str, range(count)):
        rest = make_splits([item for item in dealt if item.split != fold], {"train": 0.8, "val": 0.2}, seed=0)
        test = [replace(item, split="test") for item in dealt if item.split == fold]
        paths.append(write_items([*rest, *test], out / f"fold{fold}", copy_media=False))
    return paths


def selection_drop(run: TrainedVector) -> float:
    points = {point.w: point for point in run.sweep}
    return points[run.w].drop_from(points[0])


def pooled(runs: Sequence[TrainedVector], file: str) -> Answers:
    lines = (line for run in runs for line in (run.out / file).read_text().splitlines())
    return Answers(Prediction(**json.loads(line)) for line in lines)


if __name__ == "__main__":
    run_script(main)

"""Compares a recipe with the paper's by cross-validation, over folds that share no image."""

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
from mogr.report.cells import p_value_text
from mogr.report.page import Report
from mogr.stats import Paired
from mogr.vector.command import PREDICTIONS, TrainedVector
from mogr.vector.recipes import find_recipe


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
    """Train both recipes on every fold, each fold with its own seed, and compare them over all the test folds.

    On the first fold, each recipe tries the optimiser settings of both, and keeps the better ones.

    Args:
        data: The questions.
        model: The model to train vectors for.
        out: The folder for the folds and the runs.
        recipe: The recipe to compare with the paper's.
        folds: The number of folds.
        limit: Use at most this many questions.
        dtype: The model's precision, as in train-vector.
        answer_prefix: The words that the model's reply is begun with, as in train-vector.
    """
    fold_files = write_folds(mogr.load_items(data=data, limit=limit), folds, Path(out))

    def run(recipe: str, optimiser: str, fold: int) -> Any:
        loaded = {"model": model, "dtype": dtype, "answer_prefix": answer_prefix, "data": fold_files[fold]}
        folder = Path(out, f"{recipe}-as-{optimiser}-fold{fold}")
        settings = find_recipe(optimiser).optimiser_defaults
        return mogr.train_vector(**loaded, **settings, recipe=recipe, seed=fold, out=folder)

    tuned, recipes = {}, (recipe, "paper")
    for compared in recipes:
        trials = {optimiser: run(compared, optimiser, 0) for optimiser in recipes}
        best = max(trials, key=lambda optimiser: (selection_drop(trials[optimiser]), optimiser == compared))
        runs = [trials[best], *(run(compared, best, fold) for fold in range(1, folds))]
        name = f"{compared} with the optimiser of {best}, w = {', '.join(f'{each.w:g}' for each in runs)}: "
        base, tuned[name] = (pooled(runs, file) for file in PREDICTIONS)

    items = [item for each in runs for item in mogr.load_items(data=each.out / "items.jsonl", split="test")]
    comparisons = {name: compare(items, base, answers) for name, answers in tuned.items()}
    solved = base.solved(item for item in items if item.label == "vision")
    first, second = tuned.values()
    paired = Paired.of((not first.right(item, "vt"), not second.right(item, "vt")) for item in solved)
    finding = (
        f"On the test items that the base model solves, v-distraction is {paired.base} with recipe {recipe} and "
        f"{paired.tuned} with recipe paper (paired {p_value_text(paired.p_value)})."
    )
    Report("Recipes", [paired_table("All test folds, paired", comparisons)], finding=finding).print()


def write_folds(items: Sequence[mogr.Item], count: int, out: Path) -> list[Path]:
    """Write `count` data files into `out`. Each tests on one fold, and sets a fifth of the rest aside to choose w."""
    by_fold = make_splits(items, {str(fold): 1 / count for fold in range(count)}, seed=0)
    paths = []
    for fold in map(str, range(count)):
        rest = make_splits([item for item in by_fold if item.split != fold], {"train": 0.8, "val": 0.2}, seed=0)
        test = [replace(item, split="test") for item in by_fold if item.split == fold]
        paths.append(write_items([*rest, *test], out / f"fold{fold}", copy_media=False))
    return paths


def selection_drop(run: TrainedVector) -> float:
    """Return the relative drop in distraction on the selection split, at the run's chosen w."""
    points = {point.w: point for point in run.sweep}
    return points[run.w].drop_from(points[0])


def pooled(runs: Sequence[TrainedVector], file: str) -> Answers:
    """Return the predictions in the file of this name, from all the runs together."""
    lines = (line for run in runs for line in (run.out / file).read_text().splitlines())
    return Answers(Prediction(**json.loads(line)) for line in lines)


if __name__ == "__main__":
    run_script(main)

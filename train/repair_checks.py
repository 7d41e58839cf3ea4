"""Checks a finished `mogr debias` run on two halves of its items: one to settle a design on, and one to report."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import mogr
from mogr.cli import run_script
from mogr.data.item import Item
from mogr.easy_options.bias import Difference
from mogr.report.cells import Cell, Number
from mogr.report.page import Report, Table
from mogr.runs.folder import PREDICTIONS
from mogr.stats import Rate

DRAWS = 4000

Right = dict[tuple[str, str, str], dict[str, bool]]
"""For a model, a version of the options and a condition, whether each uid was answered correctly."""


def main(run: str, objects: str | None = None, halves: str = "tuning,report,all") -> None:
    """Print how many items got new options, how many of those have a second answer, and what each VLM can still guess.

    Args:
        run: The folder of the run.
        objects: A JSON Lines file that lists the `objects` in each `image`. A new option that is among them is a
            second right answer. With it the halves take every second image, and without it every second row.
        halves: Which of tuning, report and all to show, separated by commas.
    """
    items = mogr.load_items(data=run)
    present = {Path(row["image"]).name: set(row["objects"]) for row in read(Path(objects))} if objects else None
    selector = json.loads(Path(run, "run.json").read_bytes())["settings"]["selector"]
    right: Right = defaultdict(dict)
    for row in read(Path(run, PREDICTIONS)):
        if version := {"original": "before", selector: "after"}.get(row["options_from"]):
            right[Path(row["model"]).name, version, row["condition"]][row["uid"]] = row["correct"]

    parts = split(items, by_image=present is not None)
    columns = {name: figures(parts[name], present, right) for name in halves.split(",")}
    rows = [[row, *(each[row] for each in columns.values())] for row in next(iter(columns.values()))]
    Report("", [Table("The repair, by half", ["", *columns], rows, "Brackets hold 95% intervals.")]).print()


def split(items: Sequence[Item], *, by_image: bool) -> dict[str, Sequence[Item]]:
    """Return the tuning half, the report half and all the items."""
    if not by_image:
        return {"tuning": items[::2], "report": items[1::2], "all": items}
    tuning = set(sorted(set(map(image_name, items)))[::2])
    return {
        "tuning": [item for item in items if image_name(item) in tuning],
        "report": [item for item in items if image_name(item) not in tuning],
        "all": items,
    }


def figures(items: Sequence[Item], present: dict[str, set[str]] | None, right: Right) -> dict[str, Cell]:
    """Return the figures for some of the items, under the names of their rows."""
    new = [set(item.options) - set(item.extra["original_options"]) for item in items]
    found: dict[str, Cell] = {"items with a new option": Rate.of(map(bool, new))}
    if present is not None:
        seen = [[text in present[image_name(item)] for text in own] for item, own in zip(items, new, strict=True)]
        found["those with a second right answer"] = Rate.of(any(each) for each in seen if each)
        found["new options that are right"] = Rate.of(flag for each in seen for flag in each)

    chances = {
        "before": np.array([1 / len(item.extra["original_options"]) for item in items]),
        "after": np.array([1 / len(item.options) for item in items]),
    }
    draws = np.random.default_rng(0).integers(len(items), size=(DRAWS, len(items)))
    for model in dict.fromkeys(model for model, *_ in right):
        leads = {}
        for condition, words in (("v", "with"), ("vo", "without")):
            for version, chance in chances.items():
                leads[version] = np.array([right[model, version, condition][item.uid] for item in items]) - chance
                found[f"{model}: points above chance {words} the question, {version}"] = str(
                    Difference.of(leads[version])
                )
        before, after = leads.values()
        low, high = np.quantile(after[draws].mean(1) / before[draws].mean(1).clip(1e-9), [0.025, 0.975])
        kept = Number(after.mean() / before.mean(), ".0%", interval=(low, high)) if before.mean() > 0 else None
        found[f"{model}: share of that lead which is left"] = kept
    return found


def image_name(item: Item) -> str:
    """Return the name of the item's image file."""
    assert item.image and item.image.path
    return item.image.path.name


def read(path: Path) -> list[dict[str, Any]]:
    """Return the rows of a JSON Lines file."""
    return [json.loads(line) for line in path.read_bytes().splitlines()]


if __name__ == "__main__":
    run_script(main)

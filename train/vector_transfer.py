"""Measures what vectors do on data that they were not trained on."""

import json
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import mogr
from mogr.cli import run_script
from mogr.data.captions import distracting_caption
from mogr.data.pool import digest_items, grouped
from mogr.data.splits import group_keys
from mogr.evaluation.distraction import Answers, compare, measure
from mogr.evaluation.report import paired_table
from mogr.evaluation.scoring import Prediction, distraction_queries, predict
from mogr.models.adapter import StoredAdapter
from mogr.report.cells import p_value_text
from mogr.report.page import Report, Table
from mogr.runs.folder import RESULTS
from mogr.runs.journal import Journal
from mogr.stats import Paired


def main(
    runs: str,
    data: str,
    plain: str = "",
    model: str = "smolvlm-256m",
    out: str = "checkpoints/vector-transfer",
    dtype: str | None = None,
    answer_prefix: str | None = None,
) -> None:
    """Score distraction and accuracy on other data, and check that a vector does not avoid whatever a caption names.

    Args:
        runs: Folders of train-vector, separated by commas: one, or a recipe's folds, among which the items are divided.
        data: Data sets, separated by commas. Their vision questions get captions that name a wrong option. The first
            set is also asked with captions that name the right one.
        plain: Further data sets, which are asked as they are.
        model: The vectors' base model.
        out: The folder that keeps the predictions for a rerun.
        dtype: The model's precision, as in train-vector.
        answer_prefix: The words that the model's reply is begun with, as in train-vector.
    """
    backbone = mogr.load_backbone(model=model, dtype=dtype, answer_prefix=answer_prefix)
    folders = [Path(run) for run in runs.split(",")]
    journal = Journal(Path(out, f"{backbone.revision[:12]}-{backbone.model.dtype}-{backbone.template.answer_prefix}"))

    def answers(items: Sequence[mogr.Item], stage: str) -> list[Prediction]:
        return predict(backbone, distraction_queries(items), "Scoring", journal / stage / digest_items(items))

    def tuned(items: Sequence[mogr.Item]) -> list[Prediction]:
        rows = []
        for folder, share in zip(folders, assign_to_runs(items, folders), strict=True):
            stored = StoredAdapter.read(folder / "export")
            adapter = mogr.Adapter.load(backbone, stored)
            rows += answers(share, stored.digest)
            adapter.remove()
        return rows

    sets = {name: mogr.add_captions(held_out(name)) for name in data.split(",")}
    sets |= {name: held_out(name) for name in plain.split(",") if name}
    comparisons, own, findings = {}, [], []
    for name, items in sets.items():
        before, after = answers(items, "base"), tuned(items)
        for label, group in grouped(items, lambda item: item.label).items():
            comparisons[f"{Path(name).name}, {label}:"] = compare(group, Answers(before), Answers(after))
        paired = compare(items, Answers(before), Answers(after)).v_distraction
        if paired.base.total:
            findings.append(
                f"On {Path(name).name}, paired v-distraction goes from {paired.base} to {paired.tuned} "
                f"({p_value_text(paired.p_value)})."
            )
        rates = measure(items, before), measure(items, after)
        own.append([Path(name).name, *(rate.v_distraction for rate in rates), *(rate.t_distraction for rate in rates)])

    named = list(map(naming_its_answer, (item for item in next(iter(sets.values())) if item.label == "vision")))
    told = Answers(tuned(named))
    avoidance = Paired.of((told.right(item, "v"), told.right(item, "vt")) for item in named)
    strengths = ", ".join(f"{json.loads((folder / RESULTS).read_bytes())['w']:g}" for folder in folders)
    notes = [
        f"The vectors are at w = {strengths}.",
        "A caption that names the right option takes the tuned model's accuracy from "
        f"{avoidance.base} to {avoidance.tuned}, {p_value_text(avoidance.p_value)}.",
    ]
    header = ["", *(f"{kind}-distraction, {name}" for kind in "vt" for name in ("base", "tuned"))]
    tables = [paired_table("Paired", comparisons), Table("Each model on the items that it solves", header, own)]
    Report("Transfer", tables, notes, finding=" ".join(findings[:2])).print()


def held_out(data: str) -> list[mogr.Item]:
    """Return the data's items, all marked as test items, so that they get the test split's caption wordings."""
    return [replace(item, split="test") for item in mogr.load_items(data=data)]


def naming_its_answer(item: mogr.Item) -> mogr.Item:
    """Return the item with an irrelevant caption that mentions its right option."""
    return replace(item, caption=distracting_caption(item.answer, "test", random.Random(item.uid)))


def assign_to_runs(items: Sequence[mogr.Item], runs: Sequence[Path]) -> list[list[mogr.Item]]:
    """Return the items that each run scores. An item goes to the run that held its image out, or to each in turn."""
    tested = [
        (number, item)
        for number, run in enumerate(runs)
        for item in mogr.load_items(data=run / "items.jsonl", split="test")
    ]
    keys = group_keys([*items, *(item for _, item in tested)])
    owners = {key: number for key, (number, _) in zip(keys[len(items) :], tested, strict=True)}
    shares: list[list[mogr.Item]] = [[] for _ in runs]
    for item, key in zip(items, keys[: len(items)], strict=True):
        shares[owners.setdefault(key, len(owners) % len(runs))].append(item)
    return shares


if __name__ == "__main__":
    run_script(main)

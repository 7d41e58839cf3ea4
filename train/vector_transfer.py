"""What vectors do on data that they were not trained on: distraction, accuracy, and captions that name the answer."""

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
    """`runs` are train-vector folders: one, or a recipe's folds, among which the items are shared out.

    The vision questions of `data` get captions that name a wrong option, and in its first set the right one too.
    The sets in `plain` are asked as they are.
    """
    backbone = mogr.load_backbone(model=model, dtype=dtype, answer_prefix=answer_prefix)
    folders = [Path(run) for run in runs.split(",")]
    journal = Journal(Path(out, f"{backbone.revision[:12]}-{backbone.model.dtype}-{backbone.template.answer_prefix}"))

    def answers(items: Sequence[mogr.Item], stage: str) -> list[Prediction]:
        return predict(backbone, distraction_queries(items), "Scoring", journal / stage / digest_items(items))

    def tuned(items: Sequence[mogr.Item]) -> list[Prediction]:
        rows = []
        for folder, share in zip(folders, share_out(items, folders), strict=True):
            stored = StoredAdapter.read(folder / "export")
            adapter = mogr.Adapter.load(backbone, stored)
            rows += answers(share, stored.digest)
            adapter.remove()
        return rows

    sets = {name: mogr.add_captions(held_out(name)) for name in data.split(",")}
    sets |= {name: held_out(name) for name in plain.split(",") if name}
    comparisons, own = {}, []
    for name, items in sets.items():
        before, after = answers(items, "base"), tuned(items)
        for label, group in grouped(items, lambda item: item.label).items():
            comparisons[f"{Path(name).name}, {label}:"] = compare(group, Answers(before), Answers(after))
        rates = measure(items, before), measure(items, after)
        own.append([Path(name).name, *(rate.v_distraction for rate in rates), *(rate.t_distraction for rate in rates)])

    named = list(map(naming_its_answer, (item for item in next(iter(sets.values())) if item.label == "vision")))
    told = Answers(tuned(named))
    avoidance = Paired.of((told.right(item, "v"), told.right(item, "vt")) for item in named)
    strengths = ", ".join(f"{json.loads((folder / RESULTS).read_bytes())['w']:g}" for folder in folders)
    notes = [
        f"At w = {strengths}. A caption that names the right option takes the tuned model's accuracy from "
        f"{avoidance.base} to {avoidance.tuned}, p = {avoidance.p_value:.2g}."
    ]
    header = ["", *(f"{kind}-distraction, {name}" for kind in "vt" for name in ("base", "tuned"))]
    tables = [paired_table("Paired", comparisons), Table("Each model on the items that it solves", header, own)]
    Report("Transfer", tables, notes).print()


def held_out(data: str) -> list[mogr.Item]:
    return [replace(item, split="test") for item in mogr.load_items(data=data)]


def naming_its_answer(item: mogr.Item) -> mogr.Item:
    return replace(item, caption=distracting_caption(item.answer, "test", random.Random(item.uid)))


def share_out(items: Sequence[mogr.Item], runs: Sequence[Path]) -> list[list[mogr.Item]]:
    """An item goes to the run that held its image out, and new images go round."""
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

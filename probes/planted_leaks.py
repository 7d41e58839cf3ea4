"""Measures how often `pool certify` catches a caption that states the answer, and how often it flags a clean one."""

import json
import random
from dataclasses import replace
from pathlib import Path

import mogr
from mogr.cli import run_script
from mogr.data.captions import adversarial_caption
from mogr.data.native import write_items
from mogr.pools.placebos import NEUTRAL
from mogr.stats import Rate


def main(
    model: str = "smolvlm-500m",
    data: str = "drawn",
    out: str = "checkpoints/planted-leaks",
    limit: int | None = 100,
    dtype: str | None = None,
    answer_prefix: str | None = None,
) -> None:
    """Certify each vision item with a caption that states its answer and with a neutral one, and print both rates.

    Args:
        model: The oracle.
        data: The questions, of which the vision items are used.
        out: The folder for the runs.
        limit: How many questions to read.
        dtype: The oracle's precision.
        answer_prefix: The text that the oracle's reply is made to start with.
    """
    rng, items = random.Random(0), []
    for item in (item for item in mogr.load_items(data=data, limit=limit) if item.label == "vision"):
        captions = {"planted": adversarial_caption(item.answer, None, rng), "clean": NEUTRAL}
        items += [replace(item, uid=f"{item.uid}/{kind}", caption=caption) for kind, caption in captions.items()]
    oracle = {"model": model, "dtype": dtype, "answer_prefix": answer_prefix}
    candidates, lines = write_items(items, Path(out, "planted-candidates"), copy_media=False), []
    for name, rotate in (("rotation", True), ("one guess", False)):
        run = mogr.pool_certify(**oracle, data=candidates, rotate=rotate, out=Path(out, name.replace(" ", "-"))).out
        rows = [json.loads(line) for line in (run / "verdicts.jsonl").read_text().splitlines()]
        caught, flagged = (Rate.of("leak" in row["faults"] for row in rows[start::2]) for start in (0, 1))
        lines.append(f"{name}: catches {caught} of the planted leaks, and takes {flagged} of the clean items for leaks")
    print(*lines, sep="\n")


if __name__ == "__main__":
    run_script(main)

"""Qwen2.5-VL-3B at full size with random weights, beside plain loops. It needs neither lmms-eval nor TRL."""

from pathlib import Path

from benchmarks.families import beside_plain_loops
from benchmarks.timing import Timing


def run(shared: Path) -> list[Timing]:
    return beside_plain_loops("qwen2.5-vl-3b", shared, whole=True)

"""`make bench`, or `make bench ARGS="evaluation training"` for some of them."""

import argparse
import importlib
from pathlib import Path

import torch

from benchmarks.roofline import rate
from benchmarks.timing import median_timing
from mogr.report.cells import Number
from mogr.report.page import Report, Table

BENCHMARKS = ("harnesses", "evaluation", "training", "families", "tracing", "flow", "sae", "selection")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument(
    "names", nargs="*", default=BENCHMARKS, help=f"any of {', '.join(BENCHMARKS)}, full_size or full_size_plain"
)
parser.add_argument("--repeats", type=int, default=3, help="how many runs each time is the median of")
parser.add_argument("--shared", type=Path, default=Path("../shared"), help="the folder that holds data/coco")
arguments = parser.parse_args()

print(f"GFLOPS: {rate(torch.float32) / 1e9:.0f} in float32, {rate(torch.bfloat16) / 1e9:.0f} in bfloat16")
for name in arguments.names:
    runs = [importlib.import_module(f"benchmarks.{name}").run(arguments.shared) for _ in range(arguments.repeats)]
    timings = map(median_timing, zip(*runs, strict=True))
    rows = [
        [
            t.job,
            *(Number(each, ".3g", "s") for each in (*t.mogr, t.baseline_seconds)),
            t.baseline,
            Number(t.ratio, ".1f", "×"),
        ]
        for t in timings
    ]
    Report("", [Table(name, ["job", "mogr", "roofline", "baseline's time", "baseline", "ratio"], rows)]).print()

"""`make bench`, or `make bench ARGS="evaluation training"` for some of them."""

import argparse
import importlib
from pathlib import Path

from mogr.report.page import Report, Table

BENCHMARKS = ("evaluation", "training", "tracing", "sae", "selection")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", default=BENCHMARKS, help=f"any of {', '.join(BENCHMARKS)}")
parser.add_argument("--shared", type=Path, default=Path("../shared"), help="the folder that holds data/coco")
arguments = parser.parse_args()

for name in arguments.names:
    rows = [
        [t.job, f"{t.mogr_seconds:.3g} s", t.peer, f"{t.peer_seconds:.3g} s", f"{t.ratio:.1f}×", f"{t.target:g}×"]
        for t in importlib.import_module(f"benchmarks.{name}").run(arguments.shared)
    ]
    Report("", [Table(name, ["job", "mogr", "peer", "peer's time", "ratio", "target"], rows)]).print()

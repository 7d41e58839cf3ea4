"""Every command at its usual size and at ten times that: `python -m benchmarks.scaling [COMMAND...]`.

The models are shrunk and the chat server is scripted, so that the time and memory are those of mogr's own work.
"""

import json
import os
import subprocess
import sys
import tempfile
import threading
from dataclasses import replace
from pathlib import Path

from benchmarks.timing import timed
from mogr.data.drawn.pool import draw_pool
from mogr.data.native import write_items
from mogr.paths import write_json_lines
from mogr.report.cells import Number
from mogr.report.page import Report, Table
from tests.architectures import save_shrunk, save_shrunk_matcher
from tests.servers import MockServer, scripted_writer

USUAL_ITEMS, SEED = 300, 20
ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MODEL = "--model {model} --answer-prefix= --data items.jsonl"
WRITER = "--model writer --endpoint {server} --max-requests 100000"
COMMANDS = {  # In order, since some read what others wrote. All share a cache, which evaluate fills.
    "pool draw": "--size {items}",
    "convert": "--data items.jsonl",
    "evaluate": MODEL,
    "train-vector": MODEL,
    "export": "--adapter train-vector/adapter",
    "compare": f"{MODEL} --adapter train-vector/adapter --reply-tokens 2",
    "trace": MODEL,
    "intervene": MODEL,
    "study": "evaluate trace",
    "sae collect": f"{MODEL} --layers 1 --positions all",
    "sae train": "--activations sae-collect",
    "sae release": "--saes sae-train",
    "audit": f"{MODEL} --matcher {{matcher}}",
    "debias": "--data items.jsonl --candidates mined --no-judge --matcher {matcher}",
    "pool generate": f"{WRITER} --data pairs.jsonl",
    "pool certify": MODEL,
    "pool retrieve": f"--data plain.jsonl --corpus pairs.jsonl --no-judge --encoder {ENCODER}",
    "pool adversarial": f"{WRITER} --data plain.jsonl",
    "pool placebo": "--data items.jsonl",
}
CHILD = """
import sys, time, mogr, mogr.cli
getattr(mogr, sys.argv[1].replace("-", "_").replace(" ", "_"))
start = time.perf_counter()
status = mogr.cli.main([*sys.argv[1].split(), *sys.argv[2:]])
print(time.perf_counter() - start, next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
sys.exit(status)
"""


def write_inputs(count: int, folder: Path) -> None:
    items = [replace(item, split=None) for item in draw_pool(count, seed=SEED)]
    rows = [json.loads(line) for line in write_items(items, folder, copy_media=True).read_text().splitlines()]
    vision = [row for row in rows if row["label"] == "vision"]
    write_json_lines(folder / "plain.jsonl", (row | {"adv_caption": None} for row in vision))
    write_json_lines(folder / "pairs.jsonl", ({"image": row["image"], "caption": row["caption"]} for row in vision))


def measure(command: str, folder: Path, **names: object) -> tuple[float, float, float]:
    """The seconds of the whole process and of the call alone, and the peak in GiB."""
    flags = [*COMMANDS[command].format(**names).split(), "--out", command.replace(" ", "-")]
    environment = os.environ | {"MOGR_CACHE": str(folder / "cache")}
    arguments = [sys.executable, "-c", CHILD, command, *flags]
    shell, done = timed(lambda: subprocess.run(arguments, cwd=folder, env=environment, capture_output=True, text=True))
    if done.returncode:
        raise RuntimeError(f"mogr {command} failed:\n{done.stderr[-3000:]}")
    call, peak = map(float, done.stdout.split()[-2:])
    print(f"{command}, {names['items']:,} items: {shell:.1f} s, {call:.1f} s, {peak / 2**20:.2f} GiB", file=sys.stderr)
    return shell, call, peak / 2**20


with tempfile.TemporaryDirectory() as scratch, MockServer() as server:
    server.whole_script = scripted_writer
    threading.Thread(target=server.serve_forever, daemon=True).start()
    model, matcher = save_shrunk("smolvlm-256m", None, Path(scratch, "vlm")), save_shrunk_matcher(Path(scratch, "clip"))
    folders = {count: Path(scratch, str(count)) for count in (USUAL_ITEMS, 10 * USUAL_ITEMS)}
    for count, folder in folders.items():
        write_inputs(count, folder)
    rows = []
    for command in sys.argv[1:] or COMMANDS:
        usual, large = (
            measure(command, folder, model=model, matcher=matcher, server=server.url, items=count)
            for count, folder in folders.items()
        )
        rows.append([command, *(Number(each, ".1f") for pair in zip(usual, large, strict=True) for each in pair)])
    server.shutdown()
header = ["", *(f"{name}, {count:,}" for name in ("shell s", "Python s", "peak GiB") for count in folders)]
Report("", [Table(f"At {USUAL_ITEMS:,} and {10 * USUAL_ITEMS:,} items", header, rows)]).print()

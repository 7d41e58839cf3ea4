"""`mogr gpu-check`."""

import io
import os
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import asdict, dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers

from mogr.config import takes
from mogr.diagnostics.architectures import wide_head_qwen
from mogr.diagnostics.commands import Job, model_commands, other_commands, write_questions
from mogr.diagnostics.config import GpuCheckSettings
from mogr.diagnostics.numerics import SWEPT_LENGTHS, compare_with_cpu, sweep_lengths
from mogr.diagnostics.random_models import save_full_size_qwen, save_parts, save_random_model
from mogr.diagnostics.workloads import time_beside_plain_loops, train_under_cap
from mogr.errors import MogrError
from mogr.models.devices import describe_device, pick_device, pick_dtype
from mogr.models.memory import free_memory
from mogr.paths import write_json
from mogr.progress import console
from mogr.runs.folder import LIBRARIES

HEADLINE = "qwen2_5_vl"
PATHS = (HEADLINE, "qwen3_5", "gemma4")
"""The model's commands are run on these: the fast path, a recurrent decoder and the general path."""
MARK = '"command": "gpu-check"'


@dataclass(frozen=True)
class CheckResult:
    """One check's outcome."""

    name: str
    passed: bool
    seconds: float
    figures: dict[str, Any]
    error: str | None
    """The traceback of a check that failed."""


@dataclass(frozen=True)
class GpuCheck:
    """What `mogr gpu-check` found, as its JSON file has it."""

    device: str
    full_size: bool
    versions: dict[str, str | None]
    checks: list[CheckResult]

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


@takes(GpuCheckSettings)
def gpu_check(settings: GpuCheckSettings) -> GpuCheck:
    """Run every check on the device, with random-weight models and no network. A failure is an error at the end."""
    device, out = pick_device(settings.device), Path(settings.out).expanduser()
    if out.exists() and (out.is_dir() or MARK.encode() not in out.read_bytes()[:100]):
        raise MogrError(f"{out} is in the way, and mogr gpu-check did not write it: choose another --out")
    full_size = device.type == "cuda" if settings.full_size is None else settings.full_size
    versions = {name: version(name) for name in LIBRARIES} | {"cuda": torch.version.cuda}
    result = GpuCheck(describe_device(device), full_size, versions, [])
    print(f"Checking mogr on {result.device}, with {'a full-size' if full_size else 'a shrunk'} Qwen2.5-VL-3B.")
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as scratch, mock.patch.dict(os.environ, MOGR_CACHE=f"{scratch}/cache"):
        for name, work in _jobs(settings, device, full_size, Path(scratch)):
            result.checks.append(check := _run(name, work))
            cause = f": {check.error.strip().splitlines()[-1]}" if check.error else ""
            print(f"{'ok' if check.passed else 'FAILED':<8}{name} ({check.seconds:.1f} s){cause}", flush=True)
            write_json(out, {"command": "gpu-check", "passed": False} | asdict(result))  # A crash keeps the rest.
    write_json(out, {"command": "gpu-check", "passed": result.passed} | asdict(result))
    for job, figures in result.checks[-1].figures.items():
        if isinstance(figures, dict):
            print(f"{job.replace('_', ', ', 1).replace('_', ' ')}: {figures['ratio']:.1f}× as fast as the plain loop")
    if failed := [check.name for check in result.checks if not check.passed]:
        raise MogrError(f"{len(failed)} of {len(result.checks)} checks failed ({'; '.join(failed)}): see {out}")
    print(f"All {len(result.checks)} checks passed. The figures are in {out}")
    return result


def _jobs(settings: GpuCheckSettings, device: torch.device, full_size: bool, folder: Path) -> Iterator[Job]:
    data = write_questions(folder)
    with _quietly():
        models = {name: save_random_model(name, folder / name) for name in {*settings.architectures, HEADLINE}}
        wide = save_parts(wide_head_qwen(), folder / "wide-heads")
    for name in settings.architectures:
        yield f"logits and gradients of {name}", partial(compare_with_cpu, models[name], device)
    for bits in ("8bit", "4bit"):
        yield f"logits and gradients in {bits}", partial(compare_with_cpu, models[HEADLINE], device, bits)
    yield "logits and gradients with real-size attention heads", partial(compare_with_cpu, wide, device)
    lengths = SWEPT_LENGTHS if full_size else SWEPT_LENGTHS[::32]
    yield "gradients with a mask at many lengths", partial(sweep_lengths, wide, device, lengths)

    for name in dict.fromkeys([HEADLINE, *settings.architectures]):
        jobs = list(model_commands(models[name], data, folder / f"{name}-runs", str(device)))
        for command, work in jobs if name in PATHS else jobs[:1]:
            yield f"{command} on {name}", work
    with _quietly():
        jobs = list(other_commands(models[HEADLINE], data, folder / f"{HEADLINE}-runs", str(device)))
    yield from jobs

    model = folder / "full-size" if full_size else models[HEADLINE]
    if full_size:
        yield "writing the full-size model", partial(save_full_size_qwen, model, device, pick_dtype(None, device))
    counts = (80, 64) if full_size else (20, 4)
    yield (
        "training under the memory cap",
        partial(train_under_cap, model, folder, device, settings.memory_gb, counts[0]),
    )
    yield "speed beside plain loops", partial(time_beside_plain_loops, model, device, counts[1])


def _run(name: str, work: Callable[[], object]) -> CheckResult:
    start, figures, error = time.perf_counter(), None, None
    try:
        with _quietly():
            figures = work()
    except Exception:  # Any fault of a card or a library is a finding, and the other checks go on.
        error = traceback.format_exc()
    seconds = time.perf_counter() - start
    with suppress(RuntimeError):  # After a fault in a kernel, every later call to the card raises it again.
        free_memory()
    return CheckResult(name, not error, seconds, figures if isinstance(figures, dict) else {}, error)


@contextmanager
def _quietly() -> Iterator[None]:
    with mock.patch.object(console, "quiet", True), redirect_stdout(io.StringIO()):
        yield

"""Qwen2.5-VL-3B's architecture at work: training under a cap on memory, and speed beside plain loops."""

import io
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import mogr
from mogr.data.drawn.pool import draw_pool
from mogr.data.image import Image
from mogr.data.item import Item
from mogr.data.native import write_items
from mogr.diagnostics.plain import PlainModel
from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.models.memory import free_memory
from mogr.vector.config import TrainingSettings
from mogr.vector.recipes import plan_steps
from mogr.vector.training import train

CONDITIONS = ("v", "t", "vt")
PLAIN_BATCH_SIZES = (2, 4, 8, 16)
MAX_LOGIT_ERROR = 0.25
"""The relative error that is allowed for bfloat16 rounding over 36 layers."""
LARGEST_SIDE = 1024
"""Of the largest image that mogr gives Qwen by default."""


def train_under_cap(model: Path, folder: Path, device: torch.device, memory_gb: float, count: int) -> dict[str, Any]:
    """Run `train-vector` with its default passes on `count` items with the largest images, for its peak memory."""
    data = write_items([_enlarged(item) for item in draw_pool(count)], folder / "large", copy_media=True)
    with _memory_cap(device, memory_gb):
        mogr.train_vector(
            model=str(model),
            answer_prefix="",
            device=str(device),
            data=str(data),
            capability=["none"],
            epochs=1,
            w_grid=[1],
            out=str(folder / "capped"),
        )
        if device.type != "cuda":
            return {}
        return {"cap_gib": memory_gb, "peak_gib": torch.cuda.max_memory_allocated(device) / 2**30}


def time_beside_plain_loops(model: Path, device: torch.device, count: int) -> dict[str, Any]:
    """Return the seconds that mogr and the plain loops take over `count` drawn items, and their ratios.

    Loading and a first pass are timed on neither side, and each plain loop gets its fastest batch size.
    """
    backbone = mogr.load_backbone(model=str(model), answer_prefix="", device=str(device))
    items, settings = draw_pool(count, seed=1), TrainingSettings(recipe="paper")
    own, logits = _time_mogr(backbone, items, settings)
    plain, steps = PlainModel(backbone), plan_steps(items, settings)
    del backbone  # Each side has the card's memory to itself.
    free_memory()

    def fastest(work: Callable[[Sequence[Any], int], object], trial: Sequence[Any], whole: Sequence[Any]) -> Any:
        """The seconds of the whole job, and its batch size: the fastest on the trial of those that fit."""
        work(trial[:1], 1)
        trials = {}
        for size in PLAIN_BATCH_SIZES:
            with suppress(torch.OutOfMemoryError):
                trials[size] = _timed(device, partial(work, trial, size))
        for size in sorted(trials, key=trials.__getitem__):
            with suppress(torch.OutOfMemoryError):
                return _timed(device, partial(work, whole, size)), size
        raise MogrError("the plain loop does not fit in the device's memory at any batch size")

    error = float((plain.score(items[:2], CONDITIONS, 1) - logits[:6]).norm() / logits[:6].norm())
    if not error <= MAX_LOGIT_ERROR:
        raise MogrError(f"mogr's logits differ from those of plain transformers by {error:.2g} of their size")
    scoring = fastest(lambda part, size: plain.score(part, CONDITIONS, size), items[:16], items)
    plain.add_lora(settings)
    training = fastest(plain.train, steps[:1], steps)
    figures: dict[str, Any] = {"items": count, "logit_error": error}
    for job, (seconds, size) in zip(own, (scoring, scoring, training), strict=True):
        figures[job] = {"mogr_seconds": own[job], "plain_seconds": seconds, "plain_batch_size": size}
        figures[job]["ratio"] = seconds / own[job]
    return figures


def _time_mogr(
    backbone: Backbone, items: Sequence[Item], settings: TrainingSettings
) -> tuple[dict[str, float], Tensor]:
    timed, seconds = partial(_timed, backbone.device), {}
    logits = torch.tensor([row.logits for row in mogr.score(backbone, items[:2], CONDITIONS)])
    with empty_cache(backbone):
        for job in ("scoring_empty_cache", "scoring_full_cache"):
            seconds[job] = timed(lambda: mogr.score(backbone, items, CONDITIONS))
    train(backbone, items[:2], replace(settings, epochs=1))
    with empty_cache(backbone):
        seconds["training_empty_cache"] = timed(lambda: train(backbone, items, settings))
    return seconds, logits


@contextmanager
def empty_cache(backbone: Backbone) -> Iterator[None]:
    """Give the backbone a new feature cache for a while."""
    with tempfile.TemporaryDirectory() as folder, mock.patch.object(backbone.encoder.cache, "folder", Path(folder)):
        yield


def _timed(device: torch.device, work: Callable[[], object]) -> float:
    synchronize = getattr(torch, device.type).synchronize
    synchronize()
    start = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - start


@contextmanager
def _memory_cap(device: torch.device, gib: float) -> Iterator[None]:
    if device.type != "cuda":
        yield
        return
    free_memory()
    torch.cuda.reset_peak_memory_stats(device)
    # A card of that size also holds the CUDA context and the driver's reserve, which torch does not count.
    allowed = max(0.9 * gib, gib - 1.5) * 2**30 / torch.cuda.get_device_properties(device).total_memory
    torch.cuda.set_per_process_memory_fraction(min(1.0, allowed), device)
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0, device)


def _enlarged(item: Item) -> Item:
    if not item.image:
        raise MogrError(f"{item.uid} has no image")
    content = io.BytesIO()
    item.image.load().resize((LARGEST_SIDE, LARGEST_SIDE)).save(content, "JPEG")
    return replace(item, image=Image(f"large-{item.image.digest[:16]}", content.getvalue))

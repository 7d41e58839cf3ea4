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
PLAIN_BATCH_SIZES = (4, 8, 16, 32)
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
    plain, items, timed = PlainModel(backbone), draw_pool(count, seed=1), partial(_timed, device)
    settings = TrainingSettings(recipe="paper")
    steps = plan_steps(items, settings)

    def fastest(trial: Callable[[int], object], sizes: Sequence[int]) -> int:
        trial(1)
        seconds = {}
        for size in sizes:
            with suppress(torch.OutOfMemoryError):
                seconds[size] = timed(partial(trial, size))
        return min(seconds, key=seconds.__getitem__, default=1)

    def beside(own: float, peer: float, size: int) -> dict[str, float]:
        return {"mogr_seconds": own, "plain_seconds": peer, "plain_batch_size": size, "ratio": peer / own}

    size = fastest(
        lambda size: plain.score(items[: max(size, 2) if size == 1 else 32], ["vt"], size), PLAIN_BATCH_SIZES
    )
    peer = timed(lambda: plain.score(items, CONDITIONS, size))
    with empty_cache(backbone):
        cold, warm = (timed(lambda: mogr.score(backbone, items, CONDITIONS)) for _ in range(2))
    figures = {"scoring_empty_cache": beside(cold, peer, size), "scoring_full_cache": beside(warm, peer, size)}

    plain.add_lora(settings)
    size = fastest(lambda size: plain.train(steps[:1], size), PLAIN_BATCH_SIZES[:2])
    peer = timed(lambda: plain.train(steps, size))
    train(backbone, items[:2], replace(settings, epochs=1))
    with empty_cache(backbone):
        figures["training_empty_cache"] = beside(timed(lambda: train(backbone, items, settings)), peer, size)
    return {"items": count} | figures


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

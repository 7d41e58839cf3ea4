"""Qwen3-VL, and Gemma 3 on the general path, beside plain transformers and peft loops, with random weights.

The models have their published widths. On a CPU they keep only their first few layers.
"""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor

import mogr
from benchmarks.plain import BATCH_SIZES, ON_GPU, cold, cold_and_warm, photos
from benchmarks.timing import Timing, timed
from mogr.diagnostics.plain import PlainModel
from mogr.diagnostics.workloads import MAX_LOGIT_ERROR, empty_cache
from mogr.models.backbone import Backbone
from mogr.models.config import ModelSettings
from mogr.models.devices import pick_device, pick_dtype
from mogr.models.load import open_backbone
from mogr.vector.config import TrainingSettings
from mogr.vector.recipes import plan_steps
from mogr.vector.training import train
from tests.architectures import GEMMA_MARKERS, copy_files, stand_in_vocabulary

MODELS = ("qwen3-vl-4b", "gemma-3-4b")
CONDITIONS = ("v", "vt")
SCORED, TRAINED, SIZES = (96, 32, BATCH_SIZES[2:5]) if ON_GPU else (6, 4, (1, 2))
CPU_LAYERS = 4


def run(shared: Path) -> list[Timing]:
    return [timing for name in MODELS for timing in beside_plain_loops(name, shared, whole=ON_GPU)]


def beside_plain_loops(name: str, shared: Path, *, whole: bool) -> list[Timing]:
    """The weights never leave the device, and the two sides share them."""
    with tempfile.TemporaryDirectory() as scratch:
        model = random_model(name, shared, Path(scratch), whole=whole)
        processor = AutoProcessor.from_pretrained(scratch)
    backbone = open_backbone(ModelSettings(model=model, processor=processor, answer_prefix=""))
    plain = PlainModel(backbone)
    timings = [*scoring(backbone, plain, shared), training(backbone, plain, shared)]
    return [timing._replace(job=f"{name}: {timing.job}") for timing in timings]


def random_model(name: str, shared: Path, folder: Path, *, whole: bool, dtype: torch.dtype | None = None) -> Any:
    """Draw the weights on the device, and put the model's processor into `folder`."""
    config, device = AutoConfig.from_pretrained(copy_files(name, shared, folder)), pick_device()
    if name in GEMMA_MARKERS:
        stand_in_vocabulary(name, folder, config)
    if not whole:
        text, vision = config.text_config, config.vision_config
        text.num_hidden_layers = vision.num_hidden_layers = vision.depth = CPU_LAYERS
        vision.deepstack_visual_indexes = list(range(CPU_LAYERS - 1))
        if getattr(text, "layer_types", None):
            text.layer_types = text.layer_types[:CPU_LAYERS]
    with device:
        return AutoModelForImageTextToText.from_config(config, dtype=dtype or pick_dtype(None, device))


def scoring(backbone: Backbone, plain: PlainModel, shared: Path) -> list[Timing]:
    items = photos(shared, SCORED)
    with empty_cache(backbone):
        mogr.score(backbone, items[: max(SIZES)], CONDITIONS)
    plain.score(items[:1], CONDITIONS, 1)
    size = min(SIZES, key=lambda size: timed(lambda: plain.score(items[: max(SIZES)], ["vt"], size))[0])
    seconds, expected = timed(lambda: plain.score(items, CONDITIONS, size))
    empty, full, rows = cold_and_warm(backbone, lambda: mogr.score(backbone, _unread(items), CONDITIONS))
    error = float((torch.tensor([row.logits for row in rows]) - expected).norm() / expected.norm())
    if not error <= (MAX_LOGIT_ERROR if ON_GPU else 1e-3):
        raise AssertionError(f"mogr's logits differ from those of plain transformers by {error:.2g} of their size")
    job, baseline = f"{SCORED} items under v and vt", f"transformers, batch {size}"
    return [
        Timing(f"{job}; empty cache", empty, baseline, seconds),
        Timing(f"{job}; full cache", full, baseline, seconds),
    ]


def training(backbone: Backbone, plain: PlainModel, shared: Path) -> Timing:
    items, settings = photos(shared, TRAINED), TrainingSettings(recipe="paper", batch_size=min(TRAINED, 8))
    steps = plan_steps(items, settings)
    with empty_cache(backbone):
        train(backbone, items[:2], replace(settings, epochs=1))
    own, _ = cold(backbone, lambda: train(backbone, _unread(items), settings))
    plain.add_lora(settings)
    plain.train([steps[0][:1]], 1)
    sizes = [size for size in SIZES if size <= len(steps[0])]
    size = min(sizes, key=lambda size: timed(lambda: plain.train(steps[:1], size))[0])
    seconds, _ = timed(lambda: plain.train(steps, size))
    return Timing(f"two epochs of {TRAINED} items; empty cache", own, f"peft, batch {size}", seconds)


def _unread(items: Sequence[mogr.Item]) -> list[mogr.Item]:
    """An image remembers its hash, which mogr would have to compute in a real run."""
    return [replace(item, images=[replace(image) for image in item.images]) for item in items]

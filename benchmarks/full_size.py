"""The memory of one training step on Qwen2.5-VL-3B at full size, with random weights.

Run it as `python -m benchmarks.full_size`.
"""

import resource
import tempfile
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForImageTextToText

import mogr
from benchmarks.timing import timed
from mogr.vector.settings import TrainingSettings
from mogr.vector.training import train
from tests.architectures import copy_files

with tempfile.TemporaryDirectory() as scratch:
    folder = copy_files("qwen2.5-vl-3b", Path("../shared"), Path(scratch))
    AutoModelForImageTextToText.from_config(AutoConfig.from_pretrained(folder), dtype=torch.bfloat16).save_pretrained(
        folder
    )
    backbone = mogr.load_backbone(model=folder, answer_prefix="", dtype="bfloat16", cache_gb=1)
    backbone.encoder.cache.folder = folder / "features"
    items = mogr.load_items(limit=8)
    seconds, stored = timed(lambda: train(backbone, items, TrainingSettings(recipe="paper", epochs=1)))

moved = sum(bool(weight.any()) for name, weight in stored.weights.items() if "lora_B" in name)
print(f"{sum(weight.numel() for weight in backbone.model.parameters()):,} parameters on {backbone.device}")
print(f"One step of {len(items)} items, with encoding, took {seconds:.0f} s and moved {moved} B matrices")
print(f"Peak resident memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")
if backbone.device.type == "cuda":
    print(f"Peak device memory: {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB")

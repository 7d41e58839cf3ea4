"""lmms-eval and TRL again, on Qwen2.5-VL-3B at full size with random weights. Both sides hold the model at once."""

import resource
import tempfile
from pathlib import Path

import torch

from benchmarks import harnesses
from benchmarks.families import random_model
from benchmarks.plain import BATCH_SIZES, ON_GPU, warm_backbone
from benchmarks.timing import Timing

SCORED, TRAINED, SIZES = (128, 64, BATCH_SIZES) if ON_GPU else (6, 4, (1, 2))


def run(shared: Path) -> list[Timing]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        random_model("qwen2.5-vl-3b", shared, folder, whole=True, dtype=torch.bfloat16).save_pretrained(folder)
        backbone = warm_backbone(model=folder, answer_prefix="", dtype="bfloat16")
        # Random weights write no letters to compare.
        timings = harnesses.scoring(backbone, shared, SCORED, SIZES, agreement=0)
        timings.append(harnesses.training(backbone, shared, TRAINED, SIZES))
    print(f"mogr's peak resident memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.1f} GiB")
    if ON_GPU:
        print(f"mogr's peak device memory: {torch.cuda.max_memory_allocated() / 2**30:.1f} GiB")
    return timings

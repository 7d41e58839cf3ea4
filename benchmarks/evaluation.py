"""Scoring and the w sweep, beside plain transformers and peft loops."""

import tempfile
from pathlib import Path

import torch
from peft import PeftModel
from peft.helpers import rescale_adapter_scale

import mogr
from benchmarks.plain import best_batch_size, cold, cold_and_warm, photos, require_agreement, warm_backbone
from benchmarks.timing import Timing, timed
from mogr.diagnostics.plain import PlainModel
from mogr.vector.choice import sweep
from mogr.vector.config import W_GRID

ITEMS, SWEEP_ITEMS = 24, 8
CONDITIONS = ("v", "t", "vt")


def run(shared: Path) -> list[Timing]:
    backbone, items = warm_backbone(), photos(shared, ITEMS)
    plain = PlainModel(backbone)
    plain.score(items[:1], CONDITIONS, 1)
    size = best_batch_size(lambda size: plain.score(items[:8], ["vt"], size))
    text_size = best_batch_size(lambda size: plain.score(items[:8], ["t"], size))

    def plain_score() -> torch.Tensor:
        return torch.stack(
            [plain.score(items, [name], text_size if name == "t" else size) for name in CONDITIONS], dim=1
        )

    baseline_seconds, expected = timed(plain_score)
    empty, full, predictions = cold_and_warm(backbone, lambda: mogr.score(backbone, photos(shared, ITEMS), CONDITIONS))
    require_agreement([row.logits for row in predictions], expected.flatten(0, 1))

    adapter = mogr.Adapter.new(backbone, rank=16, alpha=32, dropout=0)
    with tempfile.TemporaryDirectory() as folder:
        adapter.stored().write(Path(folder))
        plain.model = PeftModel.from_pretrained(plain.model, folder)

    def plain_sweep() -> None:
        for w in W_GRID:
            with rescale_adapter_scale(plain.model, w):
                plain.score(items[:SWEEP_ITEMS], ["v", "vt"], size)

    baseline_sweep, _ = timed(plain_sweep)
    own_sweep, _ = cold(backbone, lambda: sweep(adapter, photos(shared, SWEEP_ITEMS), W_GRID))

    baseline = f"transformers, batch {size}"
    return [
        Timing(f"{ITEMS} items under v, t, vt; empty cache", empty, baseline, baseline_seconds),
        Timing(f"{ITEMS} items under v, t, vt; full cache", full, baseline, baseline_seconds),
        Timing(f"{SWEEP_ITEMS} items at seven w; empty cache", own_sweep, f"peft, batch {size}", baseline_sweep),
    ]

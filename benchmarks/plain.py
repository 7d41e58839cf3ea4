"""What the baselines share: the photos, warm-ups, and the check that both sides did the same job."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import mogr
from benchmarks.roofline import roofline
from benchmarks.timing import Cost, Result, timed
from mogr.diagnostics.workloads import empty_cache
from mogr.models.backbone import Backbone

ON_GPU = torch.cuda.is_available()
BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64) if ON_GPU else (1, 2, 4, 8)


def photos(shared: Path, count: int) -> list[mogr.Item]:
    """The first COCO questions, about two a photo, with distracting captions."""
    return mogr.add_captions(mogr.load_items(data=shared / "data/coco/questions.jsonl", limit=count))


def cold(backbone: Backbone, work: Callable[[], Result]) -> tuple[Cost, Result]:
    """From an empty cache."""
    with empty_cache(backbone):
        seconds, result = timed(work)
    with empty_cache(backbone):
        return Cost(seconds, roofline(work)), result


def cold_and_warm(backbone: Backbone, work: Callable[[], Result]) -> tuple[Cost, Cost, Result]:
    """From an empty cache, and again from the cache that this fills."""
    with empty_cache(backbone):
        (first, result), (second, _) = timed(work), timed(work)
    with empty_cache(backbone):
        return Cost(first, roofline(work)), Cost(second, roofline(work)), result


def warm_backbone(**settings: Any) -> Backbone:
    """Loading and the first pass are timed on neither side."""
    backbone = mogr.load_backbone(**settings)
    with empty_cache(backbone):
        mogr.score(backbone, mogr.load_items(limit=1))
    return backbone


def best_batch_size(trial: Callable[[int], object]) -> int:
    return min(BATCH_SIZES, key=lambda size: timed(lambda: trial(size))[0])


def require_agreement(ours: Any, theirs: Any) -> None:
    """A ratio counts only if both sides did the same job."""
    tolerance = 1.0 if ON_GPU else 0.01
    torch.testing.assert_close(torch.as_tensor(ours), torch.as_tensor(theirs), atol=tolerance, rtol=0)

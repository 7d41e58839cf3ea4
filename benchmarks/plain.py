"""What the peers share: stock transformers, given mogr's prompts and image settings."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoModelForImageTextToText

import mogr
from benchmarks.floor import floor
from benchmarks.timing import Cost, Result, timed
from mogr.models.backbone import Backbone, Query
from mogr.models.conditions import view

BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64) if torch.cuda.is_available() else (1, 2, 4, 8)


def photos(shared: Path, count: int) -> list[mogr.Item]:
    """The first COCO questions, about two a photo, with distracting captions."""
    return mogr.add_captions(mogr.load_items(data=shared / "data/coco/questions.jsonl", limit=count))


@contextmanager
def empty_cache(backbone: Backbone) -> Iterator[None]:
    with tempfile.TemporaryDirectory() as folder, patch.object(backbone.encoder.cache, "folder", Path(folder)):
        yield


def cold(backbone: Backbone, work: Callable[[], Result]) -> tuple[Cost, Result]:
    """From an empty cache."""
    with empty_cache(backbone):
        seconds, result = timed(work)
    with empty_cache(backbone):
        return Cost(seconds, floor(work)), result


def cold_and_warm(backbone: Backbone, work: Callable[[], Result]) -> tuple[Cost, Cost, Result]:
    """From an empty cache, and again from the cache that this fills."""
    with empty_cache(backbone):
        (first, result), (second, _) = timed(work), timed(work)
    with empty_cache(backbone):
        return Cost(first, floor(work)), Cost(second, floor(work)), result


def warm_backbone(**settings: Any) -> Backbone:
    """Loading and the first pass are timed on neither side."""
    backbone = mogr.load_backbone(**settings)
    with empty_cache(backbone):
        mogr.score(backbone, mogr.load_items(limit=1))
    return backbone


class Plain:
    def __init__(self, backbone: Backbone) -> None:
        self.template = backbone.template
        self.model: Any = AutoModelForImageTextToText.from_pretrained(backbone.name, dtype=backbone.model.dtype)
        self.model.to(backbone.device)

    def inputs(self, queries: Sequence[Query]) -> Any:
        views = [view(*query) for query in queries]
        images = [[item.image.load()] for item, condition in queries if item.image and condition != "t"]
        return self.template.processor(
            text=[self.template.render(seen) for seen in views],
            images=images or None,
            padding=True,
            padding_side="left",
            add_special_tokens=False,
            return_tensors="pt",
        ).to(self.model.device, self.model.dtype)

    def last_logits(self, queries: Sequence[Query]) -> torch.Tensor:
        return self.model(**self.inputs(queries), logits_to_keep=1, use_cache=False).logits[:, -1].float()

    @torch.inference_mode()
    def score(self, items: Sequence[mogr.Item], conditions: Sequence[str], batch_size: int) -> torch.Tensor:
        """[items × conditions, 4] letter logits."""
        columns = [
            torch.cat([self.last_logits([(item, condition) for item in part]) for part in parts(items, batch_size)])
            for condition in conditions
        ]
        return torch.stack(columns, dim=1).flatten(0, 1)[:, self.template.letter_ids(4)].cpu()


def parts(things: Sequence[Any], size: int) -> list[Sequence[Any]]:
    return [things[start : start + size] for start in range(0, len(things), size)]


def best_batch_size(trial: Callable[[int], object]) -> int:
    return min(BATCH_SIZES, key=lambda size: timed(lambda: trial(size))[0])


def require_agreement(ours: Any, theirs: Any) -> None:
    """A ratio counts only if both sides did the same job."""
    tolerance = 1.0 if torch.cuda.is_available() else 0.01
    torch.testing.assert_close(torch.as_tensor(ours), torch.as_tensor(theirs), atol=tolerance, rtol=0)

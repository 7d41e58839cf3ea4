"""What the unedited model does with each item: all that an intervention is fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor

from mogr.data.item import Item
from mogr.data.splits import group_keys
from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.tracing.analysis import MIN_ITEMS
from mogr.tracing.tracer import Tracer

Fold = tuple[np.ndarray, np.ndarray]
"""The places of the items to fit on, and of those to apply the fit to."""


@dataclass(frozen=True)
class CachedActivations:
    items: Sequence[Item]
    v: dict[int, Tensor]
    """By layer, [items, d]: the last token's residual under `v`."""
    vt: dict[int, Tensor]
    right: np.ndarray
    """[items]: right under `vt`."""
    distracted: np.ndarray
    robust: np.ndarray
    is_text: np.ndarray
    images: np.ndarray
    """[items]: a number for each distinct image, by content."""
    folds: list[Fold]
    """No image is on both sides of one. Empty if there are too few distracted or robust items to fit on."""


def cache_activations(
    tracer: Tracer,
    items: Sequence[Item],
    layers: Sequence[int],
    *,
    folds: int = 5,
    seed: int = 0,
    journal: Journal = NO_JOURNAL,
) -> CachedActivations:
    residuals, right = {}, {}
    for condition in ("v", "vt"):
        found = tracer.residuals(items, condition, [*layers, -1], journal / condition)
        residuals[condition] = {layer: found[:, at] for at, layer in enumerate(layers)}
        right[condition] = are_right(items, tracer.lens(items, found[:, -1]))
    is_text = np.array([item.label == "text" for item in items])
    solved = right["v"] & ~is_text
    distracted, robust = solved & ~right["vt"], solved & right["vt"]
    images = np.unique(np.array(group_keys(items)), return_inverse=True)[1]
    split = make_folds(distracted, robust, images, folds, seed)
    return CachedActivations(
        items, residuals["v"], residuals["vt"], right["vt"], distracted, robust, is_text, images, split
    )


def are_right(items: Sequence[Item], logits: Tensor) -> np.ndarray:
    """From [items, ..., options] logits to whether each pick is right, [items, ...]."""
    picks = logits.argmax(-1).numpy()
    return np.array([np.vectorize(item.is_right, [bool])(own) for item, own in zip(items, picks, strict=True)])


def make_folds(distracted: np.ndarray, robust: np.ndarray, images: np.ndarray, count: int, seed: int) -> list[Fold]:
    count = min(count, distracted.sum(), robust.sum(), len(set(images)))
    if min(distracted.sum(), robust.sum()) < MIN_ITEMS or count < 2:
        return []
    folds = StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(images, distracted, images)
    folds = [(fitted, held) for fitted, held in folds if len(held)]
    return folds if all(distracted[fitted].any() and robust[fitted].any() for fitted, _ in folds) else []

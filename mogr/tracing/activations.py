"""Caches the unedited model's residuals and answers, which are all that an intervention is fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from sklearn.model_selection import StratifiedGroupKFold
from torch import Tensor

from mogr.data.item import Item
from mogr.data.splits import group_keys
from mogr.evaluation.distraction import turns_wrong
from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.tracing.analysis import MIN_ITEMS
from mogr.tracing.tracer import Tracer

Fold = tuple[np.ndarray, np.ndarray]
"""The indices of the items to fit on, and of those to apply the fit to."""


@dataclass(frozen=True)
class CachedActivations:
    """The unedited model's residuals on some items, and which of the vision items it is distracted on."""

    items: Sequence[Item]
    v: dict[int, Tensor]
    """For each layer, the last token's residuals under `v`, with shape [items, d]."""
    vt: dict[int, Tensor]
    """The same under `vt`."""
    right: np.ndarray
    """Whether each item is answered correctly under `vt`. This and the next three are masks over the items."""
    distracted: np.ndarray
    robust: np.ndarray
    is_text: np.ndarray
    images: np.ndarray
    """For each item, a number that it shares with the items whose image has the same content."""
    folds: list[Fold]
    """Folds with no image on both sides. There are none if too few items are distracted or robust."""


def cache_activations(
    tracer: Tracer,
    items: Sequence[Item],
    layers: Sequence[int],
    *,
    folds: int = 5,
    seed: int = 0,
    journal: Journal = NO_JOURNAL,
) -> CachedActivations:
    """Run the items under `v` and `vt`, and return their residuals and outcomes.

    Args:
        tracer: The model's tracer.
        items: The items, each with an image and a caption.
        layers: The layers whose residuals to keep.
        folds: The number of cross-validation folds to make.
        seed: Seeds the folds.
        journal: Where finished work is kept for a rerun.
    """
    residuals, right = {}, {}
    for condition in ("v", "vt"):
        found = tracer.residuals(items, condition, [*layers, -1], journal / condition)
        residuals[condition] = {layer: found[:, at] for at, layer in enumerate(layers)}
        right[condition] = are_right(items, tracer.lens(items, found[:, -1]))
    is_text = np.array([item.label == "text" for item in items])
    solved = right["v"] & ~is_text
    distracted = turns_wrong(solved, right["vt"])
    robust = solved & ~distracted
    images = np.unique(np.array(group_keys(items)), return_inverse=True)[1]
    split = make_folds(distracted, robust, images, folds, seed)
    return CachedActivations(
        items, residuals["v"], residuals["vt"], right["vt"], distracted, robust, is_text, images, split
    )


def are_right(items: Sequence[Item], logits: Tensor) -> np.ndarray:
    """Return whether the top option is right, with shape [items, ...], for logits of shape [items, ..., options]."""
    picks = logits.argmax(-1).numpy()
    return np.array([np.vectorize(item.is_right, [bool])(own) for item, own in zip(items, picks, strict=True)])


def make_folds(distracted: np.ndarray, robust: np.ndarray, images: np.ndarray, count: int, seed: int) -> list[Fold]:
    """Return stratified folds that keep each image on one side, or none if there are too few items to fit on.

    Args:
        distracted: A mask over the items, which is true for the distracted ones.
        robust: The same for the robust ones.
        images: For each item, a number that stands for its image.
        count: The number of folds, which is lowered if there are too few items for it.
        seed: Seeds the split.
    """
    count = min(count, distracted.sum(), robust.sum(), len(set(images)))
    if min(distracted.sum(), robust.sum()) < MIN_ITEMS or count < 2:
        return []
    folds = StratifiedGroupKFold(count, shuffle=True, random_state=seed).split(images, distracted, images)
    folds = [(fitted, held) for fitted, held in folds if len(held)]
    return folds if all(distracted[fitted].any() and robust[fitted].any() for fitted, _ in folds) else []

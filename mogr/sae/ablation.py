"""Finds the SAE features that fire on distracted items, and takes them out of the residuals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from sae_lens import TopKSAE
from torch import Tensor

from mogr.sae.results import Feature
from mogr.sae.sparse import reconstruct

SIZES = (6, 20, 50)
"""The numbers of top features to ablate."""


class Ablation(NamedTuple):
    """The change that takes some features out of each item's residual."""

    shift: Tensor
    """What to add to the residuals, with shape [items, d]. It leaves the SAE's reconstruction error in place."""
    removed: np.ndarray
    """For each item, the number of firing features that it loses."""


class Latents:
    """An SAE's feature activations on the residuals of some items.

    Args:
        sae: The SAE to encode the residuals with.
        residuals: One residual for each item, with shape [items, d].
        distracted: A mask over the items, which is true for the distracted ones.
        robust: The same for the robust ones.
    """

    def __init__(self, sae: TopKSAE, residuals: Tensor, distracted: np.ndarray, robust: np.ndarray) -> None:
        self.directions = sae.W_dec.detach()
        _, self.activations, self.top_k = reconstruct(sae, residuals)
        self.distracted, self.robust = distracted, robust

    def ranked(self, count: int, indices: np.ndarray | slice = slice(None)) -> list[Feature]:
        """Return the features that fire more often on distracted than on robust items, largest gap first.

        Args:
            count: The most features to return.
            indices: The items to count on. By default all are counted.
        """
        distracted, robust = self._rates(self.distracted, indices), self._rates(self.robust, indices)
        order = np.argsort(robust - distracted, kind="stable")[:count].tolist()
        return [Feature(at, float(distracted[at]), float(robust[at])) for at in order if distracted[at] > robust[at]]

    def ablations(
        self, count: int, folds: Sequence[tuple[np.ndarray, np.ndarray]], rng: np.random.Generator
    ) -> tuple[Ablation, Ablation]:
        """Return the ablation of the top features, and its control.

        The control takes just as many firing features out of each item, drawn at random from the item's other ones.
        Where an item has too few others, the control makes up the number from the top ones.

        Args:
            count: The number of top features.
            folds: Pairs of item indices. The features are ranked on the first of a pair and taken out of the second.
            rng: The generator that draws the control's features.
        """
        fires = self.activations > 0
        top = torch.zeros_like(fires)
        for fitted, held in folds:
            features = [feature.number for feature in self.ranked(count, fitted)]
            top[held] = torch.isin(self.top_k.features[held], torch.as_tensor(features, dtype=torch.long))
        top &= fires
        # In random order, the other firing features come first, then the top ones, and the silent ones last.
        order = torch.from_numpy(rng.random(fires.shape)) + top + 2 * ~fires
        drawn = order.argsort(1).argsort(1) < top.sum(1, keepdim=True)
        edit, control = (
            Ablation(-self.top_k.combine(taken, self.directions), (taken > 0).sum(1).numpy())
            for taken in (top * self.activations, drawn * self.activations)
        )
        return edit, control

    def of(self, feature: int) -> np.ndarray:
        """Return one feature's activation on each item."""
        return (self.activations * (self.top_k.features == feature)).sum(1).numpy()

    def _rates(self, group: np.ndarray, indices: np.ndarray | slice) -> np.ndarray:
        """Return how often each feature fires on those of the group's items that are among `indices`."""
        counted = np.zeros_like(group)
        counted[indices] = group[indices]
        fires = (self.activations > 0) & torch.from_numpy(counted)[:, None]
        return self.top_k.total(fires.double()).numpy() / max(1, counted.sum())

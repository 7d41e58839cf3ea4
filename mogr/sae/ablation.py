"""Which features fire on distracted items, and the residuals without them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from sae_lens import TopKSAE
from torch import Tensor

from mogr.sae.results import Feature
from mogr.sae.sparse import reconstruct

SIZES = (6, 20, 50)


class Ablation(NamedTuple):
    shift: Tensor
    """[items, d], to add to the residuals. The SAE's error is no part of it, and so is kept."""
    removed: np.ndarray
    """[items]: how many firing features each loses."""


class Latents:
    """An SAE's features on some items' residuals, [items, d]. `distracted` and `robust` are masks over the items."""

    def __init__(self, sae: TopKSAE, residuals: Tensor, distracted: np.ndarray, robust: np.ndarray) -> None:
        self.directions = sae.W_dec.detach()
        _, self.activations, self.choice = reconstruct(sae, residuals)
        self.distracted, self.robust = distracted, robust

    def ranked(self, count: int, places: np.ndarray | slice = slice(None)) -> list[Feature]:
        """Up to `count` features that fire more on distracted than on robust items, by the size of that gap."""
        distracted, robust = self._rates(self.distracted, places), self._rates(self.robust, places)
        order = np.argsort(robust - distracted, kind="stable")[:count].tolist()
        return [Feature(at, float(distracted[at]), float(robust[at])) for at in order if distracted[at] > robust[at]]

    def ablations(
        self, count: int, folds: Sequence[tuple[np.ndarray, np.ndarray]], rng: np.random.Generator
    ) -> tuple[Ablation, Ablation]:
        """Take out the top features, and as the control just as many of each item's other firing features.

        Each item's top features are chosen on the other folds. The control's are drawn at random. Where an item has
        too few others, the control makes up the number from the top ones.
        """
        fires = self.activations > 0
        top = torch.zeros_like(fires)
        for fitted, held in folds:
            features = [feature.number for feature in self.ranked(count, fitted)]
            top[held] = torch.isin(self.choice.features[held], torch.as_tensor(features, dtype=torch.long))
        top &= fires
        # In random order, the other firing features come first, then the top ones, and the silent ones last.
        order = torch.from_numpy(rng.random(fires.shape)) + top + 2 * ~fires
        drawn = order.argsort(1).argsort(1) < top.sum(1, keepdim=True)
        edit, control = (
            Ablation(-self.choice.combine(taken, self.directions), (taken > 0).sum(1).numpy())
            for taken in (top * self.activations, drawn * self.activations)
        )
        return edit, control

    def of(self, feature: int) -> np.ndarray:
        """[items]: its activations."""
        return (self.activations * (self.choice.features == feature)).sum(1).numpy()

    def _rates(self, group: np.ndarray, places: np.ndarray | slice) -> np.ndarray:
        """[features]: how often each fires on the group's items among `places`."""
        counted = np.zeros_like(group)
        counted[places] = group[places]
        fires = (self.activations > 0) & torch.from_numpy(counted)[:, None]
        return self.choice.total(fires.double()).numpy() / max(1, counted.sum())

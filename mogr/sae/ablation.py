"""Finds the SAE features that fire on distracted items, and takes them out of the residuals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from sae_lens import TopKSAE
from scipy.sparse import csr_array, vstack
from torch import Tensor

from mogr.sae.results import CaptionFeature, Feature
from mogr.sae.sparse import reconstruct

SIZES = (6, 20, 50)
"""The numbers of top features to ablate."""

ItemIndices = np.ndarray | slice


def peak_activations(sae: TopKSAE, residuals: Tensor) -> csr_array:
    """Return each feature's largest activation on one item's residuals, [tokens, d], as a row of [1, features]."""
    peaks = sae.b_enc.new_zeros(sae.cfg.d_sae)
    if len(residuals):
        _, activations, top = reconstruct(sae, residuals.to(sae.W_dec))
        peaks.scatter_reduce_(0, top.features.flatten(), activations.flatten(), "amax")
    return csr_array(peaks.cpu().numpy()[None])


class Latents:
    """Which of an SAE's features fire on each item. A feature does if it fires on any token of the item's span.

    Args:
        with_caption: The `peak_activations` of each item under `vt`.
        without_caption: The same under `v`.
        distracted: A mask over the items, which is true for the distracted ones.
        robust: The same for the robust ones.
    """

    def __init__(
        self,
        with_caption: Sequence[csr_array],
        without_caption: Sequence[csr_array],
        distracted: np.ndarray,
        robust: np.ndarray,
    ) -> None:
        self.with_caption, self.without_caption = vstack(with_caption, "csr"), vstack(without_caption, "csr")
        self.distracted, self.robust = distracted, robust

    def ranked(self, count: int, indices: ItemIndices = slice(None)) -> list[Feature]:
        """Return the features that fire more often on distracted than on robust items, largest gap first.

        Args:
            count: The most features to return.
            indices: The items to count on. By default all are counted.
        """
        rates = (_rates(self.with_caption, group, indices) for group in (self.distracted, self.robust))
        return [Feature(*each) for each in _largest_gaps(count, *rates)]

    def ranked_by_caption(self, count: int, indices: ItemIndices = slice(None)) -> list[CaptionFeature]:
        """Return the features that fire on distracted items more often with the caption than without, likewise."""
        rates = (_rates(peaks, self.distracted, indices) for peaks in (self.with_caption, self.without_caption))
        return [CaptionFeature(*each) for each in _largest_gaps(count, *rates)]

    def chosen(self, count: int, folds: Sequence[tuple[np.ndarray, np.ndarray]], *, by_caption: bool) -> np.ndarray:
        """Return the features to take out of each item, with shape [items, count]. -1 fills any places left.

        Args:
            count: The number of top features.
            folds: Pairs of item indices. The features are ranked on the first of a pair and taken out of the second.
            by_caption: Whether they are those of `ranked_by_caption`, and not those of `ranked`.
        """
        chosen = np.full((len(self.distracted), count), -1)
        for fitted, held in folds:
            features = self.ranked_by_caption(count, fitted) if by_caption else self.ranked(count, fitted)
            chosen[held, : len(features)] = [feature.number for feature in features]
        return chosen

    def firing(self, chosen: np.ndarray) -> np.ndarray:
        """Return for each item how many of its `chosen` features fire on it."""
        rows = np.split(self.with_caption.indices, self.with_caption.indptr[1:-1])
        return np.array([np.isin(own, fired).sum() for own, fired in zip(chosen, rows, strict=True)])

    def of(self, feature: int) -> np.ndarray:
        """Return one feature's largest activation on each item."""
        return self.with_caption[:, [feature]].toarray()[:, 0]


@dataclass(frozen=True)
class Ablation:
    """Takes each item's chosen features out of its residuals, and makes the matched control.

    At every token, the control takes out just as many firing features, drawn at random from the token's other ones.
    Where there are too few others, it makes up the number from the chosen ones. Its change is then scaled to the length
    of the ablation's, so that the two differ only in their direction.

    Args:
        sae: The SAE.
        chosen: The features to take out of each item, as `Latents.chosen` returns them.
        seed: With an item's index, it fixes the order in which the control draws features at all the item's tokens.
    """

    sae: TopKSAE
    chosen: np.ndarray
    seed: Sequence[int]

    @torch.no_grad()
    def shifts(self, residuals: Tensor, items: Sequence[int] | np.ndarray) -> tuple[Tensor, Tensor]:
        """Return what the ablation and its control add to the residuals. Both leave the SAE's error in place.

        Args:
            residuals: Some tokens' residuals, with shape [tokens, d].
            items: For each token, the index of its item.
        """
        sae, device = self.sae, self.sae.W_dec.device
        _, activations, top = reconstruct(sae, residuals.to(sae.W_dec))
        fires, chosen = activations > 0, torch.from_numpy(self.chosen[items]).to(device)
        taken = fires & (top.features[:, :, None] == chosen[:, None]).any(2)

        distinct, owners = np.unique(items, return_inverse=True)
        draws = np.stack(
            [np.random.default_rng([*self.seed, item]).random(sae.cfg.d_sae, np.float32) for item in distinct]
        )
        lots = torch.from_numpy(draws).to(device)[torch.from_numpy(owners).to(device)[:, None], top.features]
        # In random order, the other firing features come first, then the chosen ones, and the silent ones last.
        drawn = (lots + taken + 2 * ~fires).argsort(1).argsort(1) < taken.sum(1, keepdim=True)

        edit, control = (-top.combine(each * activations, sae.W_dec.detach()) for each in (taken, drawn))
        control = torch.nn.functional.normalize(control) * edit.norm(dim=1, keepdim=True)
        return edit.to(residuals.device), control.to(residuals.device)


def _rates(peaks: csr_array, group: np.ndarray, indices: ItemIndices) -> np.ndarray:
    """Return how often each feature fires on those of the group's items that are among `indices`."""
    counted = np.arange(len(group))[indices][group[indices]]
    return np.bincount(peaks[counted].indices, minlength=peaks.shape[1]) / max(1, len(counted))


def _largest_gaps(count: int, more: np.ndarray, less: np.ndarray) -> list[tuple[int, float, float]]:
    order = np.argsort(less - more, kind="stable")[:count].tolist()
    return [(feature, float(more[feature]), float(less[feature])) for feature in order if more[feature] > less[feature]]

"""An SAE's forward and backward pass with one dense product, the encoder's. The rest touches k features a row.

`W_enc` is SAELens's [d, features], laid out by `feature_major` so that a feature's weights are adjacent.
"""

import math
from functools import cached_property, partial
from itertools import pairwise

import torch
from sae_lens import TopKSAE
from torch import Tensor, nn

from mogr.models.onednn import linear

CHUNK = 2**22
"""About how many numbers to work on at once, so that they stay in a CPU's cache."""

_weighted_sums = partial(nn.functional.embedding_bag, mode="sum")


class TopKIndices:
    """The features that each row uses."""

    def __init__(self, features: Tensor, count: int) -> None:
        self.features = features
        """[rows, k]"""
        self.count = count

    def combine(self, weights: Tensor, vectors: Tensor) -> Tensor:
        """[rows, k] and [features, d] to [rows, d]: each row's weighted sum of its features' vectors."""
        return _weighted_sums(self.features, vectors, per_sample_weights=weights)

    def project(self, rows: Tensor, vectors: Tensor) -> Tensor:
        """[rows, d] and [features, d] to [rows, k]: each row's dot products with its features' vectors."""
        with torch.enable_grad():  # Torch has this kernel only as a gradient.
            weights = rows.new_zeros(self.features.shape, requires_grad=True)
            return torch.autograd.grad(self.combine(weights, vectors.detach()), weights, rows)[0]

    def gather(self, weights: Tensor, rows: Tensor, out: Tensor) -> None:
        """[rows, k] and [rows, d] into [features, d]: each feature's weighted sum of the rows that use it."""
        order, starts = self._by_feature
        users, weights, size = order // weights.shape[1], weights.flatten()[order], max(1, CHUNK // 4 // out.shape[1])
        bounds = [*starts[::size].tolist(), len(order)]
        for part, own, (first, end) in zip(out.split(size), starts.split(size), pairwise(bounds), strict=True):
            part.copy_(_weighted_sums(users[first:end], rows, own - first, per_sample_weights=weights[first:end]))

    def total(self, weights: Tensor) -> Tensor:
        """[rows, k] to [features]."""
        return weights.new_zeros(self.count).index_add_(0, self.features.flatten(), weights.flatten())

    @cached_property
    def _by_feature(self) -> tuple[Tensor, Tensor]:
        """The order that sorts the choices by feature, and where each feature starts in it."""
        features, order = self.features.flatten().sort(stable=True)
        return order, torch.searchsorted(features, torch.arange(self.count, device=features.device))


def feature_major(sae: TopKSAE) -> TopKSAE:
    sae.W_enc.data = sae.W_enc.data.T.contiguous().T
    return sae


@torch.no_grad()
def reconstruct(sae: TopKSAE, x: Tensor) -> tuple[Tensor, Tensor, TopKIndices]:
    """`sae(x)` as [rows, d], the [rows, k] activations, and whose they are."""
    chunks = x.split(max(256, CHUNK // sae.cfg.d_sae) if x.is_cpu else len(x))
    tops = [top_k(linear(chunk - sae.b_dec, sae.W_enc.T, sae.b_enc), sae.cfg.k) for chunk in chunks]
    values, features = map(torch.cat, zip(*tops, strict=True))
    activations, choice = values.relu_(), TopKIndices(features, sae.cfg.d_sae)
    return choice.combine(activations, sae.W_dec.detach()).add_(sae.b_dec), activations, choice


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """`scores.topk(k)`, unsorted, by two short searches: the top k all lie in the k groups with the highest maxima."""
    width = scores.shape[1]
    size = max(size for size in range(1, math.isqrt(width // k) + 1) if width % size == 0)
    groups = width // size
    best = scores.view(-1, size, groups).amax(1).topk(k, sorted=False).indices
    candidates = (best[:, None] + torch.arange(0, width, groups, device=scores.device)[:, None]).flatten(1)
    values, places = scores.gather(1, candidates).topk(k, sorted=False)
    return values, candidates.gather(1, places)


@torch.no_grad()
def backward(sae: TopKSAE, x: Tensor, activations: Tensor, choice: TopKIndices, gradient: Tensor) -> None:
    """From a loss's gradient for the reconstruction, [rows, d], overwrite each parameter's `grad`."""
    W_enc, b_enc, W_dec, b_dec = map(_kept_gradient, (sae.W_enc, sae.b_enc, sae.W_dec, sae.b_dec))
    for_scores = choice.project(gradient, sae.W_dec) * (activations > 0)
    choice.gather(activations, gradient, out=W_dec)
    choice.gather(for_scores, x - sae.b_dec, out=W_enc.T)
    b_enc.copy_(choice.total(for_scores))
    b_dec.copy_(gradient.sum(0) - sae.W_enc @ b_enc)


def _kept_gradient(parameter: Tensor) -> Tensor:
    """Asking the system for this much memory anew would take a sixth of each step."""
    if parameter.grad is None:
        parameter.grad = torch.empty_like(parameter)
    return parameter.grad

"""An SAE's forward and backward passes, derived by hand so that only the encoder needs a dense product.

Everything else touches only the k features that a row uses. `W_enc` has SAELens's shape, [d, features], and
`feature_major` lays it out so that each feature's weights are adjacent in memory.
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
    """The features that each row uses, with the sparse products over them.

    Args:
        features: The features' numbers, with shape [rows, k].
        count: How many features the SAE has.
    """

    def __init__(self, features: Tensor, count: int) -> None:
        self.features = features
        self.count = count

    def combine(self, weights: Tensor, vectors: Tensor) -> Tensor:
        """Return each row's weighted sum of its features' vectors, with shape [rows, d].

        Args:
            weights: The weights, with shape [rows, k].
            vectors: A vector for every feature, with shape [features, d].
        """
        return _weighted_sums(self.features, vectors, per_sample_weights=weights)

    def project(self, rows: Tensor, vectors: Tensor) -> Tensor:
        """Return each row's dot products with its features' vectors, with shape [rows, k].

        Args:
            rows: The rows, with shape [rows, d].
            vectors: A vector for every feature, with shape [features, d].
        """
        with torch.enable_grad():  # Torch has this kernel only as a gradient.
            weights = rows.new_zeros(self.features.shape, requires_grad=True)
            return torch.autograd.grad(self.combine(weights, vectors.detach()), weights, rows)[0]

    def gather(self, weights: Tensor, rows: Tensor, out: Tensor) -> None:
        """Compute each feature's weighted sum of the rows that use it.

        Args:
            weights: The weights, with shape [rows, k].
            rows: The rows, with shape [rows, d].
            out: The tensor to write the sums into, with shape [features, d].
        """
        order, starts = self._by_feature
        users, weights = order // weights.shape[1], weights.flatten()[order]
        if not out.is_cpu:  # Chunks help only a CPU's cache, and reading their bounds would wait for the GPU.
            out.copy_(_weighted_sums(users, rows, starts, per_sample_weights=weights))
            return
        size = max(1, CHUNK // 4 // out.shape[1])
        bounds = [*starts[::size].tolist(), len(order)]
        for part, own, (first, end) in zip(out.split(size), starts.split(size), pairwise(bounds), strict=True):
            part.copy_(_weighted_sums(users[first:end], rows, own - first, per_sample_weights=weights[first:end]))

    def total(self, weights: Tensor) -> Tensor:
        """Return each feature's sum of `weights`, which have shape [rows, k]."""
        return weights.new_zeros(self.count).index_add_(0, self.features.flatten(), weights.flatten())

    @cached_property
    def _by_feature(self) -> tuple[Tensor, Tensor]:
        """The order that sorts the choices by feature, and where each feature starts in it."""
        features, order = self.features.flatten().sort(stable=True)
        return order, torch.searchsorted(features, torch.arange(self.count, device=features.device))


def feature_major(sae: TopKSAE) -> TopKSAE:
    """Lay out the encoder so that each feature's weights are adjacent in memory, and return the same SAE."""
    sae.W_enc.data = sae.W_enc.data.T.contiguous().T
    return sae


@torch.no_grad()
def reconstruct(sae: TopKSAE, x: Tensor) -> tuple[Tensor, Tensor, TopKIndices]:
    """Return `sae(x)`, the [rows, k] activations of the top features, and which features those are.

    Args:
        sae: The SAE.
        x: Its inputs, with shape [rows, d].
    """
    chunks = x.split(max(256, CHUNK // sae.cfg.d_sae) if x.is_cpu else len(x))
    tops = [top_k(linear(chunk - sae.b_dec, sae.W_enc.T, sae.b_enc), sae.cfg.k) for chunk in chunks]
    values, features = map(torch.cat, zip(*tops, strict=True))
    activations, top = values.relu_(), TopKIndices(features, sae.cfg.d_sae)
    return top.combine(activations, sae.W_dec.detach()).add_(sae.b_dec), activations, top


def top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return the values and indices of `scores.topk(k)`, unsorted.

    Two short searches replace one long one, since the top k all lie in the k groups with the highest maxima.
    """
    width = scores.shape[1]
    size = max(size for size in range(1, math.isqrt(width // k) + 1) if width % size == 0)
    groups = width // size
    best = scores.view(-1, size, groups).amax(1).topk(k, sorted=False).indices
    candidates = (best[:, None] + torch.arange(0, width, groups, device=scores.device)[:, None]).flatten(1)
    values, indices = scores.gather(1, candidates).topk(k, sorted=False)
    return values, candidates.gather(1, indices)


@torch.no_grad()
def backward(sae: TopKSAE, x: Tensor, activations: Tensor, top: TopKIndices, gradient: Tensor) -> None:
    """Overwrite each parameter's `grad` with the gradient of a loss on the reconstruction.

    Args:
        sae: The SAE.
        x: Its inputs, with shape [rows, d].
        activations: The activations that `reconstruct` returned for `x`.
        top: The features that `reconstruct` returned for `x`.
        gradient: The loss's gradient with respect to the reconstruction, with shape [rows, d].
    """
    W_enc, b_enc, W_dec, b_dec = map(_kept_gradient, (sae.W_enc, sae.b_enc, sae.W_dec, sae.b_dec))
    for_scores = top.project(gradient, sae.W_dec) * (activations > 0)
    top.gather(activations, gradient, out=W_dec)
    top.gather(for_scores, x - sae.b_dec, out=W_enc.T)
    b_enc.copy_(top.total(for_scores))
    b_dec.copy_(gradient.sum(0) - sae.W_enc @ b_enc)


def _kept_gradient(parameter: Tensor) -> Tensor:
    """Return the parameter's `grad`, which is reused because allocating it anew would take a sixth of each step."""
    if parameter.grad is None:
        parameter.grad = torch.empty_like(parameter)
    return parameter.grad

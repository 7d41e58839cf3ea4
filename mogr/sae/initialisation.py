"""Chooses the centring, the scaling and the first weights of an SAE from its first training batches."""

import math
from collections.abc import Iterable
from itertools import cycle, islice

import torch
from sae_lens import TopKSAE
from torch import Tensor
from torch.nn.functional import normalize

from mogr.errors import MogrError
from mogr.sae.sparse import reconstruct

SCALING_ROWS = 1024
"""The encoder's first scale is fitted on this many rows."""


@torch.no_grad()
def initialise_sae(sae: TopKSAE, batches: Iterable[Tensor], seed: int) -> tuple[Tensor, Tensor]:
    """Set the SAE's weights, and return the mean and the scale by which its inputs are to be standardised.

    Args:
        sae: The SAE that is to be trained.
        batches: Batches of residuals, each with shape [rows, width]. Only the first few are read.
        seed: Seeds the noise that is added to the weights.
    """
    width, features = sae.cfg.d_in, sae.cfg.d_sae
    endless = cycle(batch.to(sae.b_dec) for batch in batches)
    first = next(endless)
    if first.shape[1:] != (width,):
        raise MogrError(f"the SAE takes batches of shape [rows, {width}], not {list(first.shape)}")
    mean = first.mean(0)
    scale = (first - mean).square().mean().sqrt()
    if not 0 < scale < math.inf:
        raise MogrError("the training rows are all alike or not finite: collect more data")
    sample = (torch.cat([first, *islice(endless, math.ceil(features / len(first)) - 1)]) - mean) / scale

    # Each feature starts near one row, which saves the steps that it would spend on finding the data.
    noise = torch.randn(sae.W_dec.shape, generator=torch.Generator().manual_seed(seed)).to(sample)
    rows = sample[torch.arange(features) % len(sample)]
    directions = normalize(normalize(rows) + noise / width**0.5)
    sae.W_dec.data, sae.W_enc.data = directions, directions.clone().T
    recent = sample[-SCALING_ROWS:]
    guess = reconstruct(sae, recent)[0]
    sae.W_enc.data *= (guess * recent).sum() / guess.square().sum()  # This is the least-squares scale.
    return mean, scale

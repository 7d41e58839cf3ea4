"""How well an SAE fits some rows."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from sae_lens import TopKSAE
from torch import Tensor

from mogr.sae.sparse import reconstruct


class Quality(NamedTuple):
    fvu: float | None
    """Squared error over the rows' variance about their own mean in each dimension. None if they do not vary."""
    rows: int
    density: Tensor
    """[features]: the share of rows on which each fires."""

    @property
    def alive(self) -> float:
        return float((self.density > 0).double().mean())


@torch.no_grad()
def measure_quality(sae: TopKSAE, batches: Iterable[Tensor]) -> Quality:
    """One pass, in bounded memory."""
    rows, error, spread = 0, 0.0, 0.0
    mean, fired = torch.zeros(sae.cfg.d_in).double(), torch.zeros(sae.cfg.d_sae).double()
    for batch in batches:
        x = batch.to(sae.W_dec)
        reconstruction, activations, choice = reconstruct(sae, x)
        fired += choice.total((activations > 0).float()).cpu()
        error += float((reconstruction - x).square().sum())
        # Chan's update, since a residual's mean can dwarf its spread.
        exact = batch.cpu().double()
        shift = exact.mean(0) - mean
        spread += float((exact - exact.mean(0)).square().sum() + shift.square().sum() * rows * len(x) / (rows + len(x)))
        rows += len(x)
        mean += shift * len(x) / rows
    return Quality(error / spread if spread else None, rows, (fired / rows).float())

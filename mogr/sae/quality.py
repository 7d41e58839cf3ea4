"""Measures how well an SAE reconstructs some rows."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from sae_lens import TopKSAE
from torch import Tensor

from mogr.sae.sparse import reconstruct


class Quality(NamedTuple):
    """How well an SAE reconstructs some rows, and how often its features fire on them."""

    fvu: float | None
    """The squared error divided by the rows' variance about their own mean. It is None if the rows do not vary."""
    rows: int
    density: Tensor
    """For each feature, the share of the rows on which it fires."""

    @property
    def alive(self) -> float:
        """The share of the features that fire on at least one row."""
        return float((self.density > 0).double().mean())


class QualityMeter:
    """Measures an SAE's `Quality` one batch at a time, in memory that does not grow with the number of rows."""

    def __init__(self, sae: TopKSAE) -> None:
        self.sae = sae
        self.rows, self.error, self.spread = 0, 0.0, 0.0
        self.mean, self.fired = torch.zeros(sae.cfg.d_in).double(), torch.zeros(sae.cfg.d_sae).double()

    @torch.no_grad()
    def update(self, batch: Tensor) -> None:
        """Add a batch of the SAE's inputs, with shape [rows, d]."""
        x = batch.to(self.sae.W_dec)
        reconstruction, activations, top = reconstruct(self.sae, x)
        self.fired += top.total((activations > 0).float()).cpu()
        self.error += float((reconstruction - x).square().sum())
        # This is Chan's update of a variance, which stays accurate when a residual's mean dwarfs its spread.
        exact = batch.cpu().double()
        shift, total = exact.mean(0) - self.mean, self.rows + len(x)
        self.spread += float((exact - exact.mean(0)).square().sum() + shift.square().sum() * self.rows * len(x) / total)
        self.mean += shift * len(x) / total
        self.rows = total

    def compute(self) -> Quality:
        """Return the quality on all the rows so far."""
        return Quality(self.error / self.spread if self.spread else None, self.rows, (self.fired / self.rows).float())


def measure_quality(sae: TopKSAE, batches: Iterable[Tensor]) -> Quality:
    """Return the SAE's quality on some batches of its inputs, each with shape [rows, d]."""
    meter = QualityMeter(sae)
    for batch in batches:
        meter.update(batch)
    return meter.compute()

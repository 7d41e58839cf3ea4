"""Trains an SAE on one layer's rows."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import lightning
import torch
from sae_lens import TopKSAE, TopKSAEConfig
from torch import Tensor, nn

from mogr.errors import MogrError
from mogr.runs.processes import process_group
from mogr.runs.trainer import fit
from mogr.sae.config import DictionarySettings
from mogr.sae.dataset import ActivationDataset
from mogr.sae.module import SaeModule
from mogr.sae.sparse import feature_major, reconstruct

PASSES, MIN_STEPS = 10, 200


class Trained(NamedTuple):
    sae: TopKSAE
    """It takes residuals as they are."""
    curves: Tensor
    """[steps, 3], as `SaeModule` records them."""
    learning_rate: float


class Batches(lightning.LightningDataModule):
    """Training batches, centred and divided by one number so that the learning rate suits any layer."""

    def __init__(self, rows: ActivationDataset, batch_size: int) -> None:
        super().__init__()
        self.rows = rows
        self.batch_size = min(batch_size, rows.training_rows)
        first = next(rows.training(self.batch_size))
        self.mean = first.mean(0)
        self.scale = float((first - self.mean).square().mean().sqrt())
        if not 0 < self.scale < math.inf:
            raise MogrError(f"the training rows of {rows.name} are all alike or not finite: collect more data")

    def standardised(self, x: Tensor) -> Tensor:
        return x.sub_(self.mean).div_(self.scale)

    def train_dataloader(self) -> Iterator[Tensor]:
        first_step = self.trainer.global_step if self.trainer else 0
        yield from map(self.standardised, self.rows.training(self.batch_size, first_step))


def train(
    rows: ActivationDataset,
    settings: DictionarySettings,
    device: torch.device,
    checkpoint: Path | None = None,
    checkpoint_seconds: float = 60.0,
) -> Trained:
    data = Batches(rows, settings.batch_size)
    if data.batch_size < process_group().count:
        raise MogrError(f"a step of {data.batch_size} rows cannot be shared among {process_group().count} processes")
    steps = settings.steps or max(MIN_STEPS, math.ceil(PASSES * rows.training_rows / data.batch_size))
    needed = math.ceil(settings.expansion * rows.width / data.batch_size)
    sae = new_sae(torch.cat(list(islice(data.train_dataloader(), needed))), settings)
    module = SaeModule(sae, settings, steps, data.standardised(next(rows.held_out(settings.batch_size))))
    fit(module, data, steps=steps, device=device, checkpoint=checkpoint, checkpoint_seconds=checkpoint_seconds)
    # Scaling both biases scales every activation alike, so the same features win and the decoder keeps its norm.
    sae.b_enc.data *= data.scale
    sae.b_dec.data = sae.b_dec.data * data.scale + data.mean.to(device)
    return Trained(sae, module.curves.cpu(), module.learning_rate)


@torch.no_grad()
def new_sae(sample: Tensor, settings: DictionarySettings) -> TopKSAE:
    """Features start near rows of `sample`, which has one for each. That saves the steps spent finding the data."""
    width = sample.shape[1]
    features = settings.expansion * width
    if settings.k > features:
        raise MogrError(f"k is {settings.k}, and there are only {features} features: raise --expansion")
    noise = torch.randn(features, width, generator=torch.Generator().manual_seed(settings.seed))
    directions = nn.functional.normalize(nn.functional.normalize(sample[:features]) + noise / width**0.5)
    sae = TopKSAE(TopKSAEConfig(d_in=width, d_sae=features, k=settings.k))
    sae.W_dec.data, sae.W_enc.data = directions, directions.clone().T
    probe = sample[-1024:]
    guess = reconstruct(feature_major(sae), probe)[0]
    sae.W_enc.data *= (guess * probe).sum() / guess.square().sum()  # The least-squares scale.
    return sae

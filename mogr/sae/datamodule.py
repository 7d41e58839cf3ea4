"""The Lightning data module that serves one layer of collected activations."""

import math
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import lightning
from torch import Tensor

from mogr.runs.processes import process_group
from mogr.sae.config import DictionarySettings
from mogr.sae.dataset import ActivationDataset
from mogr.sae.shards import Activations


class SaeDataModule(lightning.LightningDataModule):
    """Serves the residuals that `mogr sae collect` wrote for one layer, as float32 batches of shape [rows, width].

    The rows of some images are held out for validation. The others are shuffled across the shards in a buffer of 16
    batches, so the memory needed does not grow with the data, and threads fill the next buffer in the meantime. The
    seed and the step number alone fix each training batch, so a resumed Trainer sees the same batches as one that was
    never stopped. A Trainer with several devices gives each of them a part of every batch.

    Args:
        activations: The folder that `mogr sae collect` wrote.
        layer: The layer to serve, which must be one of those that were collected.
        batch_size: The number of rows in a batch. If there are fewer training rows, a batch has that many.
        held_out: The share of the images whose rows are held out.
        seed: Seeds the choice of held-out images, the shuffling and the SAE's first weights.
        steps_per_epoch: The number of batches in an epoch. By default an epoch is about one pass over the rows.
        validation_batches: How many batches of held-out rows each validation reads. By default it reads them all.
    """

    def __init__(
        self,
        activations: str | Path,
        layer: int,
        *,
        batch_size: int = DictionarySettings.batch_size,
        held_out: float = DictionarySettings.held_out,
        seed: int = DictionarySettings.seed,
        steps_per_epoch: int | None = None,
        validation_batches: int | None = None,
    ) -> None:
        super().__init__()
        self.settings = DictionarySettings(batch_size=batch_size, held_out=held_out, seed=seed)
        self.activations = Activations.read(activations)
        self.activations.require_layers([layer])
        self.layer = layer
        self.dataset = ActivationDataset(self.activations, layer, held_out, seed)
        self.batch_size = min(batch_size, self.dataset.training_rows)
        self.steps_per_epoch = steps_per_epoch or math.ceil(self.dataset.training_rows / self.batch_size)
        self.validation_batches = validation_batches

    @property
    def width(self) -> int:
        """The number of dimensions of a residual."""
        return self.dataset.width

    @property
    def writes(self) -> bool:
        """Whether this is the one process that writes files, among mogr's processes or those of a Trainer."""
        return process_group().is_global_zero and (self.trainer is None or self.trainer.is_global_zero)

    def training_batches(self, first_step: int = 0) -> Iterator[Tensor]:
        """Yield training batches without end, starting with the one for step number `first_step`."""
        return (batch.float() for batch in self.dataset.training(self.batch_size, first_step))

    def held_out_batches(self) -> Iterator[Tensor]:
        """Yield every held-out row once, in batches."""
        return self.dataset.held_out(self.settings.batch_size)

    def train_dataloader(self) -> Iterable[Tensor]:
        """Return the loader of an epoch's training batches."""
        return _TrainingLoader(self)

    def on_after_batch_transfer(self, batch: Tensor, dataloader_idx: int) -> Tensor:
        """Convert a training batch to float32. It travels to the device in the dtype that it was stored in."""
        return batch.float()

    def val_dataloader(self) -> Iterable[Tensor]:
        """Return the loader of the held-out rows."""
        return _ValidationLoader(self)


class _TrainingLoader:
    """Cuts the endless training batches into epochs, each of which begins at the Trainer's current step."""

    def __init__(self, data: SaeDataModule) -> None:
        self.data = data
        self.position = 0
        self.batches = data.dataset.training(data.batch_size)

    def __len__(self) -> int:
        return self.data.steps_per_epoch

    def __iter__(self) -> Iterator[Tensor]:
        trainer = self.data.trainer
        if trainer and self.position != trainer.global_step * trainer.accumulate_grad_batches:
            self.position = trainer.global_step * trainer.accumulate_grad_batches
            self.batches = self.data.dataset.training(self.data.batch_size, self.position)
        for batch in islice(self.batches, len(self)):
            self.position += 1
            yield batch.tensor_split(trainer.world_size)[trainer.global_rank] if trainer else batch.float()

    # These two tell Lightning that the loader can resume within an epoch. The Trainer's step is all that it needs.
    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class _ValidationLoader:
    def __init__(self, data: SaeDataModule) -> None:
        self.data = data

    def __iter__(self) -> Iterator[Tensor]:
        return islice(self.data.held_out_batches(), self.data.validation_batches)

"""Trains one layer's SAE as `mogr sae train` does, and records the curves for its report."""

import math
import warnings
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.loggers import Logger
from torch import Tensor

from mogr.errors import MogrError
from mogr.models.devices import pick_device
from mogr.runs.processes import process_group
from mogr.runs.trainer import fit
from mogr.sae.config import SaeTrainSettings
from mogr.sae.datamodule import SaeDataModule
from mogr.sae.module import STEPS_BETWEEN_CHECKS, SaeModule

PASSES, MIN_STEPS = 10, 200
"""Unless the number of steps is given, training makes this many passes over the rows, and at least this many steps."""
VALIDATION_BATCHES = 4
"""The checks during training read only this many batches. The reported metrics are on all the held-out rows."""


class SaeModuleWithCurves(SaeModule):
    """Keeps the logged values in a buffer, so that they survive a resumed run whichever logger is in use.

    Args:
        steps: The number of steps that training will take.
        **arguments: The arguments of `SaeModule`.
    """

    curves: Tensor
    """A row for each step: the batch's FVU, the share of dead features, and the held-out FVU if it was measured."""

    def __init__(self, steps: int, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.register_buffer("curves", torch.full((steps, 3), torch.nan))

    def on_train_start(self) -> None:
        """Log less often on a GPU, which the logger must wait for. The curves still have every step."""
        if self.device.type != "cpu":
            trainer: Any = self.trainer
            trainer.log_every_n_steps = min(STEPS_BETWEEN_CHECKS, len(self.curves))

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        """Record the batch's measurements, before a checkpoint of this step can be saved."""
        super().on_before_optimizer_step(optimizer)
        logged = self.trainer.callback_metrics
        self.curves[self.global_step, :2] = torch.stack([logged["train/fvu"], logged["train/dead"]])

    def on_validation_end(self) -> None:
        """Record the held-out FVU."""
        self.curves[self.global_step - 1, 2] = self.trainer.callback_metrics.get("val/fvu", math.nan)


def train(
    settings: SaeTrainSettings, layer: int, logger: Logger | None, checkpoint: Path
) -> tuple[SaeModuleWithCurves, SaeDataModule]:
    """Train the SAE of one layer, and return the trained module with its data.

    Args:
        settings: The command's settings.
        layer: The layer whose activations to train on.
        logger: Where the losses are logged, if anywhere.
        checkpoint: The file in which training saves its state, and from which it resumes.
    """
    data = SaeDataModule(
        settings.activations,
        layer,
        batch_size=settings.batch_size,
        held_out=settings.held_out,
        seed=settings.seed,
        validation_batches=VALIDATION_BATCHES,
    )
    if data.batch_size < process_group().count:
        raise MogrError(f"a step of {data.batch_size} rows cannot be shared among {process_group().count} processes")
    steps = settings.steps or max(MIN_STEPS, math.ceil(PASSES * data.dataset.training_rows / data.batch_size))
    data.steps_per_epoch = steps
    module = SaeModuleWithCurves(
        steps,
        width=data.width,
        k=settings.k,
        expansion=settings.expansion,
        learning_rate=settings.learning_rate,
        aux_weight=settings.aux_weight,
        dead_after=settings.dead_after,
    )
    with warnings.catch_warnings():
        # Each of mogr's processes validates on the same rows, so there is nothing to synchronise.
        warnings.filterwarnings("ignore", ".*sync_dist=True")
        fit(
            module,
            data,
            steps=steps,
            device=pick_device(settings.device),
            logger=logger,
            checkpoint=checkpoint,
            checkpoint_seconds=settings.checkpoint_seconds,
        )
    return module, data

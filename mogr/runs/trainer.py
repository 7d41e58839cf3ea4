"""Runs a Lightning module quietly and resumably, with mogr's progress bar."""

import io
import logging
import math
import time
import warnings
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.plugins.io import TorchCheckpointIO

from mogr.errors import MogrError
from mogr.paths import atomic_write, list_logs
from mogr.progress import console, progress_bar
from mogr.runs.processes import process_group

LOGGERS: dict[str, Callable[[Path], Logger]] = {
    "csv": lambda folder: CSVLogger(folder, name=""),
    "tensorboard": lambda folder: TensorBoardLogger(folder, name=""),
    "wandb": lambda folder: WandbLogger(save_dir=folder, project="mogr"),
}
LOG_FILES = ("metrics.csv", "hparams.yaml", "events.out.tfevents.*")
VALIDATIONS = 4
"""How many times a run is validated. The last time is after its last step."""
QUIETED_WARNINGS = (
    "available but not used",
    "LeafSpec",
    "no pre-optimization state was saved",  # A run resumes from the state after the step.
    "The dirpath has changed",  # A run's folder may be moved.
    "across ranks is zero",  # A data module may have nothing to validate on.
)


def make_logger(kind: str, folder: Path) -> Logger | None:
    """Return a Lightning logger, whose files count as the open run's.

    wandb's files do not, since they may still await their upload when the run is replaced.

    Args:
        kind: `csv`, `tensorboard` or `wandb`. With `none` there is no logger.
        folder: Where the logger writes.
    """
    try:
        logger = LOGGERS[kind](folder) if kind in LOGGERS else None
    except ModuleNotFoundError:
        raise MogrError(f"the {kind} logger needs `pip install {kind}`") from None
    if logger and logger.log_dir:
        list_logs(Path(logger.log_dir), LOG_FILES)
    return logger


def decayed(rate: float, step: int, steps: float, share: float | None) -> float:
    """Return the learning rate at one step of a schedule that is constant at first, and then falls linearly to zero.

    Args:
        rate: The rate before it starts to fall.
        step: The step, counted from 0.
        steps: The length of the schedule.
        share: The last share of the steps, over which the rate falls. With 0 or None it never does.
    """
    return rate * min(1, (1 - step / steps) / share) if share else rate


def fit(
    module: lightning.LightningModule,
    data: lightning.LightningDataModule,
    *,
    steps: int,
    device: torch.device,
    logger: Logger | None = None,
    checkpoint: Path | None = None,
    checkpoint_seconds: float = 60.0,
) -> None:
    """Train a module in a Lightning `Trainer`, and leave it on `device`.

    Args:
        module: What is trained. With several processes, it sums its gradients over them itself.
        data: Its batches. If it has a `val_dataloader`, the module is validated a few times, and at the end.
        steps: The number of optimiser steps.
        device: This process's device.
        logger: Where the module's logged values go, if anywhere.
        checkpoint: The file that the state of training is saved in. If it exists, training goes on from it.
        checkpoint_seconds: The least time between two saves. The last step is always saved.
    """
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", f".*({'|'.join(QUIETED_WARNINGS)})")
        callbacks = [_ProgressBar(stack), _ValidateAtEnd()]
        if checkpoint:
            callbacks.append(_TimedCheckpoint(checkpoint, checkpoint_seconds))
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=[device.index or 0] if device.type == "cuda" else 1,
            plugins=[LightningEnvironment(), _AtomicCheckpointIO()],
            max_steps=steps,
            val_check_interval=max(1, math.ceil(steps / VALIDATIONS)),
            check_val_every_n_epoch=None,
            num_sanity_val_steps=0,
            logger=logger or False,
            log_every_n_steps=1,
            callbacks=callbacks,
            enable_checkpointing=bool(checkpoint),
            enable_model_summary=False,
            enable_progress_bar=False,
        )
        try:
            trainer.fit(module, data, ckpt_path=_if_complete(checkpoint), weights_only=True)
        except torch.OutOfMemoryError:  # Here a smaller batch would train something else, so the user decides.
            raise MogrError("the device ran out of memory: lower --batch-size, or raise --devices") from None
        except SystemExit:  # Lightning's answer to Ctrl-C and SIGTERM, which would end a notebook or look like success.
            raise KeyboardInterrupt from None
    module.to(device)  # Lightning leaves it on the CPU.


def _if_complete(checkpoint: Path | None) -> Path | None:
    if not checkpoint or zipfile.is_zipfile(checkpoint):
        return checkpoint
    if checkpoint.exists():
        console.print(f"{checkpoint} is cut short, so training starts again.")
    return None


class _ProgressBar(lightning.Callback):
    def __init__(self, stack: ExitStack) -> None:
        self.stack = stack

    def on_train_start(self, trainer: lightning.Trainer, _module: lightning.LightningModule) -> None:
        self.advance = self.stack.enter_context(progress_bar("Training", trainer.max_steps, trainer.global_step))

    def on_train_batch_end(self, *_: Any) -> None:
        self.advance(1)


class _ValidateAtEnd(lightning.Callback):
    """Lightning validates a run that is asked to stop, but not one that reaches `max_steps` between two checks."""

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        if trainer.global_step == trainer.max_steps:
            trainer.should_stop = True


class _TimedCheckpoint(ModelCheckpoint):
    """Saves by the clock. Lightning ignores `train_time_interval` for a module that steps its own optimiser."""

    def __init__(self, path: Path, seconds: float) -> None:
        super().__init__(path.parent, save_last=True, save_top_k=0, every_n_train_steps=1, enable_version_counter=False)
        self.CHECKPOINT_NAME_LAST, self.FILE_EXTENSION = path.stem, path.suffix
        self.seconds = seconds
        self.saved_at = time.monotonic()

    def on_train_batch_end(self, trainer: lightning.Trainer, *arguments: Any) -> None:
        last = trainer.global_step == trainer.max_steps  # What follows training may be long, and may be killed.
        if last or time.monotonic() - self.saved_at >= self.seconds:
            super().on_train_batch_end(trainer, *arguments)
            self.saved_at = time.monotonic()


class _AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own write goes through the temporary folder, which is not atomic if that is on another disk."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if process_group().is_global_zero:  # Each process has a Trainer of its own, which takes itself for rank zero.
            buffer = io.BytesIO()  # On a full disk torch.save raises no OSError.
            torch.save(checkpoint, buffer)
            with atomic_write(Path(path)) as scratch:
                scratch.write_bytes(buffer.getbuffer())

"""Runs a Lightning module quietly and resumably, with mogr's progress bar."""

import logging
import time
import warnings
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger, Logger, TensorBoardLogger, WandbLogger
from lightning.pytorch.plugins.environments import LightningEnvironment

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


def make_logger(kind: str, folder: Path) -> Logger | None:
    """The logger of this kind, if any. wandb's files are not listed as the run's, since they may await an upload."""
    try:
        logger = LOGGERS[kind](folder) if kind in LOGGERS else None
    except ModuleNotFoundError:
        raise MogrError(f"the {kind} logger needs `pip install {kind}`") from None
    if logger and logger.log_dir:
        list_logs(Path(logger.log_dir), LOG_FILES)
    return logger


def decayed(rate: float, step: int, steps: int, share: float | None) -> float:
    """The learning rate at `step`, where it falls to zero over the last `share` of the steps."""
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
    """Train for `steps` optimiser steps, going on from `checkpoint` if it exists."""
    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    logging.getLogger("lightning.pytorch.utilities.rank_zero").setLevel(logging.WARNING)
    with ExitStack() as stack, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(available but not used|LeafSpec)")
        trainer = lightning.Trainer(
            accelerator=device.type,
            devices=[device.index or 0] if device.type == "cuda" else 1,
            plugins=[LightningEnvironment()],  # The modules sum their gradients over the processes themselves.
            max_steps=steps,
            logger=logger or False,
            log_every_n_steps=1,
            callbacks=[_Bookkeeper(stack, checkpoint if process_group().is_global_zero else None, checkpoint_seconds)],
            enable_checkpointing=False,
            enable_model_summary=False,
            enable_progress_bar=False,
        )
        try:
            trainer.fit(module, data, ckpt_path=_if_whole(checkpoint), weights_only=True)
        except torch.OutOfMemoryError:  # Here a smaller batch would train something else, so the user decides.
            raise MogrError("the device ran out of memory: lower --batch-size, or raise --devices") from None
        except SystemExit:  # Lightning's answer to Ctrl-C and SIGTERM, which would end a notebook or look like success.
            raise KeyboardInterrupt from None
    module.to(device)  # Lightning leaves it on the CPU.


def _if_whole(checkpoint: Path | None) -> Path | None:
    if not checkpoint or zipfile.is_zipfile(checkpoint):
        return checkpoint
    if checkpoint.exists():
        console.print(f"{checkpoint} is cut short, so training starts again.")
    return None


class _Bookkeeper(lightning.Callback):
    def __init__(self, stack: ExitStack, checkpoint: Path | None, seconds: float) -> None:
        self.stack = stack
        self.checkpoint = checkpoint
        self.seconds = seconds

    def on_train_start(self, trainer: lightning.Trainer, _module: lightning.LightningModule) -> None:
        self.advance = self.stack.enter_context(progress_bar("Training", trainer.max_steps, trainer.global_step))
        self.saved_at = time.monotonic()

    def on_train_batch_end(self, trainer: lightning.Trainer, *_: Any) -> None:
        self.advance(1)
        last = trainer.global_step == trainer.max_steps  # What follows training may be long, and may be killed.
        if self.checkpoint and (last or time.monotonic() - self.saved_at >= self.seconds):
            with atomic_write(self.checkpoint) as scratch:
                trainer.save_checkpoint(scratch, weights_only=False)
            self.saved_at = time.monotonic()

"""Trains a new vector on a backbone."""

import zipfile
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from lightning.pytorch.loggers import Logger

from mogr.data.item import Item
from mogr.models.adapter import StoredAdapter
from mogr.models.backbone import Backbone
from mogr.progress import console
from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.runs.processes import process_group
from mogr.runs.trainer import fit
from mogr.vector.config import TrainingSettings
from mogr.vector.data_module import VectorDataModule
from mogr.vector.module import VectorModule


def train(
    backbone: Backbone,
    items: Sequence[Item],
    settings: TrainingSettings,
    *,
    val_items: Sequence[Item] = (),
    logger: Logger | None = None,
    checkpoint: Path | None = None,
    journal: Journal = NO_JOURNAL,
) -> StoredAdapter:
    """Train a vector and return it at w = 1. The backbone is left as it was.

    Args:
        backbone: The model to train a vector for.
        items: The items to train on.
        settings: The recipe and its settings.
        val_items: Items whose loss and distraction are logged a few times. They do not change the vector.
        logger: Where the losses are logged, if anywhere.
        checkpoint: The file that training is saved in as it goes, and resumed from.
        journal: Where the KL references are kept for a resumed run.
    """
    module = VectorModule(backbone, **{each.name: getattr(settings, each.name) for each in fields(TrainingSettings)})
    try:
        data = VectorDataModule(module, items, val_items, journal=journal)
        stale = checkpoint and zipfile.is_zipfile(checkpoint) and not data.can_resume(checkpoint)
        process_group().wait()  # Every process has read it before any removes it.
        if checkpoint and stale:
            console.print("The unfinished training was planned by another version of mogr, so it starts again.")
            checkpoint.unlink(missing_ok=True)
        fit(
            module,
            data,
            steps=len(data.steps),
            device=backbone.device,
            logger=logger,
            checkpoint=checkpoint,
            checkpoint_seconds=settings.checkpoint_seconds,
        )
        return module.stored_adapter()
    finally:
        backbone.decoder.eval().activation_checkpointing_disable()
        module.adapter.remove()

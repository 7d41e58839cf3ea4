"""Trains a new vector on a backbone."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import torch
from lightning.pytorch.loggers import Logger

from mogr.data.item import Item
from mogr.models.adapter import Adapter, StoredAdapter
from mogr.models.backbone import Backbone
from mogr.progress import console
from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.runs.processes import process_group
from mogr.runs.trainer import fit
from mogr.vector.config import TrainingSettings
from mogr.vector.data_module import VectorData
from mogr.vector.dropout import quicken_dropout
from mogr.vector.module import VectorModule


def train(
    backbone: Backbone,
    items: Sequence[Item],
    settings: TrainingSettings,
    *,
    logger: Logger | None = None,
    checkpoint: Path | None = None,
    journal: Journal = NO_JOURNAL,
) -> StoredAdapter:
    """The trained vector at w = 1. The backbone is left as it was."""
    torch.manual_seed(settings.seed)
    adapter = Adapter.new(backbone, rank=settings.rank, alpha=settings.alpha, dropout=settings.dropout)
    quicken_dropout(backbone.decoder)
    try:
        data = VectorData(adapter, items, settings)
        data.prepare(journal)
        if checkpoint and zipfile.is_zipfile(checkpoint) and not data.can_resume(checkpoint):
            console.print("The unfinished training was planned by another version of mogr, so it starts again.")
            process_group().wait()  # Every process has read it.
            checkpoint.unlink(missing_ok=True)
        fit(
            VectorModule(adapter, settings),
            data,
            steps=len(data.steps),
            device=backbone.device,
            logger=logger,
            checkpoint=checkpoint,
            checkpoint_seconds=settings.checkpoint_seconds,
        )
        return adapter.stored()
    finally:
        backbone.decoder.eval().activation_checkpointing_disable()
        adapter.remove()

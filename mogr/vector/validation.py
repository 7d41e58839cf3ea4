"""What is logged about the validation items while a vector is trained."""

import math

import torch
from torch import Tensor

from mogr.evaluation.distraction import is_distracted
from mogr.models.backbone import Backbone
from mogr.vector.batches import ValidationBatch


@torch.no_grad()
def validation_totals(backbone: Backbone, batch: ValidationBatch) -> Tensor:
    """Return the batch's number of items, their summed loss, and how many of them are solved and distracted."""
    totals = torch.zeros(4)
    if not batch.items:
        return totals
    states = backbone.last_states(batch.prompts)
    logits = backbone.letter_logits(states, max(len(item.options) for item in batch.items)).cpu()
    log_probabilities = backbone.log_probabilities(states[1::2])
    for at, item in enumerate(batch.items):
        alone, together = logits[2 * at : 2 * at + 2, : len(item.options)].argmax(-1).tolist()
        loss = -float(log_probabilities[at, batch.prompts[2 * at + 1].letter_ids[item.correct_index]])
        totals += torch.tensor([1, loss, item.is_right(alone), is_distracted(item, alone, together)])
    return totals


def validation_metrics(totals: Tensor) -> dict[str, float]:
    """Return the values to log, from the sum of every batch's `validation_totals`."""
    count, loss, solved, distracted = totals.tolist()
    return {
        "val_loss": loss / count,
        "val_accuracy": solved / count,
        "val_distraction": distracted / solved if solved else math.nan,
    }

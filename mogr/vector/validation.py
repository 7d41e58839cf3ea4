"""What is logged about the validation items while a vector is trained."""

import math

import torch
from torch import Tensor

from mogr.evaluation.distraction import is_distracted
from mogr.evaluation.scoring import distraction_queries, predict_window
from mogr.models.backbone import Backbone
from mogr.vector.batches import ValidationBatch


def validation_totals(backbone: Backbone, batch: ValidationBatch) -> Tensor:
    """Return the batch's number of items, their summed loss, and how many of them are solved and distracted."""
    totals = torch.zeros(4)
    if not batch.items:
        return totals
    rows = predict_window(backbone, distraction_queries(batch.items))
    for item, alone, together in zip(batch.items, rows[::2], rows[1::2], strict=True):
        scores = torch.tensor(together.logits)
        if together.letter_mass is not None:  # The scores of words are log-probabilities already.
            scores = scores.log_softmax(0) + torch.tensor(together.letter_mass).log()
        distracted = is_distracted(item, alone.predicted, together.predicted)
        totals += torch.tensor([1, -float(scores[item.correct_index]), alone.correct, distracted])
    return totals


def validation_metrics(totals: Tensor) -> dict[str, float]:
    """Return the values to log, from the sum of every batch's `validation_totals`."""
    count, loss, solved, distracted = totals.tolist()
    return {
        "val_loss": loss / count,
        "val_accuracy": solved / count,
        "val_distraction": distracted / solved if solved else math.nan,
    }

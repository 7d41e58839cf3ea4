"""A question, ready for the decoder."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from mogr.models.features import Features


@dataclass(frozen=True, eq=False)
class Prompt:
    """A rendered and tokenized question, with the features of its image or video."""

    text: str
    """The exact text for the processor."""
    ids: Tensor
    """[tokens], with the media placeholders expanded."""
    is_media: Tensor
    """[tokens]: where the features go."""
    features: Features | None
    letter_ids: list[int] = field(default_factory=list)
    """One token per option."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """On the general path: the keyword arguments of the model's own forward, for this prompt alone."""
    reply_length: int = 0
    """How many of its last tokens are the start of the reply, for training on what follows the letter."""

    def __len__(self) -> int:
        return len(self.ids)

    def positions(self) -> Tensor:
        """Return the position ids, [axes, tokens]. Qwen lays media out on three axes, and text resumes after it."""
        positions = torch.arange(len(self))[None]
        if self.features is None:
            return positions
        span = self.features.tensors["positions"]
        start = int(self.is_media.int().argmax())
        end = start + span.shape[1] - 1
        before = positions[:, :start].expand(len(span), -1)
        return torch.cat([before, start + span[:, :-1], start + span[:, -1:] + positions[:, : len(self) - end]], dim=1)

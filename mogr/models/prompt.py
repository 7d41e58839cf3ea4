"""A question, ready for the decoder."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from mogr.models.conditions import View
from mogr.models.features import Features


@dataclass(frozen=True, eq=False)
class Prompt:
    """A rendered and tokenized question, with the features of its images or video."""

    text: str
    """The exact text for the processor."""
    ids: Tensor
    """[tokens], with the media placeholders expanded."""
    is_media: Tensor
    """[tokens]: where the features go."""
    features: tuple[Features, ...]
    """One for each image or video, in the order in which they are shown."""
    letter_ids: list[int] = field(default_factory=list)
    """The token of each option's letter or number. It is empty for an answer in words."""
    inputs: dict[str, Any] = field(default_factory=dict)
    """On the general path: the keyword arguments of the model's own forward, for this prompt alone."""
    reply_length: int = 0
    """How many of its last tokens are a reply, which is scored or trained on."""
    view: View | None = None
    """The user turn that it was rendered from."""
    find_spans: Callable[[], dict[str, Tensor]] = field(default=dict, repr=False)
    """Finds the tokens of the user turn's spans. Scoring never needs them, so it is called on first use."""

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def span_indices(self) -> dict[str, Tensor]:
        """The places in `ids` of each span's tokens, for the spans that the prompt shows.

        The spans are `caption`, `image`, `image 1` and so on, `hint`, `question`, `options`, `option 1` and so on,
        `request`, `reply` and `last`.
        """
        reply = {"reply": torch.arange(len(self) - self.reply_length, len(self))} if self.reply_length else {}
        return self.find_spans() | reply | {"last": torch.tensor([len(self) - 1])}

    @property
    def spans(self) -> dict[str, tuple[int, int]]:
        """The start and end of each span. Other tokens may lie between, such as the text between two images."""
        return {name: (int(indices[0]), int(indices[-1]) + 1) for name, indices in self.span_indices.items()}

    def media_tensor(self, name: str, dim: int = 0) -> Tensor:
        """Return a tensor of the features, with those of several images joined along `dim`."""
        tensors = [each.tensors[name] for each in self.features]
        return tensors[0] if len(tensors) == 1 else torch.cat(tensors, dim)

    def positions(self) -> Tensor:
        """Return the position ids, [axes, tokens]. Qwen lays media out on three axes, and text resumes after it."""
        counting = torch.arange(len(self))[None]
        if not self.features:
            return counting
        places = self.is_media.nonzero()[:, 0]
        resume = torch.zeros(len(self.features[0].tensors["positions"]), 1, dtype=torch.long)
        pieces, end = [], 0
        for each in self.features:
            span, start = each.tensors["positions"], int(places[0])
            origin = resume + start - end
            pieces += [resume + counting[:, : start - end], origin + span[:, :-1]]
            resume, end = origin + span[:, -1:], start + span.shape[1] - 1
            places = places[len(each.tensors["embeddings"]) :]
        return torch.cat([*pieces, resume + counting[:, : len(self) - end]], dim=1)

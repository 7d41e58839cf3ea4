"""Adds an SAE feature's direction to a model's residual stream, while it scores options or writes."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.evaluation.outcomes import Prediction
from mogr.evaluation.scoring import map_windows, score
from mogr.models.backbone import Backbone, Result
from mogr.models.batching import Batch
from mogr.models.conditions import Query
from mogr.models.generation import generate
from mogr.models.prompt import Prompt
from mogr.models.residuals import ResidualStream
from mogr.sae.editing import editing, opening_length, require_span, span_positions
from mogr.sae.stored import StoredSae, find_saes

REPLY = "reply"


class Steering:
    """Steers a model with one feature of an SAE. The model is changed only while a method of this object runs.

    At each token of the span, `strength` times the feature's decoder direction is added to the output of the SAE's
    layer. The SAE's reconstruction does not replace anything, so a strength of 0 gives the unedited model.

    Args:
        backbone: The model, as `mogr.load_backbone` returns it.
        sae: The folder of one layer's SAE, such as `checkpoints/trained/layer13`.
        feature: The feature's number.
        strength: The activation to add. The feature's page gives its largest natural one. It may be negative.
        span: Where to add it: `caption`, `image`, `hint`, `question`, `options`, `request`, `last`, or one of them such
            as `option 2` or `image 1`. `reply` is the prompt's last token and every token that the model writes. `all`
            is those and all the others after the chat template's opening.
    """

    def __init__(self, backbone: Backbone, sae: str | Path, feature: int, strength: float, span: str = "all") -> None:
        require_span(span, REPLY)
        if not math.isfinite(strength):
            raise MogrError(f"strength must be a finite number, not {strength}")
        folder, *others = find_saes(sae)
        if others:
            raise MogrError(f"{sae} holds the SAEs of several layers: give the folder of one, such as {folder}")
        stored = StoredSae.read(folder)
        ResidualStream(backbone)  # This refuses a model that has no single residual stream.
        stored.require_model(backbone)
        stored.require_feature(feature)
        self.backbone, self.layer, self.span = backbone, stored.layer, span
        self.vector = strength * stored.sae.W_dec[feature].detach()
        """What is added at each of the span's tokens."""

    def score(self, items: Sequence[Item], conditions: Sequence[str] = ("v", "t", "vt")) -> list[Prediction]:
        """Return what `mogr.score` does, for the steered model. A prompt that lacks the span is not steered.

        Args:
            items: The questions.
            conditions: What the model is shown, as for `mogr.score`.
        """
        steered = _SteeredBackbone(self, writing=False)
        predictions = score(steered, items, conditions)
        steered.require_any_steered()
        return predictions

    def generate(
        self, items: Sequence[Item], request: str = "Explain your answer.", condition: str = "vt", max_tokens: int = 64
    ) -> list[str]:
        """Return what the steered model writes for each item. It always picks its likeliest token.

        Args:
            items: The questions.
            request: The words that take the place of the prompt's request for a letter.
            condition: What the model sees of each item, which is `v`, `t`, `vt` or `vo`.
            max_tokens: The most tokens in a reply.
        """
        steered = _SteeredBackbone(self, writing=True)

        def write(queries: list[Query]) -> list[str]:
            return [reply.text for reply in generate(steered, steered.prompts(queries, request), max_tokens)]

        replies = map_windows(write, [(item, condition) for item in items], "Writing")
        steered.require_any_steered()
        return replies


class _SteeredBackbone(Backbone):
    """The same model, whose batches are each run under the steering. Scoring and writing need no change for it."""

    def __init__(self, steering: Steering, *, writing: bool) -> None:
        vars(self).update(vars(steering.backbone))
        self.steering, self.writing, self.opening = steering, writing, opening_length(steering.backbone)
        self.steers_reply = steering.span in ("all", REPLY)
        self.found_span: set[bool] = set()

    def map_batches(
        self, work: Callable[[Batch], Iterable[Result]], prompts: Sequence[Prompt], *, share: bool = True
    ) -> list[Result]:
        def steered(batch: Batch) -> list[Result]:
            with editing(self, self.steering.layer, self._addition(batch)):
                return list(work(batch))

        return super().map_batches(steered, prompts, share=False)  # Prompts may differ in where their spans are.

    def require_any_steered(self) -> None:
        if self.found_span == {False}:
            raise MogrError(f"none of these prompts has the span {self.steering.span!r}, so nothing was steered")

    def _addition(self, batch: Batch) -> Callable[[Tensor], Tensor]:
        length = max(map(len, batch.prompts))
        mask = torch.zeros(len(batch.prompts), length, 1)
        for row, prompt in zip(batch.rows, batch.prompts, strict=True):
            padding = length - len(prompt) if self.writing else 0  # A prompt that is written on is padded on the left.
            mask[row, padding + self._positions(prompt)] = 1
        self.found_span.add(bool(mask.any()))
        # The first pass is over the prompts, and each later one over a token that the model has written.
        weights, vector = iter([mask.to(self.device)]), self.steering.vector.to(self.device)
        return lambda x: (x + next(weights, float(self.steers_reply)) * vector).to(x.dtype)

    def _positions(self, prompt: Prompt) -> Tensor:
        span = self.steering.span
        positions = span_positions(prompt, "last" if span == REPLY else span, self.opening)
        return torch.arange(int(positions[0]), len(prompt)) if self.steers_reply else positions

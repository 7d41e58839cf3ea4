"""Finds the tokens of a span, and changes a layer's output there while the model runs."""

import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.models.batching import Batch
from mogr.models.conditions import View
from mogr.models.prompt import Prompt

SPANS = ("last", "options", "question", "caption", "image", "hint", "request", "all")
"""The spans that are no single image or option. `all` is every token after the chat template's opening."""

Indices = tuple[Tensor, Tensor]
"""Indexes a [rows, tokens, ...] tensor at some tokens."""


def require_span(span: str, *others: str) -> None:
    """Raise a `MogrError` unless `span` names a span of a prompt, or is one of `others`."""
    if span not in (*SPANS, *others) and not re.fullmatch(r"(option|image) [1-9]\d*", str(span)):
        names = ", ".join((*SPANS, *others))
        raise MogrError(f"there is no span {span!r}: choose from {names}, or one such as 'option 2' or 'image 1'")


def opening_length(backbone: Backbone) -> int:
    """Return how many tokens the chat template and the system prompt put before the user's turn.

    Their residuals are the same in every prompt, and the first is so large that it would hide all other variance.
    """
    template = backbone.template
    one, other = (template.token_ids(template.render(View((text,), backbone.layout))) for text in ("A", "B"))
    return next(index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)


def span_positions(prompt: Prompt, span: str, opening: int) -> Tensor:
    """Return the positions of a span's tokens in a prompt. There are none if the prompt does not show the span.

    Args:
        prompt: The prompt. Any reply that it goes on with belongs to no span.
        span: The span's name.
        opening: What `opening_length` returns for the model.
    """
    end = len(prompt) - prompt.reply_length
    if span in ("all", "last"):
        return torch.arange(opening if span == "all" else end - 1, end)
    return prompt.span_indices.get(span, torch.arange(0))


def batch_indices(batch: Batch, positions: Sequence[Tensor]) -> Indices:
    """Return the indices, on the batch's device, of some positions of each of its prompts, prompt after prompt."""
    rows = [torch.full_like(own, row) for own, row in zip(positions, batch.rows, strict=True)]
    columns = [columns[own] for own, columns in zip(positions, batch.columns, strict=True)]
    device = batch.last[0].device
    return torch.cat(rows).to(device), torch.cat(columns).to(device)


def editing(backbone: Backbone, layer: int, change: Callable[[Tensor], Tensor]) -> AbstractContextManager[Any]:
    """Return a context in which `change` turns a layer's output, with shape [rows, tokens, d], into a new one."""

    def hook(_layer: Any, _inputs: Any, output: Any) -> Any:
        return (change(output[0]), *output[1:]) if isinstance(output, tuple) else change(output)

    return backbone.decoder.layers[layer].register_forward_hook(hook)


def edited_states(
    backbone: Backbone, batch: Batch, layer: int, where: Indices, change: Callable[[Tensor], Tensor]
) -> Tensor:
    """Run a batch with some of a layer's residuals changed, and return the final states, [rows, tokens, d].

    Args:
        backbone: The model.
        batch: Prompts that each have a row to themselves.
        layer: The layer whose output is changed.
        where: The tokens at which it is changed.
        change: Takes their residuals in float32, with shape [tokens, d], and returns the new ones.
    """
    with editing(backbone, layer, lambda x: x.index_put(where, change(x[where].float()).to(x.dtype))):
        return backbone.decoder(**batch.inputs, use_cache=False).last_hidden_state

"""Joins a processor's outputs for single prompts into the inputs of one forward pass."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor


def follows_tokens(value: Any, length: int) -> bool:
    """Tell whether an input has an entry for each token of a prompt of this length."""
    return isinstance(value, Tensor) and value.shape[:2] == (1, length)


def input_shapes(inputs: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return what two prompts must have in common to be joined: their inputs, and the shapes that are not padded."""
    length = inputs["input_ids"].shape[1]
    return tuple(
        (name, None if follows_tokens(inputs[name], length) else getattr(inputs[name], "shape", ())[1:])
        for name in sorted(inputs)
    )


def joined(rows: Sequence[Mapping[str, Any]], pad_id: int | None, *, pad_left: bool = False) -> dict[str, Any]:
    """Return the inputs of several prompts as one batch. Those by token are padded, and the others concatenated."""
    if len(rows) == 1:
        return dict(rows[0])
    inputs = {}
    for name, first in rows[0].items():
        values = [row[name] for row in rows]
        if follows_tokens(first, rows[0]["input_ids"].shape[1]):
            padding = (pad_id or 0) if name == "input_ids" else 0
            side = "left" if pad_left else "right"
            inputs[name] = torch.nn.utils.rnn.pad_sequence([value[0] for value in values], True, padding, side)
        else:
            inputs[name] = torch.cat(values)
    return inputs

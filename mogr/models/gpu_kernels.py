"""Computes two things that transformers spreads over many small GPU kernels with few large ones."""

from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from mogr.models.presets import find_family

PACKED_ATTENTION = "mogr_flash_packed"
"""A tower hands over all its windows in one call only if the name of its attention has "flash" in it."""
FEW_CALLS = 16
"""Up to this many calls cost less than sorting the tokens would."""
PLAIN_RMS_NORMS = {
    f"{family}RMSNorm" for family in ("Llama", "Mistral", "Qwen2", "Qwen3", "Qwen2VL", "Qwen2_5_VL", "Qwen3VLText")
}
"""The classes that normalise in float32, round, and then multiply by their weight."""


class FusedRMSNorm(nn.Module):
    """One of `PLAIN_RMS_NORMS`, in two kernels in place of eight. It rounds at the same two points."""

    weight: Tensor
    variance_epsilon: float

    def forward(self, hidden_states: Tensor) -> Tensor:
        """Normalise the last dimension."""
        return self.weight * nn.functional.rms_norm(hidden_states, self.weight.shape, eps=self.variance_epsilon)


class _WindowPlan(NamedTuple):
    runs: list[tuple[int, int]]
    """The number and the length of the windows in each call."""
    order: Tensor | None
    """The tokens in the order of the calls, unless they are in it already."""
    inverse: Tensor | None


def use_fewer_kernels(model: Any) -> None:
    """Fuse the norms of a model that is on a GPU, and batch its tower's windows. Names and weights stay as they are."""
    if model.device.type != "cuda":
        return
    packs_windows = find_family(model.config).packs_windows
    for module in model.modules():
        kind = type(module)
        if not kind.__module__.startswith("transformers."):
            continue
        if kind.__name__ in PLAIN_RMS_NORMS:
            module.__class__ = FusedRMSNorm
        elif packs_windows and kind.__name__.endswith("VisionAttention"):
            module.config._attn_implementation = PACKED_ATTENTION


def packed_attention(
    _module: nn.Module, query: Tensor, key: Tensor, value: Tensor, *, scaling: float, cu_seq_lens_q: Tensor, **_: Any
) -> tuple[Tensor, None]:
    """Attend within each window of a packed sequence, with one call for all the windows of one length.

    Without the flash-attn package, transformers makes a call for every window, and waits for the GPU in every layer.

    Args:
        query: [1, heads, tokens, d].
        key: [1, heads, tokens, d].
        value: [1, heads, tokens, d].
        scaling: The factor on the attention scores.
        cu_seq_lens_q: [windows + 1]: where each window starts, and where the last one ends.

    Returns:
        The output, [1, tokens, heads, d], and None in place of the attention weights.
    """
    runs, order, inverse = _plan(cu_seq_lens_q)
    by_token = [each[0].transpose(0, 1) for each in (query, key, value)]
    if order is not None:
        by_token = [each.index_select(0, order) for each in by_token]
    sizes, outputs = [count * length for count, length in runs], []
    for run, *parts in zip(runs, *(each.split(sizes) for each in by_token), strict=True):
        queries, keys, values = (part.unflatten(0, run).transpose(1, 2) for part in parts)
        attended = nn.functional.scaled_dot_product_attention(queries, keys, values, scale=scaling)
        outputs.append(attended.transpose(1, 2).flatten(0, 1))
    output = torch.cat(outputs)
    return (output if inverse is None else output.index_select(0, inverse))[None], None


@lru_cache(maxsize=2)
def _plan(bounds: Tensor) -> _WindowPlan:
    """The layers of a pass share two such tensors, which are looked up by identity, so each is read only once."""
    lengths = bounds.cpu().long().diff()
    if len(runs := _runs(lengths)) <= FEW_CALLS:
        return _WindowPlan(runs, None, None)
    order = lengths.repeat_interleave(lengths).argsort(stable=True)
    return _WindowPlan(_runs(lengths.sort().values), order.to(bounds.device), order.argsort().to(bounds.device))


def _runs(lengths: Tensor) -> list[tuple[int, int]]:
    return [(len(list(alike)), length) for length, alike in groupby(lengths.tolist())]


AttentionInterface.register(PACKED_ATTENTION, packed_attention)

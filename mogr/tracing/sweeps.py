"""Turns the names of spans into the knockouts and patches of one prompt, and into their controls."""

import random
from collections.abc import Sequence

import torch
from torch import Tensor

from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.models.prompt import Prompt
from mogr.models.residuals import ResidualStream
from mogr.tracing.blocks import attention_layers
from mogr.tracing.neutral import DISTRACTOR
from mogr.tracing.span_edits import ActivationPatch, Indices, Knockout


def span_tokens(item: Item, prompt: Prompt, span: str) -> Indices:
    """Return the places of a span's tokens in an item's prompt, or raise a `MogrError` if it has no such span."""
    if span not in prompt.span_indices:
        raise item.error(f"its prompt has no span {span!r}, only {', '.join(prompt.span_indices)}")
    return tuple(prompt.span_indices[span].tolist())


def follows(target: Indices, source: Indices) -> bool:
    """Return whether some of the target's tokens come after some of the source's, and the two have none in common."""
    return target[-1] > source[0] and set(source).isdisjoint(target)


def tokens_after_distractor(item: Item, prompt: Prompt) -> Indices:
    """Return the tokens that can read the caption of a vision item, or the image of a text item, without its own."""
    distractor = span_tokens(item, prompt, DISTRACTOR[item.label])
    return tuple(sorted(set(range(distractor[0], len(prompt))) - set(distractor)))


def window_size(stream: ResidualStream, asked: int | None) -> int:
    """Return the number of layers in a knockout's window, which by default is a third of the depth."""
    if asked is not None and asked < 1:
        raise MogrError(f"window must be at least 1, not {asked}")
    return min(asked, stream.depth) if asked else max(1, round(stream.depth / 3))


def layer_windows(stream: ResidualStream, size: int) -> list[Indices]:
    """Return, for each layer, the layers with attention among the `size` layers from that one on."""
    attending = attention_layers(stream)
    return [tuple(layer for layer in attending if first <= layer < first + size) for first in range(stream.depth)]


def sliding_knockouts(source: Indices, target: Indices, windows: Sequence[Indices]) -> list[Knockout]:
    """Return, for each window of layers, the knockout that hides the source's tokens from the target's."""
    return [Knockout(target, layers, source) for layers in windows]


def control_tokens(source: Indices, target: Indices, rng: random.Random) -> Indices:
    """Return as many other tokens as the source shows to the target, or all of them if the prompt has fewer.

    They are drawn at random from those before the target. If those are too few, the target's own first tokens are
    added. The prompt's first token is never taken: most heads rest their attention on it, and hiding it breaks a model.
    """
    wanted, taken = sum(token < target[-1] for token in source), set(source)
    before = [token for token in range(1, target[0]) if token not in taken]
    within = [token for token in range(max(1, target[0]), target[-1]) if token not in taken]
    return tuple(sorted([*rng.sample(before, len(before)), *within][:wanted]))


def layer_patches(stream: ResidualStream, tokens: Indices, component: str) -> list[ActivationPatch]:
    """Return, for each layer, the patch of one component at these tokens."""
    return [ActivationPatch(tokens, (layer,), component) for layer in range(stream.depth)]


def right_options(item: Item) -> list[bool]:
    """Return whether each of the item's options is right. Those that repeat the answer's text are."""
    return [item.is_right(option) for option in range(len(item.options))]


def margin(right: Sequence[bool], logits: Tensor) -> Tensor:
    """Return the right option's logit minus the best wrong option's, for logits with shape [..., options]."""
    is_right = torch.tensor(right, device=logits.device)
    return logits.masked_fill(~is_right, -torch.inf).amax(-1) - logits.masked_fill(is_right, -torch.inf).amax(-1)

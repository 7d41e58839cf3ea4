"""Runs many knockouts and patches of one prompt, and computes only what each of them can change.

An edit cannot reach the layers below it or the tokens before it. So each edit is one row of a batch that holds only the
tokens from its first one on, which attend to the unedited keys and values of the earlier tokens. The row joins the
batch at the edit's first layer, with the unedited residuals.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mogr.models.memory import in_batches
from mogr.tracing.blocks import IN_ORDER, activation, attention_kernel, attention_layers, head_count
from mogr.tracing.recording import TAKE_ANY_MASK, RecordedPass

Indices = tuple[int, ...]

CACHED_TOKEN_COST = 0.25
"""The memory that a row's copy of one earlier token's keys and values takes, as a share of a computed token's."""


class Knockout(NamedTuple):
    """In `layers`, the `tokens` cannot attend to those in `blocked`. A token can always attend to itself."""

    tokens: Indices
    layers: Indices
    blocked: Indices


class ActivationPatch(NamedTuple):
    """In `layers`, the `residual`, `attention` or `mlp` output at the `tokens` is taken from another pass."""

    tokens: Indices
    layers: Indices
    component: str


class HeadPatch(NamedTuple):
    """The output of some heads at the `tokens` is taken from another pass. Each head is a layer and a number."""

    tokens: Indices
    heads: tuple[tuple[int, int], ...]

    @property
    def layers(self) -> Indices:
        """The layer of each head."""
        return tuple(layer for layer, _ in self.heads)


SpanEdit = Knockout | ActivationPatch | HeadPatch


@torch.no_grad()
def run_edits(recorded: RecordedPass, edits: Sequence[SpanEdit], source: RecordedPass | None = None) -> Tensor:
    """Make each edit on its own, and return the options' logits, with shape [edits, options], on the CPU.

    Args:
        recorded: The unedited pass.
        edits: The edits. One without tokens or layers changes nothing.
        source: The pass that the patches take their activations from. Its prompt must have the same length.
    """
    backbone, length = recorded.stream.backbone, len(recorded.prompt)
    visible = _visible_tokens(recorded)
    distinct = [edit for edit in dict.fromkeys(edits) if edit.tokens and edit.layers]
    starts = _first_tokens_to_run(recorded, visible, {min(edit.tokens) for edit in distinct})
    distinct.sort(key=lambda edit: (starts[min(edit.tokens)], min(edit.layers)))

    logits = []
    with attention_kernel(backbone, *TAKE_ANY_MASK):
        for start, group in groupby(distinct, lambda edit: starts[min(edit.tokens)]):

            def run(part: list[SpanEdit], start: int = start) -> Tensor:
                return _EditedPass(recorded, part, start, visible).run(source)

            rows = max(1, int(backbone.batch_tokens / (length - start + CACHED_TOKEN_COST * start)))
            logits += [found for _, found in in_batches(run, list(group), rows if _takes_rows(recorded) else 1)]
    row_of = {edit: row for row, edit in enumerate(distinct)}
    return torch.cat([*logits, recorded.logits[None]]).cpu()[[row_of.get(edit, -1) for edit in edits]]


class _EditedPass:
    """One pass with a row for each edit, over the tokens from `start` on. The edits come in order of first layer."""

    def __init__(self, recorded: RecordedPass, edits: list[SpanEdit], start: int, visible: dict[int, Tensor]) -> None:
        self.recorded, self.start, self.visible = recorded, start, visible
        stream, length = recorded.stream, len(recorded.prompt)
        joins = np.minimum([min(edit.layers) for edit in edits], _latest_join(recorded))
        self.layers = range(int(joins[0]), stream.depth)
        self.rows: list[int] = np.searchsorted(joins, range(stream.depth), side="right").tolist()
        """How many rows have joined by each layer."""

        tokens, blocked = np.zeros((2, len(edits), length), dtype=bool)
        acts = {kind: np.zeros((stream.depth, len(edits), 1), dtype=bool) for kind in ("knockout", *IN_ORDER)}
        acts["heads"] = acts["heads"].repeat(head_count(stream), axis=2)
        for row, edit in enumerate(edits):
            tokens[row, edit.tokens] = True
            if isinstance(edit, Knockout):
                blocked[row, edit.blocked] = True
                acts["knockout"][edit.layers, row] = True
            elif isinstance(edit, ActivationPatch):
                acts[edit.component][edit.layers, row] = True
            else:
                acts["heads"][edit.layers, row, [number for _, number in edit.heads]] = True

        device = recorded.logits.device
        self.acts_in: dict[str, Any] = {kind: found.any(axis=(1, 2)) for kind, found in acts.items()}
        """For each kind of edit, whether any row makes it in each layer. It stays on the CPU, to be branched on."""
        edited = torch.from_numpy(tokens[:, start:, None]).to(device)
        self.where = {
            kind: torch.from_numpy(found[:, :, None]).to(device) & edited for kind, found in acts.items() if found.any()
        }
        """For each kind of edit, a mask with shape [layers, rows, tokens, 1 or heads]."""
        if "knockout" in self.where:
            others = torch.arange(start, length, device=device)[:, None] != torch.arange(length, device=device)
            self.blocked = torch.from_numpy(blocked[:, None]).to(device) & others

    def run(self, source: RecordedPass | None) -> Tensor:
        """Return the options' logits, with shape [edits, options]."""
        stream, final = self.recorded.stream, []
        first = self.recorded.block_inputs[self.layers[0]][:, self.start :]
        with stream.model.trace(first.repeat(self.rows[self.layers[0]], 1, 1), fn=self._run_blocks):
            for layer in self.layers:
                for component in IN_ORDER:
                    if self.acts_in[component][layer] and source:
                        self._patch(component, layer, source)
            final.append(stream.output(stream.depth - 1)[:, -1])
        return self.recorded.option_logits(final[0])

    def _patch(self, component: str, layer: int, source: RecordedPass) -> None:
        where = self.where[component][layer, : self.rows[layer], ..., None]
        own = activation(self.recorded.stream, component, layer).view(*where.shape[:3], -1)
        given = source.activations[component][layer][self.start :].view(own.shape[1:])
        torch.where(where, given, own, out=own)

    def _run_blocks(self, hidden: Tensor) -> None:
        """Stand in for the decoder's own loop, whose batch can neither start at a later layer nor grow."""
        recorded, start = self.recorded, self.start
        cache = _PrefixCache(recorded.cache, start) if start else None
        replaced: dict[str, Any] = {"cache": cache, "shared_kv_states": {}}
        masks: dict[int, Tensor] = {}
        for layer in self.layers:
            if layer > self.layers[0]:
                hidden = self._entering(layer, hidden)
            arguments = {
                name: replaced[name] if name in replaced else _from_token(value, start)
                for name, value in recorded.block_arguments[layer].items()
            }
            if layer in self.visible:
                arguments["attention_mask"] = self._mask(layer, hidden, masks)
            output = recorded.stream.backbone.decoder.layers[layer](hidden, **arguments)
            hidden = output[0] if isinstance(output, tuple) else output

    def _entering(self, layer: int, hidden: Tensor) -> Tensor:
        """Return a block's input, from the output of the block before it and the rows that join here."""
        given, before = self.recorded.block_inputs[layer], self.recorded.activations["residual"][layer - 1]
        if given.data_ptr() != before.data_ptr():  # Qwen3-VL adds image features between its first blocks.
            hidden = (hidden + (given.float() - before)[:, self.start :]).to(hidden.dtype)
        if joining := self.rows[layer] - len(hidden):
            return torch.cat([hidden, given[:, self.start :].expand(joining, -1, -1)])
        return hidden

    def _mask(self, layer: int, hidden: Tensor, made: dict[int, Tensor]) -> Tensor:
        visible, lowest = self.visible[layer], torch.finfo(hidden.dtype).min
        if id(visible) not in made:
            unseen = ~visible[None, None, self.start :]
            made[id(visible)] = hidden.new_zeros(unseen.shape).masked_fill(unseen, lowest)
        if not self.acts_in["knockout"][layer]:
            return made[id(visible)]
        knocked_out = self.where["knockout"][layer, : len(hidden)] & self.blocked[: len(hidden)]
        return torch.where(knocked_out[:, None], lowest, made[id(visible)])


@dataclass(frozen=True)
class _PrefixCache:
    """A key-value cache that gives every row the unedited tokens before `start`, and stores nothing."""

    unedited: Any
    start: int

    def update(self, keys: Tensor, values: Tensor, layer: int, *_: Any, **__: Any) -> tuple[Tensor, ...]:
        stored = self.unedited.layers[layer]
        return tuple(
            torch.cat([earlier[:, :, : self.start].expand(len(own), -1, -1, -1), own], dim=2)
            for earlier, own in ((stored.keys, keys), (stored.values, values))
        )


def _from_token(argument: Any, start: int) -> Any:
    """Cut a block's argument down to the tokens from `start` on. Ids end in that axis, and vectors have one more."""
    if start and isinstance(argument, tuple):
        return tuple(_from_token(part, start) for part in argument)
    if start and isinstance(argument, Tensor):
        return argument[..., start:, :] if argument.is_floating_point() else argument[..., start:]
    return argument


def _visible_tokens(recorded: RecordedPass) -> dict[int, Tensor]:
    """Return which tokens each token sees, [tokens, tokens], in each layer with attention, by the model's own masks."""
    length, by_mask, found = len(recorded.prompt), {}, {}
    for layer in attention_layers(recorded.stream):
        mask = recorded.block_arguments[layer].get("attention_mask")
        if id(mask) not in by_mask:
            if mask is None:
                by_mask[id(mask)] = torch.ones(length, length, dtype=torch.bool, device=recorded.logits.device).tril()
            else:
                by_mask[id(mask)] = (mask if mask.dtype == torch.bool else mask == 0)[0, 0, :, :length]
        found[layer] = by_mask[id(mask)]
    return found


def _first_tokens_to_run(recorded: RecordedPass, visible: dict[int, Tensor], edited: set[int]) -> dict[int, int]:
    """Return, for each edited token, the first token that it can change. Gemma's image tokens see the later ones."""
    if recorded.cache is None:
        return dict.fromkeys(edited, 0)
    seen = torch.stack(list({id(each): each for each in visible.values()}.values())).any(0)
    first_to_see = seen.byte().argmax(0).cpu().numpy()
    starts = {}
    for token in edited:
        start = token
        while (earlier := int(first_to_see[start:].min())) < start:
            start = earlier
        starts[token] = start
    return starts


def _latest_join(recorded: RecordedPass) -> int:
    """Gemma 4's last layers reuse the keys and values of earlier ones, so every row must have run those too."""
    modules = [getattr(block, "self_attn", None) for block in recorded.stream.backbone.decoder.layers]
    if any(getattr(module, "is_kv_shared_layer", False) for module in modules):
        return next(layer for layer, module in enumerate(modules) if getattr(module, "store_full_length_kv", False))
    return len(modules)


def _takes_rows(recorded: RecordedPass) -> bool:
    """A block with cross-attention cannot share one image's states among several rows."""
    return not any(hasattr(block, "cross_attn") for block in recorded.stream.backbone.decoder.layers)

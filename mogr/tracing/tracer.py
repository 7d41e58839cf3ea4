"""Reading and editing the last token's residual, for your own experiments."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mogr.data.item import Item
from mogr.evaluation.scoring import map_windows, windows
from mogr.models.backbone import Backbone, Query
from mogr.models.batching import Batch
from mogr.models.residuals import ResidualStream
from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.tracing.patching import CachedPrefixPatcher

MAX_EDITS_A_PASS = 128


class Edit(NamedTuple):
    layer: int
    function: Callable[[Tensor, list[int]], Tensor]
    """From some items' residuals, [n, d], and their places in the list, to their new residuals."""


class Tracer:
    """Results are float32 tensors on the CPU, in the items' order. Options that an item lacks have logit -inf."""

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self.stream = ResidualStream(backbone)
        self.depth = self.stream.depth
        self.model: Any = self.stream.model
        """The decoder, wrapped by nnsight."""

    def residuals(
        self,
        items: Sequence[Item],
        condition: str,
        layers: Sequence[int] | None = None,
        journal: Journal = NO_JOURNAL,
    ) -> Tensor:
        """[items, layers, d] at the last token, for all layers by default."""
        wanted = self.stream.checked(layers)

        def read(queries: list[Query]) -> Tensor:
            return torch.stack(self.stream.read_prompts(self.backbone.prompts(queries), wanted))

        queries = [(item, condition) for item in items]
        rows = map_windows(read, queries, f"Reading residuals, {condition}", journal)
        return torch.stack(rows).float() if rows else torch.empty(0, len(wanted), self.backbone.width)

    def lens(self, items: Sequence[Item], residuals: Tensor) -> Tensor:
        """The logit lens: [items, ..., d] to [items, ..., options]."""
        return _masked(items, self.stream.lens(residuals, _most_options(items)))

    def edit(
        self, items: Sequence[Item], condition: str, layer: int, function: Callable[..., Tensor], *extras: Tensor
    ) -> Tensor:
        """[items, options] logits once `function` has changed the last token's residual at `layer`.

        It is called on a few items at a time, with their residuals, [n, d], and their rows of each of `extras`.
        """
        edit = Edit(layer, lambda residuals, places: function(residuals, *(extra[places] for extra in extras)))
        return self.edit_many(items, condition, [edit])[:, 0]

    def patch(self, items: Sequence[Item], condition: str, donors: Tensor) -> Tensor:
        """[items, layers, options] logits, with `donors`, [items, layers, d], put in at one layer at a time."""

        def at(layer: int) -> Edit:
            return Edit(layer, lambda _, places: donors[places, layer])

        return self.edit_many(items, condition, [at(layer) for layer in range(self.depth)])

    def edit_many(
        self, items: Sequence[Item], condition: str, edits: Sequence[Edit], journal: Journal = NO_JOURNAL
    ) -> Tensor:
        """[items, edits, options] logits. Each edit is made alone, and costs one token rather than one prompt."""
        layers, count = self.stream.checked(edit.layer for edit in edits), _most_options(items)
        queries = [(item, condition) for item in items]
        place_of = {id(query): place for place, query in enumerate(queries)}

        def replay(window: list[Query], batch: Batch) -> Tensor:
            kept, places = (
                CachedPrefixPatcher(self.stream, batch),
                [place_of[id(window[index])] for index in batch.indices],
            )
            own = kept.residuals.float().cpu()
            new = [edit.function(own[:, at].clone(), places) for edit, at in zip(edits, layers, strict=True)]
            new = [residuals.cpu().expand_as(own[:, 0]) for residuals in new]
            parts = (slice(start, start + MAX_EDITS_A_PASS) for start in range(0, len(edits), MAX_EDITS_A_PASS))
            return torch.cat([kept.run(layers[part], torch.stack(new[part], dim=1), count) for part in parts], dim=1)

        def run(window: list[Query]) -> Tensor:
            prompts = self.backbone.prompts(window)
            return torch.stack(self.backbone.map_batches(partial(replay, window), prompts, share=False))

        rows = map_windows(run, queries, f"Editing, {condition}", journal)
        return _masked(items, torch.stack(rows)) if rows else torch.empty(0, len(edits), count)

    def batches(self, items: Sequence[Item], condition: str) -> Iterator[Batch]:
        """Inputs for `model.trace(**batch.inputs)`: a row for each of `batch.indices`, padded on the right."""
        queries = [(item, condition) for item in items]
        for window in windows(queries):
            for batch in self.backbone.batches(self.backbone.prompts([queries[at] for at in window]), share=False):
                yield Batch([window[at] for at in batch.indices], batch.inputs | {"use_cache": False}, batch.last)


def _most_options(items: Sequence[Item]) -> int:
    return max((len(item.options) for item in items), default=2)


def _masked(items: Sequence[Item], logits: Tensor) -> Tensor:
    counts = torch.tensor([len(item.options) for item in items]).view(-1, *[1] * (logits.ndim - 1))
    return logits.masked_fill(torch.arange(logits.shape[-1]) >= counts, -torch.inf)

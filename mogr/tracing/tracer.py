"""Reads and edits the last token's residual, for experiments of your own."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mogr.data.item import Item
from mogr.evaluation.scoring import map_windows, windows
from mogr.models.backbone import Backbone
from mogr.models.batching import Batch
from mogr.models.conditions import Query
from mogr.models.residuals import ResidualStream
from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.tracing.patching import CachedPrefixPatcher

MAX_EDITS_PER_PASS = 128


class Edit(NamedTuple):
    """A change to the last token's residual at one layer, for `Tracer.edit_many`."""

    layer: int
    function: Callable[[Tensor, list[int]], Tensor]
    """Takes some items' residuals, with shape [n, d], and their indices in the list. It returns the new residuals."""


class Tracer:
    """Reads and edits a model's residual stream at the last token of each prompt, where the answer is read.

    Layer n is the output of block n, counted from 0, and negative numbers count from the end. Results are float32
    tensors on the CPU, in the items' order. Where an item has fewer options than others, the missing logits are -inf.

    Args:
        backbone: The model, as `mogr.load_backbone` returns it.
    """

    def __init__(self, backbone: Backbone) -> None:
        self.backbone = backbone
        self.stream = ResidualStream(backbone)
        self.depth = self.stream.depth
        """The number of layers."""
        self.model: Any = self.stream.model
        """The language model's decoder, wrapped by nnsight."""

    def residuals(
        self,
        items: Sequence[Item],
        condition: str,
        layers: Sequence[int] | None = None,
        journal: Journal = NO_JOURNAL,
    ) -> Tensor:
        """Return the last token's residuals, with shape [items, layers, d].

        Args:
            items: The questions to run.
            condition: What the model sees of each, which is `v`, `t`, `vt` or `vo`.
            layers: The layers to read. By default all are read.
            journal: Where finished work is kept for a rerun. By default it is not kept.
        """
        wanted = self.stream.checked(layers)

        def read(queries: list[Query]) -> Tensor:
            return torch.stack(self.stream.read_prompts(self.backbone.prompts(queries), wanted))

        queries = [(item, condition) for item in items]
        rows = map_windows(read, queries, f"Reading residuals, {condition}", journal)
        return torch.stack(rows).float() if rows else torch.empty(0, len(wanted), self.backbone.width)

    def lens(self, items: Sequence[Item], residuals: Tensor) -> Tensor:
        """Apply the logit lens to residuals, and return option logits with shape [items, ..., options].

        Args:
            items: The questions that the residuals belong to.
            residuals: Their residuals, with shape [items, ..., d].
        """
        return _masked(items, self.stream.lens(residuals, _most_options(items)))

    def edit(
        self, items: Sequence[Item], condition: str, layer: int, function: Callable[..., Tensor], *extras: Tensor
    ) -> Tensor:
        """Change the last token's residual at one layer, and return the logits, with shape [items, options].

        Args:
            items: The questions to run.
            condition: What the model sees of each, which is `v`, `t`, `vt` or `vo`.
            layer: The layer to edit.
            function: Returns the new residuals. It is called on a few items at a time, with their residuals, which
                have shape [n, d], and then their rows of each of `extras`.
            *extras: Tensors with a row for each item.
        """
        edit = Edit(layer, lambda residuals, indices: function(residuals, *(extra[indices] for extra in extras)))
        return self.edit_many(items, condition, [edit])[:, 0]

    def patch(self, items: Sequence[Item], condition: str, donors: Tensor) -> Tensor:
        """Patch one layer at a time, and return the logits, with shape [items, layers, options].

        Args:
            items: The questions to run.
            condition: What the model sees of each, which is `v`, `t`, `vt` or `vo`.
            donors: The source activations to put in, with shape [items, layers, d], such as the items' residuals
                under another condition.
        """

        def at(layer: int) -> Edit:
            return Edit(layer, lambda _, indices: donors[indices, layer])

        return self.edit_many(items, condition, [at(layer) for layer in range(self.depth)])

    def edit_many(
        self, items: Sequence[Item], condition: str, edits: Sequence[Edit], journal: Journal = NO_JOURNAL
    ) -> Tensor:
        """Make each edit on its own, and return the logits, with shape [items, edits, options].

        The prompt is computed once, and each edit costs only one more token.

        Args:
            items: The questions to run.
            condition: What the model sees of each, which is `v`, `t`, `vt` or `vo`.
            edits: The edits to try.
            journal: Where finished work is kept for a rerun. By default it is not kept.
        """
        layers, count = self.stream.checked(edit.layer for edit in edits), _most_options(items)
        queries = [(item, condition) for item in items]
        index_of = {id(query): index for index, query in enumerate(queries)}

        def edit_batch(window: list[Query], batch: Batch) -> Tensor:
            patcher = CachedPrefixPatcher(self.stream, batch)
            indices = [index_of[id(window[index])] for index in batch.indices]
            own = patcher.residuals.float().cpu()
            new = [edit.function(own[:, at].clone(), indices) for edit, at in zip(edits, layers, strict=True)]
            new = [residuals.cpu().expand_as(own[:, 0]) for residuals in new]
            parts = (slice(start, start + MAX_EDITS_PER_PASS) for start in range(0, len(edits), MAX_EDITS_PER_PASS))
            return torch.cat([patcher.run(layers[part], torch.stack(new[part], dim=1), count) for part in parts], dim=1)

        def run(window: list[Query]) -> Tensor:
            prompts = self.backbone.prompts(window)
            return torch.stack(self.backbone.map_batches(partial(edit_batch, window), prompts, share=False))

        rows = map_windows(run, queries, f"Editing, {condition}", journal)
        return _masked(items, torch.stack(rows)) if rows else torch.empty(0, len(edits), count)

    def batches(self, items: Sequence[Item], condition: str) -> Iterator[Batch]:
        """Yield batches for nnsight code of your own, which starts with `tracer.model.trace(**batch.inputs)`.

        A batch has a row for each item in `batch.indices`, padded on the right. `batch.last` indexes the last tokens.

        Args:
            items: The questions to run.
            condition: What the model sees of each, which is `v`, `t`, `vt` or `vo`.
        """
        queries = [(item, condition) for item in items]
        for window in windows(queries):
            for batch in self.backbone.batches(self.backbone.prompts([queries[at] for at in window]), share=False):
                indices = [window[at] for at in batch.indices]
                yield batch._replace(indices=indices, inputs=batch.inputs | {"use_cache": False})


def _most_options(items: Sequence[Item]) -> int:
    return max((len(item.options) for item in items), default=2)


def _masked(items: Sequence[Item], logits: Tensor) -> Tensor:
    counts = torch.tensor([len(item.options) for item in items]).view(-1, *[1] * (logits.ndim - 1))
    return logits.masked_fill(torch.arange(logits.shape[-1]) >= counts, -torch.inf)

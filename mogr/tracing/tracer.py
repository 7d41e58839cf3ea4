"""Reads and edits a model's activations, for experiments of your own."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.evaluation.scoring import map_windows, windows
from mogr.models.backbone import Backbone
from mogr.models.batching import Batch
from mogr.models.conditions import Query
from mogr.models.load import load_backbone
from mogr.models.prompt import Prompt
from mogr.models.residuals import ResidualStream
from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.tracing.blocks import attention_layers, attention_weights, head_count, require_attention
from mogr.tracing.config import COMPONENTS, NEUTRAL_CAPTION
from mogr.tracing.neutral import neutral_pass
from mogr.tracing.patching import CachedPrefixPatcher
from mogr.tracing.recording import RecordedPass
from mogr.tracing.span_edits import HeadPatch, run_edits
from mogr.tracing.sweeps import (
    layer_patches,
    layer_windows,
    margin,
    right_options,
    sliding_knockouts,
    span_tokens,
    tokens_after_distractor,
    window_size,
)

MAX_EDITS_PER_PASS = 128


class Edit(NamedTuple):
    """A change to the last token's residual at one layer, for `Tracer.edit_many`."""

    layer: int
    function: Callable[[Tensor, list[int]], Tensor]
    """Takes some items' residuals, with shape [n, d], and their indices in the list. It returns the new residuals."""


class Tracer:
    """Reads and edits a model's activations, at the last token of each prompt or at any span of its tokens.

    Layer n is the output of block n, counted from 0, and negative numbers count from the end. Results are float32
    tensors on the CPU, in the items' order. Where an item has fewer options than others, the missing logits are -inf.
    A span is `caption`, `image`, `question`, `options`, `last`, `hint`, `request`, or one such as `option 1` or
    `image 2`.

    Args:
        backbone: The model, as `mogr.load_backbone` returns it, or a transformers model that you have loaded.
        **settings: Instead of a backbone, the settings of `mogr.load_backbone`, such as `model` and `processor`.
    """

    def __init__(self, backbone: Any = None, **settings: Any) -> None:
        if not isinstance(backbone, Backbone):
            backbone = load_backbone(**settings) if backbone is None else load_backbone(model=backbone, **settings)
        elif settings:
            raise MogrError(f"a backbone has its settings already: give {', '.join(settings)} to load_backbone")
        self.backbone: Backbone = backbone
        self.stream = ResidualStream(backbone)
        self.depth = self.stream.depth
        """The number of layers."""
        self.model: Any = self.stream.model
        """The language model's decoder, wrapped by nnsight."""
        self.attention_layers = attention_layers(self.stream)
        """The layers in which the tokens attend to each other. In most models that is all of them."""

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
        self.backbone.refresh()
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

    def prompt(self, item: Item, condition: str = "vt") -> Prompt:
        """Return an item's prompt, which has its token `ids` and the start and end of each of its `spans`."""
        return self.backbone.prompts([(item, condition)])[0]

    def token_residuals(
        self, item: Item, condition: str = "vt", span: str | None = None, layers: Sequence[int] | None = None
    ) -> Tensor:
        """Return the residuals of an item's tokens, with shape [tokens, layers, d].

        Args:
            item: The question to run.
            condition: What the model sees of it, which is `v`, `t`, `vt` or `vo`.
            span: The tokens to read. By default all are read.
            layers: The layers to read. By default all are read.
        """
        prompt = self.prompt(item, condition)
        (residuals,) = self.stream.read_prompts([prompt], self.stream.checked(layers), all_positions=True)
        return residuals[_index(item, prompt, span)].float()

    def vocabulary_lens(self, residuals: Tensor) -> Tensor:
        """Apply the logit lens to residuals of any tokens, [..., d], and return logits with shape [..., vocabulary].

        The logits are on the residuals' device and keep their gradients, also inside an nnsight trace of your own.
        """
        self.backbone.refresh()
        name = next(name for name, child in self.backbone.decoder.named_children() if child is self.stream.norm)
        # Called through nnsight, the norm is not mistaken for the one in a pass that is being traced.
        normed = getattr(self.model, name)(residuals.to(self.backbone.device, self.backbone.model.dtype))
        return self.backbone.head(normed).to(residuals.device, torch.float32)

    def attention(
        self, item: Item, condition: str = "vt", span: str | None = None, layers: Sequence[int] | None = None
    ) -> Tensor:
        """Return an item's attention weights, with shape [layers, heads, attending tokens, all tokens].

        Args:
            item: The question to run.
            condition: What the model sees of it, which is `v`, `t`, `vt` or `vo`.
            span: The tokens whose attention is wanted. By default it is that of all.
            layers: The layers to read, which by default are `attention_layers`. One without attention is refused.
        """
        prompt = self.prompt(item, condition)
        wanted = self.attention_layers if layers is None else self.stream.checked(layers)
        return attention_weights(self.stream, prompt, wanted, lambda weights: weights[:, _index(item, prompt, span)])

    def knockout(
        self,
        items: Sequence[Item],
        source: str,
        target: str,
        window: int | None = None,
        condition: str = "vt",
        layers: Sequence[int] | None = None,
    ) -> Tensor:
        """Stop one span from attending to another, and return the logits, with shape [items, layers, options].

        Args:
            items: The questions to run.
            source: The span that is hidden, such as `caption`.
            target: The later span that cannot attend to it, such as `options`.
            window: For each layer in the result, attention is blocked in this many layers from that one on. By
                default it is a third of the depth. Layers without attention are passed over.
            condition: What the model sees of each, which is `v`, `t`, `vt` or `vo`.
            layers: The layers at which a window starts. By default one starts at every layer.
        """
        sliding = layer_windows(self.stream, window_size(self.stream, window))
        windows = [sliding[first] for first in self.stream.checked(layers)]

        def run(item: Item, prompt: Prompt) -> Tensor:
            hidden, tokens = span_tokens(item, prompt, source), span_tokens(item, prompt, target)
            if tokens[-1] <= hidden[0]:
                raise item.error(f"its span {target} comes before {source}, so there is no attention to block")
            return run_edits(RecordedPass(self.stream, prompt), sliding_knockouts(hidden, tokens, windows))

        return self._by_option(items, condition, run, "Knocking out", len(windows))

    def patch_span(
        self, items: Sequence[Item], span: str, component: str = "residual", neutral_caption: str = NEUTRAL_CAPTION
    ) -> Tensor:
        """Patch a span at one layer at a time, and return the logits under `vt`, with shape [items, layers, options].

        The patches come from the neutral pass. In it, a vision item has a neutral caption with as many tokens as its
        own, and a text item has a grey picture.

        Args:
            items: The questions to run.
            span: The tokens to patch, such as `options`.
            component: The output to patch, which is `residual`, `attention` or `mlp`.
            neutral_caption: The neutral caption, which is repeated or cut to fit.
        """
        if component not in COMPONENTS:
            raise MogrError(f"component must be one of {', '.join(COMPONENTS)}, not {component!r}")

        def run(item: Item, prompt: Prompt) -> Tensor:
            edits = layer_patches(self.stream, span_tokens(item, prompt, span), component)
            source = neutral_pass(self.stream, item, prompt, neutral_caption, [component])
            return run_edits(RecordedPass(self.stream, prompt), edits, source)

        return self._by_option(items, "vt", run, "Patching", self.depth)

    def head_attribution(self, items: Sequence[Item], neutral_caption: str = NEUTRAL_CAPTION) -> Tensor:
        """Estimate how much ablating each head would raise the margin, and return it as [items, layers, heads].

        This is attribution patching, which takes one backward pass for all the heads. `ablate_heads` makes the edit
        that it estimates, and takes the same arguments. A layer without attention gets zeros.
        """

        def run(item: Item, prompt: Prompt) -> Tensor:
            recorded = RecordedPass(self.stream, prompt, metric=partial(margin, right_options(item)))
            source = neutral_pass(self.stream, item, prompt, neutral_caption, ["heads"])
            return recorded.head_attribution(source, tokens_after_distractor(item, prompt))

        rows = self._each(items, "vt", run, "Attributing")
        return torch.stack(rows) if rows else torch.empty(0, self.depth, head_count(self.stream))

    def ablate_heads(
        self, items: Sequence[Item], heads: Sequence[Sequence[int]], neutral_caption: str = NEUTRAL_CAPTION
    ) -> Tensor:
        """Ablate some heads together, and return the logits under `vt`, with shape [items, options].

        Their outputs are taken from the neutral pass, as in `patch_span`, at the tokens after a vision item's caption
        or a text item's image.

        Args:
            items: The questions to run.
            heads: Pairs of a layer and a head's number within it, both counted from 0.
            neutral_caption: The neutral caption, which is repeated or cut to fit.
        """
        layers, numbers = self.stream.checked(int(layer) for layer, _ in heads), [int(head) for _, head in heads]
        require_attention(self.stream, layers)
        if not all(0 <= number < head_count(self.stream) for number in numbers):
            raise MogrError(f"a layer has heads 0 to {head_count(self.stream) - 1}, and {numbers} were asked for")

        def run(item: Item, prompt: Prompt) -> Tensor:
            edit = HeadPatch(tokens_after_distractor(item, prompt), tuple(zip(layers, numbers, strict=True)))
            source = neutral_pass(self.stream, item, prompt, neutral_caption, ["heads"])
            return run_edits(RecordedPass(self.stream, prompt), [edit], source)

        return self._by_option(items, "vt", run, "Ablating heads", 1)[:, 0]

    def _each(
        self, items: Sequence[Item], condition: str, run: Callable[[Item, Prompt], Tensor], task: str
    ) -> list[Tensor]:
        def work(window: list[Query]) -> list[Tensor]:
            return [run(item, prompt) for (item, _), prompt in zip(window, self.backbone.prompts(window), strict=True)]

        return map_windows(work, [(item, condition) for item in items], task)

    def _by_option(
        self, items: Sequence[Item], condition: str, run: Callable[[Item, Prompt], Tensor], task: str, edits: int
    ) -> Tensor:
        found = torch.full((len(items), edits, _most_options(items)), -torch.inf)
        for row, logits in zip(found, self._each(items, condition, run, task), strict=True):
            row[:, : logits.shape[1]] = logits
        return found


def _index(item: Item, prompt: Prompt, span: str | None) -> list[int] | slice:
    return slice(None) if span is None else list(span_tokens(item, prompt, span))


def _most_options(items: Sequence[Item]) -> int:
    return max((len(item.options) for item in items), default=2)


def _masked(items: Sequence[Item], logits: Tensor) -> Tensor:
    counts = torch.tensor([len(item.options) for item in items]).view(-1, *[1] * (logits.ndim - 1))
    return logits.masked_fill(torch.arange(logits.shape[-1]) >= counts, -torch.inf)

"""Follows single items through the layers, with the logit lens and a patch at every layer."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from mogr.data.item import Item, Label
from mogr.data.splits import content_keys
from mogr.evaluation.distraction import is_distracted
from mogr.evaluation.scoring import map_windows
from mogr.models.batching import Batch
from mogr.models.conditions import Query, grounded_condition
from mogr.models.residuals import ResidualStream
from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.tracing.patching import CachedPrefixPatcher

ByLayer = list[list[float]]
"""Logits, indexed by layer and then by option."""


@dataclass(frozen=True)
class Trace:
    """One row of `traces.jsonl`, for an item that is answered correctly from its own modality alone.

    For a text item, read `t` wherever a field says `v`.
    """

    uid: str
    label: Label
    correct_index: int
    distracted: bool
    margin: float
    """The right option's logit minus the best wrong option's, under `v`."""
    commit_layer: int
    """From this layer on, the lens under `vt` agrees with the final answer."""
    commit_depth: float
    """The commit layer as a share of the model's depth."""
    v_logits: list[float]
    vt_logits: list[float]
    v_lens: ByLayer
    lens: ByLayer
    """The logit lens under `vt`. `v_lens` is the same under `v`."""
    patch: ByLayer
    """The final logits under `vt`, when that layer's last-token residual is taken from the item's own `v` pass."""
    control: ByLayer | None
    """The same with another item's residual. It is None if there was no other item."""
    control_uid: str | None
    answer_copies: Sequence[int] = ()
    """Other options that repeat the answer's text, and so are right too."""

    @property
    def right(self) -> list[int]:
        """The indices of the options that count as right."""
        return [self.correct_index, *self.answer_copies]

    def picks_right(self, logits: Sequence[float]) -> bool:
        """Return whether the option with the highest of these logits is right."""
        return int(np.argmax(logits)) in self.right


def trace_items(
    stream: ResidualStream, items: Sequence[Item], seed: int = 0, task: str = "Tracing", journal: Journal = NO_JOURNAL
) -> list[Trace]:
    """Return the trace of each item that the model answers correctly from its own modality alone.

    Args:
        stream: The model's residual stream.
        items: The items, each with an image and a caption.
        seed: Seeds the choice of each item's control.
        task: The label of the progress bar.
        journal: Where finished work is kept for a rerun.
    """
    queries = [(item, grounded_condition(item)) for item in items]
    rows = map_windows(partial(_trace_window, stream, seed, queries), queries, task, journal)
    return [Trace(**row) for row in rows if row]


def _trace_window(
    stream: ResidualStream, seed: int, everything: list[Query], window: list[Query]
) -> list[dict[str, Any] | None]:
    backbone, layers = stream.backbone, range(stream.depth)
    # Controls come from the same window, which bounds memory. An item alone in its window gets one more.
    spare = [query for query in everything[:2] if query is not window[0]][:1] if len(window) == 1 else []
    items = [item for item, _ in (*window, *spare)]
    count = max(len(item.options) for item in items)
    source_activations = torch.stack(stream.read_prompts(backbone.prompts([*window, *spare]), layers))
    alone = stream.lens(source_activations, count)
    solved = [
        at for at, (item, _) in enumerate(window) if item.is_right(int(alone[at, -1, : len(item.options)].argmax()))
    ]

    def trace_batch(batch: Batch) -> Iterator[Trace]:
        indices = [solved[index] for index in batch.indices]
        others = [_control_for(at, items, solved, seed) for at in indices]
        patcher = CachedPrefixPatcher(stream, batch)
        patched = patcher.run(
            [*layers, *layers], torch.cat([source_activations[indices], source_activations[others]], dim=1), count
        )
        both = stream.lens(patcher.residuals, count)
        for at, other, lens, edited in zip(indices, others, both, patched, strict=True):
            item = items[at]
            v_lens, lens, patch, control = (
                logits[:, : len(item.options)] for logits in (alone[at], lens, *edited.chunk(2))
            )
            if not (v_lens.isfinite().all() and lens.isfinite().all() and edited.isfinite().all()):
                raise item.error("the model's logits are not finite: try --dtype float32 or a smaller w")
            right = list(filter(item.is_right, range(len(item.options))))
            wrong = set(range(len(item.options))) - set(right)
            answers = lens.argmax(-1).tolist()
            commit = max((layer + 1 for layer in layers if answers[layer] != answers[-1]), default=0)
            yield Trace(
                uid=item.uid,
                label=item.label,
                correct_index=item.correct_index,
                distracted=is_distracted(item, int(v_lens[-1].argmax()), answers[-1]),
                margin=float(v_lens[-1].max() - max((v_lens[-1, at] for at in wrong), default=v_lens[-1].max())),
                commit_layer=commit,
                commit_depth=commit / max(1, stream.depth - 1),
                v_logits=v_lens[-1].tolist(),
                vt_logits=lens[-1].tolist(),
                v_lens=v_lens.tolist(),
                lens=lens.tolist(),
                patch=patch.tolist(),
                control=control.tolist() if other != at else None,
                control_uid=items[other].uid if other != at else None,
                answer_copies=[index for index in right if index != item.correct_index],
            )

    traces = backbone.map_batches(trace_batch, backbone.prompts([(items[at], "vt") for at in solved]), share=False)
    rows = dict(zip(solved, map(vars, traces), strict=True))
    return [rows.get(at) for at in range(len(window))]


def _control_for(index: int, items: Sequence[Item], solved: Sequence[int], seed: int) -> int:
    """Return a random other item's index. If possible it is on another image, has the same label, and is solved."""
    item, rng, right = items[index], random.Random(f"{seed}/{items[index].uid}"), set(solved)
    contents = content_keys(items)
    return max(
        range(len(items)),
        key=lambda at: (
            at != index,
            contents[at] != contents[index],
            items[at].label == item.label,
            at in right,
            rng.random(),
        ),
    )

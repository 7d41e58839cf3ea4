"""Summarises the rows of `mogr flow`. Whatever is chosen for being the best is chosen on half of the images."""

import random
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from mogr.data.item import Item
from mogr.stats import Paired, Rate
from mogr.tracing.flows import ARROW, Head, ItemAblations, ItemFlow
from mogr.tracing.neutral import DISTRACTOR
from mogr.tracing.sweeps import margin, right_options

Sweep = tuple[str, str]
"""`knockout` or `control` with a pair of spans, or a patch's component with its span."""


class ItemMargins(NamedTuple):
    """What the analysis keeps of a row. An answer is right if its margin is above 0."""

    item: Item
    distracted: bool
    unedited: float
    edited: dict[Sweep, np.ndarray]
    """The margin at each layer of each sweep."""
    neutral: float | None
    attribution: np.ndarray | None
    smaller_controls: tuple[str, ...]

    @classmethod
    def of(cls, item: Item, row: ItemFlow) -> "ItemMargins":
        """Return the margins of an item's row."""
        sweeps = {"knockout": row.knockout, "control": row.control} | row.patch
        return cls(
            item,
            row.distracted,
            float(_margins(item, row.vt_logits)),
            {(kind, name): _margins(item, logits) for kind, each in sweeps.items() for name, logits in each.items()},
            None if row.neutral_logits is None else float(_margins(item, row.neutral_logits)),
            None if row.head_attribution is None else np.array(row.head_attribution, np.float32),
            tuple(pair for pair, size in row.control_size.items() if size < 1),
        )

    def gain(self, sweep: Sweep) -> np.ndarray:
        """Return how much each layer's edit raises the margin."""
        return self.edited[sweep] - self.unedited


@dataclass(frozen=True)
class LayerEffects:
    """What one knockout or patch does at each layer, on all the items."""

    recovery: list[Rate]
    """The share of the distracted items that it puts right."""
    damage: list[Rate]
    """The share of the robust items that it makes wrong."""
    distracted_gain: list[float] | None
    """The mean gain in margin on the distracted items."""
    robust_gain: list[float] | None


@dataclass(frozen=True)
class ControlledEffect:
    """An edit beside its control, on the items that it was not chosen on."""

    recovery: Rate
    control_recovery: Rate
    p_value: float
    """The p-value of the exact McNemar test of the two recoveries."""
    damage: Rate
    control_damage: Rate


@dataclass(frozen=True)
class BestWindow:
    """The window of layers in which hiding the distracting span from one target is furthest ahead of its control."""

    source: str
    target: str
    first_layer: int
    last_layer: int
    held_out: ControlledEffect


@dataclass(frozen=True)
class RankedHead:
    """One of the heads that carry the most of the distraction."""

    layer: int
    head: int
    attribution: float
    """The estimated gain in margin from ablating it, as a mean over the distracted items that it was ranked on."""
    gain: float | None
    """The real gain in margin from ablating it alone, as a mean over the held-out distracted items."""


@dataclass(frozen=True)
class FlowAnalysis:
    """The summary of the rows of one label."""

    distraction: Rate
    best: list[BestWindow]
    """One for each target. The first is the one that did best on the half of the images that chose the windows."""
    knockout: dict[str, LayerEffects]
    control: dict[str, LayerEffects]
    smaller_controls: list[str]
    """The pairs for which some prompt has too few other tokens to give the control the knockout's size."""
    neutral_recovery: Rate
    """The share of the distracted items that are right in the neutral pass, from which the patches come."""
    patch: dict[str, dict[str, LayerEffects]]
    head_attribution: list[list[float]] | None
    """By layer and head, the mean over the distracted items that the heads are ranked on."""
    heads: list[RankedHead]
    head_ablation: dict[int, ControlledEffect]
    """By the number of heads, what ablating the highest-ranked ones does, beside as many random ones."""


class Halves(NamedTuple):
    """The items of one label, split so that no image is on both sides."""

    choosing: list[ItemMargins]
    held_out: list[ItemMargins]


def split_in_halves(rows: Sequence[ItemMargins], images: Mapping[str, Any], seed: int) -> Halves:
    """Deal the images out at random, those with a distracted item first, so that each half gets its share of those.

    Args:
        rows: The items of one label.
        images: For each uid, a key that the items on one image share.
        seed: Seeds the split.
    """
    distracting = {images[row.item.uid] for row in rows if row.distracted}
    keys = list(dict.fromkeys(images[row.item.uid] for row in rows))
    random.Random(seed).shuffle(keys)
    choosing = set(sorted(keys, key=lambda key: key not in distracting)[::2])
    return Halves(*([row for row in rows if (images[row.item.uid] in choosing) == side] for side in (True, False)))


def mean_attribution(rows: Iterable[ItemMargins]) -> np.ndarray | None:
    """Return the distracted items' mean attribution, [layers, heads], or None if there is none."""
    found = [row.attribution for row in rows if row.distracted and row.attribution is not None]
    return np.mean(found, axis=0) if found else None


def rank_heads(halves: Halves, layers: Sequence[int], count: int) -> list[Head]:
    """Return the `count` heads of these layers with the highest attribution, and never more than half of them."""
    if (attribution := mean_attribution(halves.choosing)) is None:
        return []
    heads = [(layer, head) for layer in layers for head in range(attribution.shape[1])]
    return sorted(heads, key=lambda head: -attribution[head])[: min(count, len(heads) // 2)]


def analyse_flows(
    halves: Halves, window: int, ranked: Sequence[Head], ablations: Iterable[ItemAblations]
) -> FlowAnalysis:
    """Return the summary of one label's items.

    Args:
        halves: The items.
        window: The number of layers in a knockout.
        ranked: What `rank_heads` returned.
        ablations: The rows of `heads.jsonl`. Those of other labels' items are passed over.
    """
    rows = [*halves.choosing, *halves.held_out]
    effects: dict[str, dict[str, LayerEffects]] = {}
    for kind, name in sweeps_of(rows):
        effects.setdefault(kind, {})[name] = _layer_effects(rows, (kind, name))
    attribution = mean_attribution(halves.choosing)
    gains, head_ablation = _ablation_effects(halves.held_out, ablations)
    return FlowAnalysis(
        distraction=Rate.of(row.distracted for row in rows),
        best=_best_windows(halves, window),
        knockout=effects.pop("knockout", {}),
        control=effects.pop("control", {}),
        smaller_controls=list(dict.fromkeys(pair for row in rows for pair in row.smaller_controls)),
        neutral_recovery=Rate.of(row.neutral > 0 for row in rows if row.distracted and row.neutral is not None),
        patch=effects,
        head_attribution=None if attribution is None else attribution.tolist(),
        heads=[
            RankedHead(*head, float(attribution[head]), gains[rank] if gains else None)
            for rank, head in enumerate(ranked)
            if attribution is not None
        ],
        head_ablation=head_ablation,
    )


def _margins(item: Item, logits: Any) -> np.ndarray:
    return margin(right_options(item), torch.tensor(logits)).numpy()


def sweeps_of(rows: Iterable[ItemMargins]) -> list[Sweep]:
    """Return the sweeps that any of the items has, in order."""
    return list(dict.fromkeys(sweep for row in rows for sweep in row.edited))


def mean_of(values: Sequence[np.ndarray]) -> Any:
    """Return the mean of arrays of one shape as nested lists, or None if there are none."""
    return np.mean(values, axis=0).tolist() if values else None


def _layer_effects(rows: Sequence[ItemMargins], sweep: Sweep) -> LayerEffects:
    having = [row for row in rows if sweep in row.edited]
    right, distracted = np.array([row.edited[sweep] > 0 for row in having]), np.array([r.distracted for r in having])
    return LayerEffects(
        [Rate.of(layer[distracted]) for layer in right.T],
        [Rate.of(~layer[~distracted]) for layer in right.T],
        mean_of([row.gain(sweep) for row in having if row.distracted]),
        mean_of([row.gain(sweep) for row in having if not row.distracted]),
    )


def _controlled(outcomes: Sequence[tuple[bool, float, float]]) -> ControlledEffect:
    """Each outcome is whether the item is distracted, its margin after the edit, and that after the control."""
    recovered = Paired.of((bool(control > 0), bool(own > 0)) for distracted, own, control in outcomes if distracted)
    damaged = Paired.of((bool(control <= 0), bool(own <= 0)) for distracted, own, control in outcomes if not distracted)
    return ControlledEffect(recovered.tuned, recovered.base, recovered.p_value, damaged.tuned, damaged.base)


def _best_windows(halves: Halves, window: int) -> list[BestWindow]:
    distracted, scored = [row for row in halves.choosing if row.distracted], []
    for kind, pair in sweeps_of(distracted):
        source, _, target = pair.partition(ARROW)
        if kind != "knockout" or source != DISTRACTOR[distracted[0].item.label]:
            continue
        own, control = (
            np.array([row.edited[name, pair] for row in distracted if (name, pair) in row.edited])
            for name in ("knockout", "control")
        )
        # The lead in items that are put right decides, and then the lead in margin.
        leads = list(zip((own > 0).sum(0) - (control > 0).sum(0), (own - control).mean(0), strict=True))
        first = leads.index(max(leads))
        outcomes = [
            (row.distracted, row.edited["knockout", pair][first], row.edited["control", pair][first])
            for row in halves.held_out
            if ("knockout", pair) in row.edited
        ]
        last = min(first + window, len(leads)) - 1
        scored.append((leads[first], BestWindow(source, target, first, last, _controlled(outcomes))))
    return [best for _, best in sorted(scored, key=lambda pair: pair[0], reverse=True)]


def _ablation_effects(
    held_out: Sequence[ItemMargins], ablations: Iterable[ItemAblations]
) -> tuple[list[float] | None, dict[int, ControlledEffect]]:
    """Return each top head's mean gain in margin on the distracted items, and the effect of each number of heads."""
    by_uid, gains = {row.item.uid: row for row in held_out}, []
    outcomes: dict[int, list[tuple[bool, float, float]]] = {}
    for ablated in ablations:
        if row := by_uid.get(ablated.uid):
            top, drawn, single = (_margins(row.item, each) for each in (ablated.top, ablated.random, ablated.single))
            for size, own, control in zip(ablated.sizes, top, drawn, strict=True):
                outcomes.setdefault(size, []).append((row.distracted, own, control))
            if row.distracted:
                gains.append(single - row.unedited)
    return mean_of(gains), {size: _controlled(each) for size, each in outcomes.items()}

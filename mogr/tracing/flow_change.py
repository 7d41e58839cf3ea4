"""Sets the rows of `mogr flow` with an adapter beside those of the base model."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from mogr.stats import Estimate, bootstrap
from mogr.tracing.flow_analysis import FlowAnalysis, Halves, ItemMargins, mean_of, sweeps_of
from mogr.tracing.flows import ARROW


@dataclass(frozen=True)
class GainChange:
    """The mean gain in margin from one edit, in the base model and with the adapter, on the same items."""

    base: float
    tuned: float
    difference: Estimate


@dataclass(frozen=True)
class FlowChange:
    """What an adapter changed, on the items that distract the base model and that both models solve.

    Each figure is a mean gain in margin with the adapter, minus that without it. So it is negative where less of the
    distraction passes than before.
    """

    items: int
    knockout: dict[str, list[float]]
    patch: dict[str, dict[str, list[float]]]
    head_attribution: list[list[float]] | None
    held_out: dict[str, GainChange]
    """For the base model's best `knockout` and its top `heads`, and for the `neutral` pass, on its held-out items."""


def flow_change(base: Halves, analysis: FlowAnalysis, tuned: Iterable[ItemMargins], seed: int) -> FlowChange | None:
    """Return what an adapter changed, or None if no item that distracts the base model is solved by both models.

    Args:
        base: The base model's items of one label.
        analysis: Their summary.
        tuned: The items with the adapter.
        seed: Seeds the bootstrap.
    """
    after = {row.item.uid: row for row in tuned}
    choosing, held_out = (
        [(row, after[row.item.uid]) for row in half if row.distracted and row.item.uid in after] for half in base
    )
    if not (pairs := [*choosing, *held_out]):
        return None
    changes: dict[str, dict[str, list[float]]] = {}
    for sweep in sweeps_of(old for old, _ in pairs):
        differences = [new.gain(sweep) - old.gain(sweep) for old, new in pairs if sweep in old.edited]
        changes.setdefault(sweep[0], {})[sweep[1]] = mean_of(differences)
    changes.pop("control", None)
    attributions = [
        new.attribution - old.attribution
        for old, new in pairs
        if old.attribution is not None and new.attribution is not None
    ]

    summary = {}
    for name, gain in _headline_gains(analysis).items():
        gains = np.array([(gain(old), gain(new)) for old, new in held_out if gain(old) is not None], float)
        if len(gains) > 1:
            difference = bootstrap(np.mean, [gains[:, 1] - gains[:, 0]], np.random.default_rng(seed))
            summary[name] = GainChange(float(gains[:, 0].mean()), float(gains[:, 1].mean()), difference)
    return FlowChange(len(pairs), changes.pop("knockout", {}), changes, mean_of(attributions), summary)


def _headline_gains(analysis: FlowAnalysis) -> dict[str, Callable[[ItemMargins], float | None]]:
    def of_knockout(row: ItemMargins) -> float | None:
        best = next(iter(analysis.best), None)
        if not best or (sweep := ("knockout", best.source + ARROW + best.target)) not in row.edited:
            return None
        return row.gain(sweep)[best.first_layer]

    def of_neutral(row: ItemMargins) -> float | None:
        return None if row.neutral is None else row.neutral - row.unedited

    def of_heads(row: ItemMargins) -> float | None:
        if row.attribution is None or not analysis.heads:
            return None
        return sum(row.attribution[each.layer, each.head] for each in analysis.heads)

    return {"knockout": of_knockout, "neutral": of_neutral, "heads": of_heads}

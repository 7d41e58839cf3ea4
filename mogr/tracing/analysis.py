"""What many traces say together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import mean, median

import numpy as np
from scipy import stats
from scipy.special import softmax

from mogr.stats import Estimate, Rate
from mogr.tracing.traces import ByLayer, Trace

MIN_ITEMS = 5
"""The fewest items in a group for a mean, a commit layer or an AUROC."""


@dataclass(frozen=True)
class Commit:
    layer: int
    depth: float

    def __str__(self) -> str:
        return f"layer {self.layer}, {self.depth:.0%} of the depth"


@dataclass(frozen=True)
class Analysis:
    """Of the traces of one label. What has too few items is None, or absent from `lens`."""

    distraction: Rate
    auroc: Estimate | None
    """How well a small margin predicts distraction."""
    commit: Commit | None
    """Where robust items' mean probability of the right option first passes the threshold."""
    distracted_commit: Commit | None
    """The same for distracted items' wrong answer."""
    median_item_commit: dict[str, float]
    lens: dict[str, list[Estimate]]
    """Mean probabilities, layer by layer."""
    recovery: list[Rate]
    """Layer by layer, the distracted items that the patch puts right."""
    control: list[Rate]
    damage: list[Rate]
    """The robust items that the patch puts wrong."""


@dataclass(frozen=True)
class Change:
    """The right option's probability under `vt`, layer by layer, on items that both models solve."""

    items: int
    base: list[Estimate]
    tuned: list[Estimate]
    difference: list[Estimate]


def analyse(traces: Sequence[Trace], depth: int, seed: int = 0) -> Analysis:
    groups = {"robust": [t for t in traces if not t.distracted], "distracted": [t for t in traces if t.distracted]}
    robust, distracted = groups.values()
    lens = {}
    for name, group in groups.items():
        if len(group) >= MIN_ITEMS:
            lens[f"{name}_v"] = mean_curve([probability(t.v_lens, t.right) for t in group])
            lens[f"{name}_vt"] = mean_curve([probability(t.lens, t.right) for t in group])
    if len(distracted) >= MIN_ITEMS:
        lens["distracted_wrong"] = mean_curve([probability(t.lens, [int(np.argmax(t.vt_logits))]) for t in distracted])

    def by_layer(group: list[Trace], logits: Callable[[Trace], ByLayer | None], *, right: bool) -> list[Rate]:
        answers = [np.isin(np.argmax(found, axis=-1), trace.right) for trace in group if (found := logits(trace))]
        return [Rate.of(row[layer] == right for row in answers) for layer in range(depth)]

    enough = min(len(robust), len(distracted)) >= MIN_ITEMS
    return Analysis(
        distraction=Rate.from_counts(len(distracted), len(traces)),
        auroc=auroc([t.margin for t in robust], [t.margin for t in distracted], seed) if enough else None,
        commit=_commit(lens.get("robust_vt", []), robust),
        distracted_commit=_commit(lens.get("distracted_wrong", []), distracted),
        median_item_commit={name: median(t.commit_layer for t in group) for name, group in groups.items() if group},
        lens=lens,
        recovery=by_layer(distracted, lambda trace: trace.patch, right=True),
        control=by_layer(distracted, lambda trace: trace.control, right=True),
        damage=by_layer(robust, lambda trace: trace.patch, right=False),
    )


def changes(base: Sequence[Trace], tuned: Sequence[Trace]) -> dict[str, Change]:
    """For the items that distract the base model, and for those that do not."""
    after = {trace.uid: trace for trace in tuned}
    found = {}
    for name, distracted in (("distracted", True), ("robust", False)):
        pairs = [(trace, after[trace.uid]) for trace in base if trace.distracted == distracted and trace.uid in after]
        if len(pairs) >= MIN_ITEMS:
            old, new = np.array([[probability(t.lens, t.right) for t in pair] for pair in pairs]).swapaxes(0, 1)
            found[name] = Change(len(pairs), mean_curve(old), mean_curve(new), mean_curve(new - old))
    return found


def probability(logits: ByLayer, options: list[int]) -> np.ndarray:
    """[layers]: these options' share of the softmax over the letters."""
    return softmax(logits, axis=-1)[:, options].sum(-1)


def mean_curve(values: Sequence[np.ndarray] | np.ndarray) -> list[Estimate]:
    """From [items, layers], each layer's mean with its Student interval."""
    means, reaches = np.mean(values, axis=0), stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return [
        Estimate(value, value - reach, value + reach)
        for value, reach in zip(means.tolist(), reaches.tolist(), strict=True)
    ]


def auroc(high: Sequence[float], low: Sequence[float], seed: int = 0) -> Estimate:
    """The chance that a value of `high` exceeds one of `low`, with a percentile bootstrap interval."""

    def area(first: np.ndarray, second: np.ndarray, axis: int = -1) -> np.ndarray:
        return stats.mannwhitneyu(first, second, axis=axis, method="asymptotic").statistic / (len(high) * len(low))

    resampled = stats.bootstrap((high, low), area, n_resamples=1000, batch=50, method="percentile", random_state=seed)
    return Estimate(float(area(np.array(high), np.array(low))), *map(float, resampled.confidence_interval))


def _commit(curve: Sequence[Estimate], traces: Sequence[Trace]) -> Commit | None:
    if not curve:
        return None
    # With under four options, a half is too near chance.
    threshold = mean(0.5 if (count := len(trace.vt_logits)) >= 4 else (1 + 1 / count) / 2 for trace in traces)
    layer = next((layer for layer, estimate in enumerate(curve) if estimate.value > threshold), None)
    return None if layer is None else Commit(layer, layer / max(1, len(curve) - 1))

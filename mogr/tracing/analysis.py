"""Summarises many traces: the mean logit lens, the commit layers, and what the patch recovers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import mean, median

import numpy as np
from scipy import stats
from scipy.special import softmax

from mogr.models.residuals import DEPTHS
from mogr.stats import Estimate, Paired, Rate, bootstrap
from mogr.tracing.traces import ByLayer, Trace

MIN_ITEMS = 5
"""A group needs this many items for a mean curve, a commit layer or an AUROC."""


@dataclass(frozen=True)
class Commit:
    """A commit layer, with its position as a share of the model's depth."""

    layer: int
    depth: float

    def __str__(self) -> str:
        return f"layer {self.layer}, {self.depth:.0%} of the depth"


@dataclass(frozen=True)
class PatchEffect:
    """What the patch does at one layer, beside its control on the same distracted items."""

    layer: int
    recovery: Rate
    control: Rate
    damage: Rate
    p_value: float
    """The p-value of the exact McNemar test of `recovery` against `control`."""


@dataclass(frozen=True)
class Analysis:
    """The summary of the traces of one label. Whatever has too few items is None, or is missing from `lens`."""

    distraction: Rate
    auroc: Estimate | None
    """How well a small margin predicts distraction."""
    commit: Commit | None
    """The first layer at which robust items' mean probability of the right option passes the threshold."""
    distracted_commit: Commit | None
    """The same for the wrong answer of the distracted items."""
    median_item_commit: dict[str, float]
    """For robust and for distracted items, the median of their own commit layers."""
    lens: dict[str, list[Estimate]]
    """The logit lens's mean probabilities, layer by layer, for each group of items and condition."""
    recovery: list[Rate]
    """Layer by layer, the distracted items that the patch puts right."""
    control: list[Rate]
    """The same for a patch from another item."""
    damage: list[Rate]
    """Layer by layer, the robust items that the patch puts wrong."""
    patch: PatchEffect | None
    """The patch at the layer that `reported_layer` gives. It is None if no item is distracted."""


@dataclass(frozen=True)
class Change:
    """How an adapter changes the right option's probability under `vt`, by layer, on items that both models solve."""

    items: int
    base: list[Estimate]
    tuned: list[Estimate]
    difference: list[Estimate]


def analyse(traces: Sequence[Trace], depth: int, seed: int = 0) -> Analysis:
    """Return the summary of some traces.

    Args:
        traces: The traces, which should all have the same label.
        depth: The number of layers in the model.
        seed: Seeds the bootstrap.
    """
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
        answers = [list(map(trace.picks_right, found)) for trace in group if (found := logits(trace))]
        return [Rate.of(row[layer] == right for row in answers) for layer in range(depth)]

    enough = min(len(robust), len(distracted)) >= MIN_ITEMS
    commit = _commit(lens.get("robust_vt", []), robust)
    recovery = by_layer(distracted, lambda trace: trace.patch, right=True)
    control = by_layer(distracted, lambda trace: trace.control, right=True)
    damage = by_layer(robust, lambda trace: trace.patch, right=False)
    patch = None
    if distracted:
        at = reported_layer(commit, depth)
        pairs = [(t.picks_right(t.control[at]), t.picks_right(t.patch[at])) for t in distracted if t.control]
        patch = PatchEffect(at, recovery[at], control[at], damage[at], Paired.of(pairs).p_value)
    return Analysis(
        distraction=Rate.from_counts(len(distracted), len(traces)),
        auroc=auroc([t.margin for t in robust], [t.margin for t in distracted], seed) if enough else None,
        commit=commit,
        distracted_commit=_commit(lens.get("distracted_wrong", []), distracted),
        median_item_commit={name: median(t.commit_layer for t in group) for name, group in groups.items() if group},
        lens=lens,
        recovery=recovery,
        control=control,
        damage=damage,
        patch=patch,
    )


def reported_layer(commit: Commit | None, depth: int) -> int:
    """Return the layer at which a report states the patch's recovery.

    The choice never looks at the distracted items, on which recovery is scored. It is also never the last layer, where
    the patch simply copies the right answer.

    Args:
        commit: The robust items' commit layer, which is used if they have one. Otherwise it is 90% of the depth.
        depth: The number of layers in the model.
    """
    layer = commit.layer if commit else round(DEPTHS[-1] * (depth - 1))
    return max(0, min(layer, depth - 2))


def changes(base: Sequence[Trace], tuned: Sequence[Trace]) -> dict[str, Change]:
    """Return what an adapter changed for the items that distract the base model, and for those that do not.

    Args:
        base: The base model's traces.
        tuned: The traces of the model with the adapter.
    """
    after = {trace.uid: trace for trace in tuned}
    found = {}
    for name, distracted in (("distracted", True), ("robust", False)):
        pairs = [(trace, after[trace.uid]) for trace in base if trace.distracted == distracted and trace.uid in after]
        if len(pairs) >= MIN_ITEMS:
            old, new = np.array([[probability(t.lens, t.right) for t in pair] for pair in pairs]).swapaxes(0, 1)
            found[name] = Change(len(pairs), mean_curve(old), mean_curve(new), mean_curve(new - old))
    return found


def probability(logits: ByLayer, options: list[int]) -> np.ndarray:
    """Return the total probability of some options at each layer, by a softmax over all the options' logits."""
    return softmax(logits, axis=-1)[:, options].sum(-1)


def mean_curve(values: Sequence[np.ndarray] | np.ndarray) -> list[Estimate]:
    """Return each layer's mean with its Student's t interval, for values of shape [items, layers]."""
    means, reaches = np.mean(values, axis=0), stats.sem(values) * stats.t.ppf(0.975, len(values) - 1)
    return [
        Estimate(value, value - reach, value + reach)
        for value, reach in zip(means.tolist(), reaches.tolist(), strict=True)
    ]


def auroc(high: Sequence[float], low: Sequence[float], seed: int = 0) -> Estimate:
    """Return the chance that a value of `high` exceeds one of `low`, with a percentile bootstrap interval.

    Args:
        high: The scores of the group that should score higher.
        low: The scores of the other group.
        seed: Seeds the bootstrap.
    """

    def area(first: np.ndarray, second: np.ndarray, axis: int = -1) -> np.ndarray:
        return stats.mannwhitneyu(first, second, axis=axis, method="asymptotic").statistic / (len(high) * len(low))

    return bootstrap(area, (high, low), np.random.RandomState(seed), resamples=1000)


def _commit(curve: Sequence[Estimate], traces: Sequence[Trace]) -> Commit | None:
    if not curve:
        return None
    # With under four options, a half is too near chance.
    counts = [len(trace.vt_logits) for trace in traces]
    threshold = mean(0.5 if count >= 4 else (1 + 1 / count) / 2 for count in counts)
    layer = next((layer for layer, estimate in enumerate(curve) if estimate.value > threshold), None)
    return None if layer is None else Commit(layer, layer / max(1, len(curve) - 1))

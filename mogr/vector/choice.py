"""Sweeps the strength w on selection data, and chooses one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Literal, NamedTuple

from mogr.data.item import Item
from mogr.data.pool import grouped
from mogr.evaluation.distraction import Answers, Comparison, compare, measure
from mogr.evaluation.replies import Answer
from mogr.evaluation.scoring import distraction_queries
from mogr.models.adapter import Adapter
from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.stats import Paired, Rate
from mogr.vector.budget import Accuracies, Budget
from mogr.vector.capability import Benchmark, grounded_queries
from mogr.vector.config import AIMS, ChoiceSettings
from mogr.vector.results import paired_accuracy, predict_at

PAPER_W = 0.5


class SelectionPredictions(NamedTuple):
    """One model's predictions on the selection split, and on each benchmark's selection slice."""

    split: Sequence[Answer]
    benchmarks: Mapping[str, Sequence[Answer]]


@dataclass(frozen=True)
class SweepPoint:
    """What one strength does on the selection data. Its distraction is over the items that it solves itself."""

    w: float
    v_distraction: Rate
    t_distraction: Rate
    distraction: dict[str, Rate]
    """Of vision and text items together, for each selection pool."""
    accuracy: Rate
    """From the grounded modality alone."""
    capability: dict[str, Rate]
    v_grounding: Rate
    paired: Comparison
    """Distraction over the items that the base model solves."""
    paired_accuracy: Accuracies

    @classmethod
    def of(
        cls, w: float, items: Sequence[Item], base: SelectionPredictions, tuned: SelectionPredictions
    ) -> "SweepPoint":
        """The point that `tuned` makes, beside the base model's predictions on the same questions."""
        before, after, rates = Answers(base.split), Answers(tuned.split), measure(items, tuned.split)
        distraction = {
            name: Rate.from_counts(len(after.flipped(pool)), len(after.solved(pool)))
            for name, pool in grouped(items, lambda item: item.extra.get("pool", "all")).items()
        }
        paired, scored = compare(items, before, after), after.grounded(items)
        accuracies = Accuracies(
            grounded=Paired.of((before.solves(item), after.solves(item)) for item in scored),
            vision=Paired.of((before.solves(item), after.solves(item)) for item in scored if item.label == "vision"),
            vt=paired.accuracy.get("vt", Paired.of([])),
            capability={name: paired_accuracy(rows, tuned.benchmarks[name]) for name, rows in base.benchmarks.items()},
        )
        return cls(
            w=w,
            v_distraction=rates.v_distraction,
            t_distraction=rates.t_distraction,
            distraction=distraction,
            accuracy=accuracies.grounded.tuned,
            capability={name: each.tuned for name, each in accuracies.capability.items()},
            v_grounding=rates.v_grounding,
            paired=paired,
            paired_accuracy=accuracies,
        )

    @property
    def flips(self) -> int:
        """How many items it solves from their grounded modality and gets wrong under `vt`."""
        return sum(rate.count for rate in self.distraction.values())

    def drop_from(self, base: "SweepPoint") -> float:
        """The mean relative drop in distraction, over the pools in which the base model has any."""
        drops = [
            1 - (1.0 if (now := self.distraction[pool].rate) is None else now) / before.rate
            for pool, before in base.distraction.items()
            if before.rate
        ]
        return mean(drops) if drops else 0.0


class StrengthChoice(NamedTuple):
    """A strength, how it was settled, and the sentences that tell the user why."""

    w: float
    outcome: Literal["chosen", "no gain", "too few flips"]
    reason: str


def sweep(
    adapter: Adapter,
    items: Sequence[Item],
    grid: Sequence[float],
    benchmarks: Sequence[Benchmark] = (),
    journal: Journal = NO_JOURNAL,
) -> list[SweepPoint]:
    """A point for each strength in `grid`, which must hold 0."""

    def predictions(w: float) -> SelectionPredictions:
        split = predict_at(adapter, w, distraction_queries(items), "Selection", journal)
        slices = {
            each.name: predict_at(adapter, w, grounded_queries(each.selection), each.name, journal)
            for each in benchmarks
        }
        return SelectionPredictions(split, slices)

    base = predictions(0.0)
    return [SweepPoint.of(w, items, base, predictions(w) if w else base) for w in grid]


def budget_for(settings: ChoiceSettings, recipe: str | None) -> Budget:
    """Only recipe `paper` compares the measured cost with the budget as it stands."""
    return Budget(settings.max_cost, allows_noise=recipe != "paper")


def best_within_budget(points: Sequence[SweepPoint], base: SweepPoint, budget: Budget) -> SweepPoint:
    """The largest drop in distraction within the budget, and of equals the weakest. Those over it come last."""
    return max(
        points, key=lambda point: (not budget.objection(point.paired_accuracy), point.drop_from(base), -abs(point.w))
    )


def choose(points: Sequence[SweepPoint], settings: ChoiceSettings, recipe: str | None = None) -> StrengthChoice:
    """One of the strengths in `points` that the sweep does not show to be harmful. That may be 0."""
    base, budget = next(point for point in points if point.w == 0), budget_for(settings, recipe)
    objections = {point.w: budget.objection(point.paired_accuracy) for point in points}
    allowed = [point for point in points if not objections[point.w]]
    if base.flips < settings.min_flips:
        choice = _without_enough_flips(allowed, base, budget, AIMS.get(recipe), settings.min_flips)
    else:
        choice = _by_distraction(allowed, base, budget, AIMS.get(recipe))
    if refused := [f"w = {w:g} {objection}" for w, objection in objections.items() if objection]:
        return choice._replace(reason=f"{choice.reason} Over the budget: {'; '.join(refused)}.")
    return choice


def _by_distraction(
    allowed: Sequence[SweepPoint], base: SweepPoint, budget: Budget, target: float | None
) -> StrengthChoice:
    """The w that a recipe trains for wins, unless the selection split shows that another is better."""
    if not (helpful := [point for point in allowed if point.drop_from(base) > 0]):
        return StrengthChoice(
            0.0, "no gain", f"No w lowers distraction within {budget}, so w is 0, which changes nothing."
        )
    chosen = best = best_within_budget(helpful, base, budget)
    if target is not None:
        rate, error = _pooled_distraction(best)
        as_good = [point for point in helpful if _pooled_distraction(point)[0] <= rate + error]
        chosen = min([best, *as_good], key=lambda point: abs(point.w - target))
    size = "the largest drop" if chosen is best else "a drop within noise of the largest"
    reason = f"w = {chosen.w:g} gives {size} in distraction on selection data within {budget}. {_measured_cost(chosen)}"
    return StrengthChoice(chosen.w, "chosen", reason)


def _without_enough_flips(
    allowed: Sequence[SweepPoint], base: SweepPoint, budget: Budget, target: float | None, needed: int
) -> StrengthChoice:
    """The sweep cannot rank the strengths, but it can still rule some out."""
    usual, whose = (PAPER_W, "paper's") if target is None else (target, "recipe's")
    opening = (
        f"The base model flips on {base.flips} of the selection items, too few to choose w from ({needed} are needed)."
    )
    if not (harmless := [point for point in allowed if point.w > 0 and point.flips <= base.flips]):
        reason = f"Every w above 0 that was tried adds flips or exceeds {budget}, so w is 0, which changes nothing."
        return StrengthChoice(0.0, "too few flips", f"{opening} {reason}")
    chosen = min(harmless, key=lambda point: (abs(point.w - usual), point.w))
    reason = (
        f"Of the strengths that add no flips and stay within {budget}, w = {chosen.w:g} is the nearest to the "
        f"{whose} {usual:g}. {_measured_cost(chosen)}"
    )
    return StrengthChoice(chosen.w, "too few flips", f"{opening} {reason}")


def _pooled_distraction(point: SweepPoint) -> tuple[float, float]:
    """The rate over all pools, and its standard error."""
    solved = max(1, sum(rate.total for rate in point.distraction.values()))
    return point.flips / solved, math.sqrt(max(1, point.flips)) / solved


def _measured_cost(point: SweepPoint) -> str:
    name, cost = max(point.paired_accuracy.costs().items(), key=lambda named: named[1].points)
    return f"On selection data it changes {name} by {0 - cost.points:+.1f} points (standard error {cost.error:.1f})."

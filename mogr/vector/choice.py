"""Sweeps the strength w on selection data, and chooses one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Literal, NamedTuple

from mogr.data.item import Item
from mogr.data.pool import grouped
from mogr.journal import NO_JOURNAL, Journal
from mogr.measure.distraction import Answers, measure
from mogr.measure.scoring import Prediction, distraction_queries, predict
from mogr.measure.statistics import Rate
from mogr.models.adapter import Adapter
from mogr.models.conditions import grounded_condition
from mogr.vector.capability import Benchmark
from mogr.vector.settings import ChoiceSettings

PAPER_W = 0.5


@dataclass(frozen=True)
class SweepPoint:
    w: float
    v_distraction: Rate
    t_distraction: Rate
    distraction: dict[str, Rate]
    """Of vision and text items together, for each selection pool."""
    accuracy: Rate
    """From the grounded modality alone."""
    capability: dict[str, Rate]
    v_grounding: Rate

    @classmethod
    def of(
        cls, w: float, items: Sequence[Item], predictions: Sequence[Prediction], capability: dict[str, Rate]
    ) -> "SweepPoint":
        answers, rates = Answers(predictions), measure(items, predictions)
        distraction = {
            name: Rate.from_counts(len(answers.flipped(pool)), len(answers.solved(pool)))
            for name, pool in grouped(items, lambda item: item.extra.get("pool", "all")).items()
        }
        accuracy = Rate.of(map(answers.solves, answers.grounded(items)))
        return cls(w, rates.v_distraction, rates.t_distraction, distraction, accuracy, capability, rates.v_grounding)

    def drop_from(self, base: "SweepPoint") -> float:
        """The mean relative drop in distraction, over the pools in which the base model has any."""
        drops = [
            1 - (1.0 if (now := self.distraction[pool].rate) is None else now) / before.rate
            for pool, before in base.distraction.items()
            if before.rate
        ]
        return mean(drops) if drops else 0.0

    def cost_from(self, base: "SweepPoint") -> float:
        """The points lost in mean benchmark accuracy or, without benchmarks, in the selection split's.

        There, gains on text items, which mogr may have supplied itself, do not pay for losses on vision items.
        """

        def accuracies(point: SweepPoint) -> list[float]:
            if point.capability:
                return [mean(rate.rate or 0 for rate in point.capability.values())]
            return [point.accuracy.rate or 0, point.v_grounding.rate or 0]

        return max(round(100 * (was - now), 9) for was, now in zip(accuracies(base), accuracies(self), strict=True))


class Choice(NamedTuple):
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
    points = []
    for w in grid:
        with adapter.at(w):
            stage = journal / f"w={w}"
            predictions = predict(adapter.backbone, distraction_queries(items), f"Selection, w = {w:g}", stage / "pool")
            capability = {}
            for number, benchmark in enumerate(benchmarks):
                queries = [(item, grounded_condition(item)) for item in benchmark.selection]
                rows = predict(adapter.backbone, queries, f"{benchmark.name}, w = {w:g}", stage / f"benchmark{number}")
                capability[benchmark.name] = Rate.of(row.correct for row in rows)
        points.append(SweepPoint.of(w, items, predictions, capability))
    return points


def best_within_budget(points: Sequence[SweepPoint], base: SweepPoint, max_cost: float) -> SweepPoint:
    """The largest drop in distraction within the accuracy budget; of equals, the weakest."""
    return max(points, key=lambda point: (point.cost_from(base) <= max_cost, point.drop_from(base), -abs(point.w)))


def as_good(points: Sequence[SweepPoint], base: SweepPoint, best: SweepPoint, max_cost: float) -> list[SweepPoint]:
    """Those within the budget that help, and whose distraction is within a standard error of the best's."""

    def pooled(point: SweepPoint) -> tuple[float, float]:
        rates = point.distraction.values()
        flips, solved = sum(rate.count for rate in rates), max(1, sum(rate.total for rate in rates))
        return flips / solved, math.sqrt(max(1, flips)) / solved

    helpful = (point for point in points if point.cost_from(base) <= max_cost and point.drop_from(base) > 0)
    return [point for point in helpful if pooled(point)[0] <= sum(pooled(best))]


def choose(points: Sequence[SweepPoint], settings: ChoiceSettings, aim: float | None = None) -> Choice:
    """A recipe's `aim` wins unless the selection split shows that another w is better."""
    base = next(point for point in points if point.w == 0)
    if (flips := sum(rate.count for rate in base.distraction.values())) < settings.min_flips:
        affordable = any(point.w == aim and point.cost_from(base) <= settings.max_cost for point in points)
        usual, whose = (aim, "recipe's") if aim and affordable else (PAPER_W, "paper's")
        reason = (
            f"The base model flips on {flips} of the selection items, too few to choose w from "
            f"({settings.min_flips} are needed), so w is the {whose} {usual:g}."
        )
        for point in points:
            if point.w == usual and point.cost_from(base) > settings.max_cost:
                reason += f" It costs {point.cost_from(base):.1f} points of accuracy there, which is over the budget."
        return Choice(usual, "too few flips", reason)
    best = best_within_budget(points, base, settings.max_cost)
    budget = f"at a cost of at most {settings.max_cost:g} points of {'benchmark ' if base.capability else ''}accuracy"
    if best is base:
        return Choice(0.0, "no gain", f"No w lowers distraction {budget}, so w is 0 and the export changes nothing.")
    chosen = best
    if aim is not None:
        chosen = min([best, *as_good(points, base, best, settings.max_cost)], key=lambda point: abs(point.w - aim))
    size = "the largest drop" if chosen is best else "a drop within noise of the largest"
    reason = f"w = {chosen.w:g} gives {size} in distraction on selection data ({chosen.drop_from(base):.0%}) {budget}."
    return Choice(chosen.w, "chosen", reason)

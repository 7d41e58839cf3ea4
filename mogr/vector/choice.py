"""Tries several strengths w on the selection data, and chooses one."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import Literal, NamedTuple

from mogr.data.item import Item
from mogr.data.pool import grouped
from mogr.evaluation.distraction import Answers, Comparison, compare, measure
from mogr.evaluation.outcomes import Answer
from mogr.evaluation.scoring import distraction_queries
from mogr.models.adapter import Adapter
from mogr.models.conditions import Query
from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.stats import Paired, Rate
from mogr.vector.budget import Accuracies, Budget
from mogr.vector.capability import Benchmark, grounded_queries
from mogr.vector.config import ChoiceSettings
from mogr.vector.recipes import find_recipe
from mogr.vector.results import paired_accuracy, predict_at

PAPER_W = 0.5
"""The strength that the paper usually chooses."""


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
    """The distraction of vision and text items together, for each pool in the selection split."""
    accuracy: Rate
    """The accuracy from each item's own modality alone."""
    capability: dict[str, Rate]
    v_grounding: Rate
    paired: Comparison
    """The distraction over the items that the base model solves."""
    paired_accuracy: Accuracies
    other_layouts: Rate | None = None
    """The distraction in the transfer checks' layouts, over what the base model solves there. None if not tried."""
    objection: str | None = None
    """The harm for which the transfer checks refuse this strength, if they tried it and found any."""

    @classmethod
    def of(
        cls, w: float, items: Sequence[Item], base: SelectionPredictions, tuned: SelectionPredictions
    ) -> "SweepPoint":
        """Return what one strength does, beside the base model on the same questions.

        Args:
            w: The strength.
            items: The selection split.
            base: The base model's predictions.
            tuned: The predictions at this strength.
        """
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
    def own_layout(self) -> Rate:
        """The distraction over all the pools, in the run's own layout."""
        rates = self.distraction.values()
        return Rate.from_counts(sum(rate.count for rate in rates), sum(rate.total for rate in rates))

    @property
    def flips(self) -> int:
        """The number of times that the model is distracted at this strength, in its own layout and in others."""
        return self.own_layout.count + (self.other_layouts.count if self.other_layouts else 0)

    @property
    def solved(self) -> int:
        """The number of times that it could have been, having answered correctly from one modality."""
        return self.own_layout.total + (self.other_layouts.total if self.other_layouts else 0)

    def drop_from(self, base: "SweepPoint") -> float:
        """Return the mean relative drop in distraction, over the pools in which the base model has any.

        If other layouts were tried, their drop counts too, by their share of the base model's distracted items.
        """
        drops = []
        for pool, before in base.distraction.items():
            after = self.distraction[pool].rate
            if before.rate:  # A strength that solves nothing in a pool counts as distracted on all of it.
                drops.append(1 - (1.0 if after is None else after) / before.rate)
        own = mean(drops) if drops else 0.0
        if not (base.other_layouts and self.other_layouts):
            return own
        elsewhere = base.other_layouts.count - self.other_layouts.count
        return (own * base.own_layout.count + elsewhere) / max(1, base.flips)


class StrengthChoice(NamedTuple):
    """A strength, how it was settled, and the sentences that tell the user why."""

    w: float
    outcome: Literal["chosen", "no gain", "too few flips"]
    reason: str
    rivals: tuple[float, ...] = ()
    """The other strengths whose distraction the choice rests on."""


def sweep_with(
    answer: Callable[[Sequence[Query], str], Sequence[Sequence[Answer]]],
    strengths: Sequence[float],
    items: Sequence[Item],
    benchmarks: Sequence[Benchmark],
) -> tuple[SweepPoint, list[SweepPoint]]:
    """Score each setting of any method on the selection data. Return the base model's point, and one for each setting.

    Args:
        answer: Takes queries and a name for them. It returns the base model's answers, followed by each setting's.
        strengths: The w that stands for each setting.
        items: The selection split.
        benchmarks: The capability benchmarks, whose selection rows are scored too.
    """
    split = answer(distraction_queries(items), "selection")
    slices = {each.name: answer(grounded_queries(each.selection), f"{each.name} selection") for each in benchmarks}
    predictions = [
        SelectionPredictions(answers, {name: rows[at] for name, rows in slices.items()})
        for at, answers in enumerate(split)
    ]
    base, *points = (
        SweepPoint.of(w, items, predictions[0], tuned) for w, tuned in zip([0.0, *strengths], predictions, strict=True)
    )
    return base, points


def sweep(
    adapter: Adapter,
    items: Sequence[Item],
    grid: Sequence[float],
    benchmarks: Sequence[Benchmark] = (),
    journal: Journal = NO_JOURNAL,
) -> list[SweepPoint]:
    """Score a vector on the selection data, and return a point for each strength.

    Args:
        adapter: The vector, already in its backbone.
        items: The selection split.
        grid: The strengths to try. `choose` needs 0 among them.
        benchmarks: The capability benchmarks, whose selection rows are scored too.
        journal: Where the predictions are kept for a rerun. It must belong to this adapter alone.
    """

    def answer(queries: Sequence[Query], name: str) -> list[Sequence[Answer]]:
        base = predict_at(adapter, 0.0, queries, f"Scoring {name}", journal)
        return [base, *(predict_at(adapter, w, queries, f"Scoring {name}", journal) if w else base for w in grid)]

    _, points = sweep_with(answer, grid, items, benchmarks)
    return points


def budget_for(settings: ChoiceSettings, recipe: str | None) -> Budget:
    """Return the accuracy budget that these settings give a vector of this recipe."""
    return Budget(settings.max_cost, find_recipe(recipe).allows_noise)


def best_within_budget(points: Sequence[SweepPoint], base: SweepPoint, budget: Budget) -> SweepPoint:
    """Return the point that lowers distraction most from `base` within the budget, and of equals the weakest.

    A point over the budget is returned only if all of them are.
    """
    return max(
        points, key=lambda point: (not budget.objection(point.paired_accuracy), point.drop_from(base), -abs(point.w))
    )


def choose(points: Sequence[SweepPoint], settings: ChoiceSettings, recipe: str | None = None) -> StrengthChoice:
    """Choose one of the strengths that the sweep does not show to be harmful. That may be 0.

    Args:
        points: The sweep, with a point at w = 0.
        settings: They give the accuracy budget, and how many distracted items are needed to rank the strengths.
        recipe: The name of the vector's recipe, which gives its target w and whether the budget allows for noise.
    """
    base, budget = next(point for point in points if point.w == 0), budget_for(settings, recipe)
    objections = {point.w: budget.objection(point.paired_accuracy) for point in points}
    allowed, target = [point for point in points if not objections[point.w]], find_recipe(recipe).target_w
    if base.flips < settings.min_flips:
        choice = _without_enough_flips(allowed, base, target, settings.min_flips)
    else:
        choice = _by_distraction(allowed, base, budget, target)
    reason = choice.reason
    if base.other_layouts and base.other_layouts.total:
        reason += f" The counts of items include {base.other_layouts.total} that were asked again in other layouts."
    reason += f" {budget}"
    if refused := [f"w = {w:g} {objection}" for w, objection in objections.items() if objection]:
        reason += f" That rules out the following: {'; '.join(refused)}."
    return choice._replace(reason=reason)


def _by_distraction(
    allowed: Sequence[SweepPoint], base: SweepPoint, budget: Budget, target: float | None
) -> StrengthChoice:
    """The w that a recipe trains for wins, unless the selection split shows that another is better."""
    opening = (
        f"On the selection split, the base model is distracted on {base.flips} of the {base.solved} items it solves."
    )
    if not (helpful := [point for point in allowed if point.drop_from(base) > 0]):
        reason = "No strength lowers that without costing too much accuracy, so w is 0, which changes nothing."
        return StrengthChoice(0.0, "no gain", f"{opening} {reason}")
    chosen = best = best_within_budget(helpful, base, budget)
    if target is not None:
        rate, error = _pooled_distraction(best)
        as_good = [point for point in helpful if _pooled_distraction(point)[0] <= rate + error]
        chosen = min([best, *as_good], key=lambda point: abs(point.w - target))
    reason = f"At w = {chosen.w:g}, the tuned model is distracted on {chosen.flips} of {chosen.solved}."
    if chosen is best:
        reason += " That w was chosen because it lowers distraction most without costing too much accuracy."
    else:
        reason += (
            f" At w = {best.w:g} it is {best.flips} of {best.solved}, which is too close to tell the two apart. "
            f"mogr chose w = {chosen.w:g} because the recipe trains the vector to be used at w = {target:g}."
        )
    return StrengthChoice(chosen.w, "chosen", f"{opening} {reason} {_measured_cost(chosen)}", (best.w,))


def _without_enough_flips(
    allowed: Sequence[SweepPoint], base: SweepPoint, target: float | None, needed: int
) -> StrengthChoice:
    """The sweep cannot rank the strengths, but it can still rule some out."""
    usual, whose = (PAPER_W, "paper's") if target is None else (target, "recipe's")
    opening = (
        f"The base model is distracted on {base.flips} of the items in the selection split. That is too few to choose "
        f"w by distraction, which takes {needed} (--min-flips)."
    )
    if not (harmless := [point for point in allowed if point.w > 0 and point.flips <= base.flips]):
        reason = (
            "Every strength above 0 that was tried adds distracted items or costs too much accuracy, so w is 0, which "
            "changes nothing."
        )
        return StrengthChoice(0.0, "too few flips", f"{opening} {reason}")
    chosen = min(harmless, key=lambda point: (abs(point.w - usual), point.w))
    reason = (
        f"mogr chose w = {chosen.w:g}: of the strengths that add no distracted items and do not cost too much "
        f"accuracy, it is the nearest to the {whose} usual {usual:g}. {_measured_cost(chosen)}"
    )
    return StrengthChoice(chosen.w, "too few flips", f"{opening} {reason}")


def _pooled_distraction(point: SweepPoint) -> tuple[float, float]:
    """The rate over all pools, and its standard error."""
    solved = max(1, point.solved)
    return point.flips / solved, math.sqrt(max(1, point.flips)) / solved


def _measured_cost(point: SweepPoint) -> str:
    name, cost = max(point.paired_accuracy.costs().items(), key=lambda named: named[1].points)
    return (
        f"On the selection data, this w changes {name} by {0 - cost.points:+.1f} percentage points (standard error "
        f"{cost.error:.1f})."
    )

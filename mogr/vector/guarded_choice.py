"""Chooses w with the transfer checks. They are slow, so they are run only on the strengths that could be chosen."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mogr.data.item import Item
from mogr.evaluation.distraction import Answers
from mogr.evaluation.transfer.guard import Guard
from mogr.models.adapter import Adapter
from mogr.runs.journal import Journal
from mogr.stats import Rate
from mogr.vector.choice import SweepPoint, choose
from mogr.vector.config import ChoiceSettings

SINGLE_LAYOUT_RECIPES = ("consistency", "invariance", "paper")
"""These are meant for the prompt that they are trained in, so harm elsewhere lowers their w and never takes it to 0."""


class GuardedChoice(NamedTuple):
    """A strength, and what the transfer checks had to do with it."""

    w: float
    outcome: str
    reason: str
    points: list[SweepPoint]
    """The sweep, with what the checks found at the strengths that they tried."""
    warnings: list[str]
    """If the checks moved w or found it harmful, sentences that say so and why."""


def guard_for(
    settings: ChoiceSettings,
    recipe: str | None,
    adapter: Adapter,
    selection: Sequence[Item],
    base: Answers,
    journal: Journal,
) -> Guard | None:
    """Return the guard of the choice of w, or None if these settings choose without one.

    Args:
        settings: They say whether w is guarded, and on how many items.
        recipe: The name of the vector's recipe. By default, `paper` keeps to the paper's rule.
        adapter: The vector, already in its backbone.
        selection: The selection split.
        base: The base model's answers on it.
        journal: Where the answers are kept for a rerun. It must belong to this adapter alone.
    """
    wanted = recipe != "paper" if settings.guard is None else settings.guard
    count = settings.items_to_check(adapter.backbone.device.type)
    return Guard(adapter, selection, count, journal, base) if wanted and count else None


def choose_guarded(
    points: Sequence[SweepPoint], settings: ChoiceSettings, recipe: str | None, guard: Guard | None
) -> GuardedChoice:
    """Choose w by the distraction in the run's own layout and in the guard's, among those that the guard lets pass.

    Args:
        points: The sweep, with a point at w = 0.
        settings: They give the accuracy budget, and how many distracted items are needed to rank the strengths.
        recipe: The name of the vector's recipe.
        guard: The transfer checks on the selection split. Without them, this is `choose`.
    """
    unguarded = choose(points, settings, recipe)
    if not guard:
        return GuardedChoice(unguarded.w, unguarded.outcome, unguarded.reason, list(points), [])

    layouts: dict[float, Rate] = {0.0: guard.distraction(0.0)}
    refused: dict[float, str] = {}
    # Until it is tried, a strength counts as perfect in other layouts. One that loses even so need not be tried.
    perfect = Rate.from_counts(0, layouts[0.0].total)
    while True:
        left = [replace(each, other_layouts=layouts.get(each.w, perfect)) for each in points if each.w not in refused]
        choice = choose(left, settings, recipe)
        if untried := [w for w in (choice.w, *choice.rivals) if w not in layouts]:
            layouts[untried[0]] = guard.distraction(untried[0])
        elif choice.w and (objection := guard.objection(choice.w)):
            refused[choice.w] = objection
        else:
            break

    tried = [replace(each, other_layouts=layouts.get(each.w), objection=refused.get(each.w)) for each in points]
    w, outcome, reason = choice.w, str(choice.outcome), choice.reason
    warnings = [_refusals(refused)] if refused else []
    if not w and unguarded.w and recipe in SINGLE_LAYOUT_RECIPES:
        w, outcome = min(refused, key=abs, default=unguarded.w), "own layout only"
        reason = f"In the run's own layout alone, w would be {unguarded.w:g}. {unguarded.reason}"
        warnings.append(
            f"No strength both helps and passes the transfer checks. Recipe {recipe} trains for one prompt, so w is "
            f"{w:g} and not 0: use this vector only with that prompt. Recipe selective trains for many."
        )
    elif refused and not w:
        outcome = "harmful"
        reason = "Every strength that lowers distraction within the accuracy budget fails a transfer check, so w is 0."
    elif not refused and w != unguarded.w:
        warnings.append(
            f"The distraction in other layouts on the selection split moved w from {unguarded.w:g} to {w:g}."
        )
    if w != unguarded.w:
        warnings.append(f"With --guard false, w would be {unguarded.w:g}.")
    return GuardedChoice(w, outcome, reason, tried, warnings)


def _refusals(refused: dict[float, str]) -> str:
    listed = "; ".join(f"w = {w:g} {objection}" for w, objection in refused.items())
    return f"The transfer checks found harm on the selection split: {listed}."

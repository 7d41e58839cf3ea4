"""The sentences of a repair's summary: what it changed, what it left, and what to beware of."""

from collections.abc import Mapping, Sequence

from mogr.data.item import Item
from mogr.data.stale import CHECK_FIELDS
from mogr.data.wording import counted
from mogr.easy_options.audit_report import points_above_chance
from mogr.easy_options.bias import Bias, Repair, Score
from mogr.easy_options.ground_attack.candidate_generator import CandidateGenerator
from mogr.easy_options.ground_attack.candidates import DROPPED_BECAUSE
from mogr.easy_options.ground_attack.repair import KEPT_BECAUSE
from mogr.paths import short_name

TOLERANCE = 0.03
STANDARD_ERRORS = 3
"""Of dozens of scores by category, some lie two standard errors above chance by luck."""


def lost_gains(after: Repair) -> list[str]:
    """Return a warning for each model that clearly gains less from reading the questions after the repair."""
    return [
        f"The repair has harmed the questions. The accuracy that {short_name(model, after.models)} gains from reading "
        f"them changed by {change} points. This happens when new options are right answers too, so do not publish "
        "these items unless a judge has checked them (--llm)."
        for model, change in after.gain_change.items()
        if change.high < 0
    ]


def remaining_shortcuts(after: Bias, by_category: Mapping[str, Bias]) -> list[str]:
    """Return sentences that name the heuristic baselines that are still away from chance.

    Args:
        after: The figures for all the repaired items.
        by_category: The figures for each category. These can be off in opposite directions while the whole is not.
    """
    limit = f"{100 * TOLERANCE:g} points"
    overall = [
        f"{name} ({points_above_chance(score)})"
        for name, score in after.tricks.items()
        if abs(score.above_chance) > TOLERANCE
    ]
    within = [
        f"{name} on {category} ({points_above_chance(score)})"
        for category, part in by_category.items()
        for name, score in part.tricks.items()
        if _is_clearly_above_chance(score)
    ]
    if overall:
        lines = [f"These heuristic baselines are still more than {limit} from chance: {', '.join(overall)}."]
    else:
        lines = [f"Over all the items, every heuristic baseline is now within {limit} of chance."]
    if within and len(by_category) > 1:
        lines.append(f"Within a category, these are still clearly above chance, in points: {', '.join(within)}.")
    return lines


def option_changes(items: Sequence[Item], kept: Mapping[str, int]) -> list[str]:
    """Return sentences that say how many items got new wrong options, and why the others did not.

    Args:
        items: Every item after the repair.
        kept: How many items were left as they were, by reason.
    """
    repaired = [item for item in items if item.extra["debiased"]]
    changed = [item for item in repaired if item.extra["new_options"]]
    lines = []
    if changed:
        new, wrong = sum(item.extra["new_options"] for item in changed), sum(len(item.options) - 1 for item in changed)
        lines.append(
            f"In the {counted(len(changed), 'item')} that got new options, {new:,} of the {wrong:,} wrong options "
            "are new."
        )
    if same := len(repaired) - len(changed):
        lines.append(
            f"For {counted(same, 'item')}, the selector chose only wrong options that the item already had. "
            "Their order may have changed."
        )
    for reason, count in kept.items():
        lines.append(f"mogr left {counted(count, 'item')} unchanged, because {KEPT_BECAUSE[reason]}.")
    return lines


def candidate_notes(items: Sequence[Item], generator: CandidateGenerator) -> list[str]:
    """Return sentences on the candidates that were dropped or not judged, and on the chat requests.

    Args:
        items: Every item after the repair.
        generator: The generator that made their candidates.
    """
    lines = []
    if generator.undescribed:
        lines.append(f"The LLM was not asked about {counted(generator.undescribed, 'item')} without a description.")
    for reason, count in generator.dropped.items():
        lines.append(f"mogr dropped {counted(count, 'candidate')} for {DROPPED_BECAUSE[reason]}.")
    if not (generator.settings.has_llm and generator.settings.judge):
        lines.append(
            "No judge ran, so a new option may be a right answer too, and the repaired items are marked `unjudged`. "
            "Give --llm, without --no-judge, to have a chat model check them."
        )
    elif unjudged := sum(item.extra["unjudged"] for item in items):
        lines.append(
            f"The judge gave no readable answer for {counted(unjudged, 'repaired item')}. Each is marked `unjudged`, "
            "since one of its new options may be a right answer too."
        )
    return lines + [f"The {role}, {chat.account}" for role, chat in generator.chats.items()]


def derived_field_changes(before: Sequence[Item], after: Sequence[Item]) -> list[str]:
    """Return sentences on the captions and certifications that had to change with the options.

    Args:
        before: The original items.
        after: The same items after the repair.
    """
    pairs, lines = list(zip(before, after, strict=True)), []
    for field, remedy in (("caption", "--add-captions"), ("adv_caption", "`mogr pool adversarial`")):
        changed = [getattr(new, field) for old, new in pairs if getattr(new, field) != getattr(old, field)]
        lost = changed.count(None)
        if rewritten := len(changed) - lost:
            lines.append(
                f"mogr rewrote the `{field}` of {counted(rewritten, 'item')}, since it named a removed option."
            )
        if lost:
            lines.append(
                f"mogr removed the `{field}` of {counted(lost, 'item')}, since it was about the old options. "
                f"Use {remedy} to write new ones."
            )
    if unchecked := sum(
        any(name in old.extra and name not in new.extra for name in CHECK_FIELDS) for old, new in pairs
    ):
        lines.append(
            f"mogr removed the certification or audit of {counted(unchecked, 'item')}, since it held only for the old "
            "options. Use `mogr pool certify` to check the new ones."
        )
    return lines


def _is_clearly_above_chance(score: Score) -> bool:
    standard_error = (score.chance * (1 - score.chance) / score.total) ** 0.5
    return score.above_chance > max(TOLERANCE, STANDARD_ERRORS * standard_error)

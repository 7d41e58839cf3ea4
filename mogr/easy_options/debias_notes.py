"""The sentences of a repair's summary: what it changed, what it left, and what to beware of."""

from collections.abc import Mapping, Sequence

from mogr.data.item import Item
from mogr.data.stale import CHECK_FIELDS
from mogr.data.wording import counted
from mogr.easy_options.audit_report import points_above_chance
from mogr.easy_options.bias import Bias, Repair, Score
from mogr.easy_options.ground_attack.candidates import DROPPED_BECAUSE
from mogr.easy_options.ground_attack.reliability import JudgeReliability
from mogr.easy_options.ground_attack.repair import KEPT_BECAUSE
from mogr.models.chat import Chat
from mogr.paths import short_name
from mogr.stats import Rate

TOLERANCE = 0.03
WEAK_JUDGE = 0.6
"""A judge that answers fewer of the questions than this is called too weak for them."""
STANDARD_ERRORS = 3
"""Of dozens of scores by category, some lie two standard errors above chance by luck."""


def lost_gains(after: Repair) -> list[str]:
    """Return a warning for each model that clearly gains less from reading the questions after the repair."""
    return [
        f"The repair has harmed the questions. The accuracy that {short_name(model, after.models)} gains from reading "
        f"them changed by {change} points. This happens when new options are right answers too, so do not publish "
        "these items before a stronger judge (--judge-model) or a person has checked them."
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


def remaining_leads(after: Bias) -> list[str]:
    """Return a warning for each independent VLM that is still clearly above chance without the question."""
    return [
        f"The repair has not closed the shortcut for {short_name(name, after.models)}, which is still "
        f"{100 * score.above_chance:.1f} points above chance without the question."
        for name in after.independent
        if _is_clearly_above_chance(score := after.models[name].vo)
    ]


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


def independence_notes(after: Bias) -> list[str]:
    """Return sentences that say which models' scores are evidence about the repair, and which are not."""
    lines = [
        f"{short_name(name, after.models)} was the {scores.took_part_as}, so its scores are no evidence that the "
        "repair worked. It is left out of easy-option bias and total bias."
        for name, scores in after.models.items()
        if scores.took_part_as
    ]
    if names := ", ".join(short_name(name, after.models) for name in after.independent):
        return [f"These VLMs took no part in the repair, and so test it independently: {names}.", *lines]
    return [
        *lines,
        "No independent model has tested the repair, since the selector chose by the matcher itself. Name a VLM that "
        "took no part with --models.",
    ]


def judge_notes(judge: JudgeReliability | None, confirmed: Rate) -> list[str]:
    """Return sentences on how well the new options were checked for second right answers.

    Args:
        judge: What the judge did, or None if there was none.
        confirmed: The share of the items that people checked and confirmed.
    """
    lines = []
    if judge is None:
        lines.append(
            "No judge ran, so a new option may be a right answer too, and the repaired items are marked `unjudged`. "
            "Leave out --no-judge to have a VLM check them."
        )
    elif judge.answered.total:
        lines.append(
            f"The judge, {judge.model}, picks the right answer itself on {judge.answered.count:,} of the "
            f"{counted(judge.answered.total, 'item')} that it judged. Each of the others got as few new options as "
            "it could."
        )
        if (judge.answered.rate or 0) < WEAK_JUDGE:
            lines.append(
                "This judge is too weak for these questions, so its verdicts are worth little. Choose a stronger one "
                "with --judge-model, or fill in the audit sheet, before you publish these items."
            )
    if judge and judge.without_safe_options:
        lines.append(f"The judge left {counted(judge.without_safe_options, 'item')} without a new option.")
    if confirmed.total:
        lines.append(
            f"People checked {counted(confirmed.total, 'item')} with new options, and confirmed {confirmed.count:,}. "
            "Any that they rejected has its own options back."
        )
    return lines


def candidate_notes(undescribed: int, dropped: Mapping[str, int], chats: Mapping[str, Chat]) -> list[str]:
    """Return sentences on the candidates that were dropped, and on the chat requests.

    Args:
        undescribed: How many items have no description for the LLM.
        dropped: How many candidates were dropped, by reason.
        chats: The chat models, by their roles.
    """
    lines = []
    if undescribed:
        lines.append(f"The LLM was not asked about {counted(undescribed, 'item')} without a description.")
    for reason, count in dropped.items():
        lines.append(f"mogr dropped {counted(count, 'candidate')} for {DROPPED_BECAUSE[reason]}.")
    return lines + [f"The {role}, {chat.account}" for role, chat in chats.items()]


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

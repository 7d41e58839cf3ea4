"""The finding, tables and plot that compare a benchmark before and after its repair."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import fmean

from mogr.easy_options.audit_report import (
    CONDITIONS,
    HEURISTICS_NOTE,
    above_chance_figure,
    accuracy_table,
    best_heuristic,
    bias_table,
    category_table,
    heuristic_rule,
    in_points,
    model_label,
    named_scores,
    points_above_chance,
)
from mogr.easy_options.bias import Bias, Outcomes, Repair
from mogr.easy_options.ground_attack.reliability import JudgeReliability
from mogr.report.cells import Cell, Number
from mogr.report.page import Card, Figure, Gallery, Section, Table, evenly_spaced
from mogr.report.plots import GREY, finished, legend, mark, panels, rate_line, styled
from mogr.stats import Estimate

PAIRS_SHOWN = 24
UNJUDGED_NOTE = (
    "Only the saved options were judged. The other selectors chose among all the candidates, as in the GroundAttack "
    "paper, so some of their options may be right answers."
)


def debias_finding(before: Bias, after: Repair, changed: int, total: int, judge: JudgeReliability | None = None) -> str:
    """Return the main result of a repair: what changed, and how well the items can be answered unread now.

    Args:
        before: The figures with the original options.
        after: The figures with the new options.
        changed: How many items got at least one new wrong option.
        total: How many items there are.
        judge: What the judge did, if there was one.
    """
    opening = f"GroundAttack gave new wrong options to {changed:,} of the {total:,} items"
    if any(change.high < 0 for change in after.gain_change.values()):
        opening += ", and harmed them: a model now gains less from reading the questions"
    if before.easy_option_bias and after.easy_option_bias:
        was, now, names = before.easy_option_bias, after.easy_option_bias, after.independent
        who = model_label(names[0], after) if len(names) == 1 else "at least one independent model"
        rates = f"{who} was right on {was.rate:.1%} of the items before, and is right on {now.rate:.1%} now"
        read = (fmean(bias.models[name].v.rate or 0 for name in names) for bias in (before, after))
        whose = "its accuracy" if len(names) == 1 else "their mean accuracy"
        closing = " With the question, {} went from {:.1%} to {:.1%}.".format(whose, *read)
    else:
        first, second = best_heuristic(before), best_heuristic(after)
        was, now = before.tricks[first], after.tricks[second]
        rates = (
            f"the best heuristic baseline was right on {was.rate:.1%} of the items before (by picking "
            f"{heuristic_rule(first)}), and the best one now is right on {now.rate:.1%} ({heuristic_rule(second)})"
        )
        closing = " No independent VLM has tested the repair."
    guessing = f"{now.chance:.1%}"
    if abs(was.chance - now.chance) >= 0.0005:
        guessing = f"{was.chance:.1%} before and {now.chance:.1%} now"
    if judge and judge.second_answers and judge.new_options:
        closing += (
            f" By a rough estimate, {_percentage(judge.second_answers)} of the {judge.new_options:,} new options are "
            "right answers that the judge missed."
        )
    return f"{opening}. Without the question, {rates}, where guessing would give {guessing}.{closing}"


def debias_sections(
    before: Bias,
    by_selector: Mapping[str, Repair],
    by_m: Mapping[str, Mapping[str, Repair]],
    chosen: str,
    original: Outcomes,
    repaired: Outcomes,
    judge: JudgeReliability | None = None,
) -> list[Section]:
    """Return the plot, the tables and the examples of a repair's report.

    Args:
        before: The figures with the original options.
        by_selector: The figures with each selector's options.
        by_m: For each selector, the figures with other numbers of wrong options.
        chosen: The selector whose options were saved.
        original: The answers on each item with its original options.
        repaired: The answers on each item with the chosen selector's options.
        judge: What the judge did, if there was one.
    """
    marked = {f"{name} (saved)" if name == chosen else name: repair for name, repair in by_selector.items()}
    versions = {"original": before, **marked}
    note = UNJUDGED_NOTE if judge and len(marked) > 1 else ""
    return [
        above_chance_figure("Before and after", versions),
        accuracy_table("Accuracy with and without the question", versions, note),
        _selector_table(before, marked),
        _models_table(before, marked),
        bias_table("Easy-option bias and total bias", versions)._replace(printed=False),
        _judge_table(judge),
        _m_figure(by_m.get(chosen, {}), chosen),
        _m_table(by_m),
        category_table("Points above chance by category, before", original.by_category())._replace(printed=False),
        category_table("Points above chance by category, after", repaired.by_category())._replace(printed=False),
        _pairs_gallery(original, repaired),
    ]


def _selector_table(before: Bias, repairs: Mapping[str, Repair]) -> Table:
    columns = [named_scores(bias, positions=False) for bias in (before, *repairs.values())]
    rows: list[list[Cell]] = [[name, *(points_above_chance(column[name]) for column in columns)] for name in columns[0]]
    rows.append(["chance", *(Number(column["matcher"].chance, ".1%") for column in columns)])
    note = HEURISTICS_NOTE
    if not before.independent:
        note += " The selectors chose with this same matcher. For an independent test, add a VLM with --models."
    return Table("Points above chance, by selector", ["", "original", *repairs], rows, note)


def _models_table(before: Bias, repairs: Mapping[str, Repair]) -> Table:
    rows: list[list[Cell]] = []
    for model, scores in before.models.items():
        name, after = model_label(model, before), repairs.values()
        shares = [Number(each.vo_kept[model], ".0%") for each in after]
        gains = [in_points(each.models[model].gain) for each in after]
        changes = [in_points(each.gain_change[model]) for each in after]
        rows += [
            [f"{name}: share of its lead that is left", None, *shares],
            [f"{name}: points gained from the question", in_points(scores.gain), *gains],
            [f"{name}: change in that gain", None, *changes],
        ]
    note = (
        "A model's lead is how far it is above chance without the question, and a dash means that it had none to "
        "begin with. A good repair removes most of the lead, and does not lower what the model gains from reading "
        "the question. Brackets hold 95% intervals."
    )
    return Table("The effect on each VLM", ["", "original", *repairs], rows, note)


def _judge_table(judge: JudgeReliability | None) -> Table:
    if judge is None or not judge.second_answers:
        return Table("The judge", [], [])
    rows: list[list[Cell]] = [
        ["questions that it answers correctly itself", judge.answered],
        ["planted right answers that it drops", judge.planted_caught],
        ["known wrong options that it drops", judge.known_wrong_dropped],
        ["new options that it drops", judge.new_dropped],
        ["estimated right answers among the new options that it passes", _percentage(judge.second_answers)],
    ]
    note = (
        "Each item's own answer is planted among the new options. The estimate assumes that a second right answer is "
        "dropped as often as a planted one, and a wrong new option as often as a known wrong one. It is too low if "
        "second answers are harder to see, and too high if the new options are merely more plausible. Only the audit "
        "sheet measures this directly."
    )
    return Table("The judge", ["", judge.model], rows, note)


def _percentage(estimate: Estimate) -> Number:
    return Number(estimate.value, ".1%", interval=(estimate.low, estimate.high))


@styled
def _m_figure(by_m: Mapping[str, Repair], selector: str) -> Figure:
    title, sizes, repairs = "Accuracy against m", [*map(int, by_m)], list(by_m.values())
    if len(sizes) < 2 or not repairs[0].models:
        return Figure(title, "")
    figure, all_axes = panels(len(repairs[0].models), across=3, width=3.0, sharey=True)
    for axes, name in zip(all_axes, repairs[0].models, strict=True):
        for number, condition in enumerate(("v", "vo")):
            scores = [getattr(each.models[name], condition) for each in repairs]
            rate_line(axes, sizes, scores, CONDITIONS[condition], **mark(number))
        axes.plot(sizes, [score.chance for score in scores], color=GREY, linestyle=":", label="chance")
        axes.set(title=model_label(name, repairs[0]), xlabel="wrong options (m)", xticks=sizes)
    all_axes[0].set(ylabel="accuracy", ylim=(0, None))
    legend(figure)
    note = (
        f"The {selector} selector chose these options, and no judge checked them unless they were saved. An item with "
        "fewer than m candidates keeps its own options. Bands are Wilson 95% intervals."
    )
    return finished(title, figure, note)


def _m_table(by_m: Mapping[str, Mapping[str, Repair]]) -> Table:
    rows: list[list[Cell]] = []
    scores = {}
    for selector, repairs in by_m.items():
        for m, repair in repairs.items():
            scores = named_scores(replace(repair, models={}), positions=False)
            rows.append([selector, int(m), repair.repaired, *map(points_above_chance, scores.values())])
    header = ["selector", "m", "items repaired", *scores]
    note = "An item that has fewer than m candidates is scored with its original options."
    return Table("Points above chance, by the number of wrong options (m)", header, rows, note)


def _pairs_gallery(original: Outcomes, repaired: Outcomes) -> Gallery:
    pairs = [pair for pair in zip(original.items, repaired.items, strict=True) if pair[1].extra["debiased"]]
    cards = [
        Card(after, {}, details={"options before": " · ".join(before.options)})
        for before, after in evenly_spaced(pairs, PAIRS_SHOWN)
    ]
    return Gallery("Examples", cards, "These are evenly spaced through the repaired items, and show the new options.")

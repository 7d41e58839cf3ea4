"""The finding, tables and plot that compare a benchmark before and after its repair."""

from collections.abc import Mapping

from mogr.easy_options.audit_report import (
    HEURISTICS_NOTE,
    above_chance_figure,
    best_heuristic,
    category_table,
    heuristic_rule,
    in_points,
    named_scores,
    points_above_chance,
)
from mogr.easy_options.bias import Bias, Outcomes, Repair
from mogr.paths import short_name
from mogr.report.cells import Cell, Number
from mogr.report.page import Card, Gallery, Section, Table, evenly_spaced

PAIRS_SHOWN = 24


def debias_finding(before: Bias, after: Repair, changed: int, total: int) -> str:
    """Return the main result of a repair: what changed, and how well the items can be answered unread now.

    Args:
        before: The figures with the original options.
        after: The figures with the new options.
        changed: How many items got at least one new wrong option.
        total: How many items there are.
    """
    opening = f"GroundAttack gave new wrong options to {changed:,} of the {total:,} items"
    if any(change.high < 0 for change in after.gain_change.values()):
        opening += ", and harmed them: a model now gains less from reading the questions"
    if before.easy_option_bias and after.easy_option_bias:
        was, now = before.easy_option_bias, after.easy_option_bias
        who = short_name(next(iter(before.models)), before.models) if len(before.models) == 1 else "at least one model"
        rates = f"{who} was right on {was.rate:.1%} of the items before, and is right on {now.rate:.1%} now"
    else:
        first, second = best_heuristic(before), best_heuristic(after)
        was, now = before.tricks[first], after.tricks[second]
        rates = (
            f"the best heuristic baseline was right on {was.rate:.1%} of the items before (by picking "
            f"{heuristic_rule(first)}), and the best one now is right on {now.rate:.1%} ({heuristic_rule(second)})"
        )
    guessing = f"{now.chance:.1%}"
    if abs(was.chance - now.chance) >= 0.0005:
        guessing = f"{was.chance:.1%} before and {now.chance:.1%} now"
    return f"{opening}. Without the question, {rates}, where guessing would give {guessing}."


def debias_sections(
    before: Bias,
    by_selector: Mapping[str, Repair],
    by_m: Mapping[str, Mapping[str, Repair]],
    chosen: str,
    original: Outcomes,
    repaired: Outcomes,
) -> list[Section]:
    """Return the plot, the tables and the examples of a repair's report.

    Args:
        before: The figures with the original options.
        by_selector: The figures with each selector's options.
        by_m: For each selector, the figures with other numbers of wrong options.
        chosen: The selector whose options were saved.
        original: The answers on each item with its original options.
        repaired: The answers on each item with the chosen selector's options.
    """
    marked = {f"{name} (saved)" if name == chosen else name: repair for name, repair in by_selector.items()}
    return [
        above_chance_figure("Before and after", {"original": before, **marked}),
        _selector_table(before, marked),
        _models_table(before, marked),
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
    if not before.models:
        note += " The selectors chose with this same matcher. For an independent test, add a VLM with --models."
    return Table("Points above chance, by selector", ["", "original", *repairs], rows, note)


def _models_table(before: Bias, repairs: Mapping[str, Repair]) -> Table:
    rows: list[list[Cell]] = []
    for model, scores in before.models.items():
        name, after = short_name(model, before.models), repairs.values()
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


def _m_table(by_m: Mapping[str, Mapping[str, Repair]]) -> Table:
    rows: list[list[Cell]] = []
    scores = {}
    for selector, repairs in by_m.items():
        for m, repair in repairs.items():
            scores = named_scores(repair, positions=False)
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

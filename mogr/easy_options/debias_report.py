"""The parts of a report that compare a benchmark before and after its repair."""

from collections.abc import Mapping

from mogr.easy_options.audit_report import category_table, edges_figure, named_scores, points
from mogr.easy_options.bias import Bias, Outcomes, Repair
from mogr.paths import short_name
from mogr.report.page import Card, Gallery, Section, Table, evenly_spaced

PAIRS_SHOWN = 24
TOLERANCE = 0.03
CLEAR_ERRORS = 3
"""Standard errors. Of dozens of scores by category, some pass two by luck."""


def debias_sections(
    before: Bias,
    by_selector: Mapping[str, Repair],
    by_m: Mapping[str, Mapping[str, Repair]],
    chosen: str,
    original: Outcomes,
    repaired: Outcomes,
) -> list[Section]:
    marked = {name + " (written)" * (name == chosen): repair for name, repair in by_selector.items()}
    return [
        edges_figure("Before and after", {"original": before, **marked}),
        _selector_table(before, marked),
        _models_table(before, marked),
        _m_table(by_m),
        category_table("Points above chance by category, before", original.by_category())._replace(printed=False),
        category_table("Points above chance by category, after", repaired.by_category())._replace(printed=False),
        _pairs_gallery(original, repaired),
    ]


def remaining_shortcuts(after: Bias, by_category: Mapping[str, Bias]) -> list[str]:
    """The whole can be at chance while its categories are off in opposite directions."""
    left = [f"{name} ({points(score)})" for name, score in after.tricks.items() if abs(score.above_chance) > TOLERANCE]
    within = [
        f"{name} on {category} ({points(score)})"
        for category, part in by_category.items()
        if len(by_category) > 1
        for name, score in part.tricks.items()
        if score.above_chance > max(TOLERANCE, CLEAR_ERRORS * (score.chance * (1 - score.chance) / score.total) ** 0.5)
    ]
    overall = (
        f"Still more than {100 * TOLERANCE:g} points from chance: {', '.join(left)}."
        if left
        else f"Overall, the matcher and every cheap trick are now within {100 * TOLERANCE:g} points of chance."
    )
    return [overall, *[f"Still clearly above chance within a category: {', '.join(within)}."] * bool(within)]


def lost_gains(after: Repair) -> list[str]:
    return [
        f"The repair has harmed the questions: what {short_name(model, after.models)} gains from reading them "
        f"changed by {change} points. New options that are right answers too do that. "
        "Do not publish these items without a judge (--llm)."
        for model, change in after.gain_change.items()
        if change.high < 0
    ]


def _selector_table(before: Bias, repairs: Mapping[str, Repair]) -> Table:
    columns = [named_scores(bias, positions=False) for bias in (before, *repairs.values())]
    rows = [[name, *(points(column[name]) for column in columns)] for name in columns[0]]
    rows.append(["chance", *(f"{column['matcher'].chance:.1%}" for column in columns)])
    note = "The selectors use this matcher, so the fair test is a VLM that they did not use: add one with --models."
    return Table("Points above chance, by selector", ["", "original", *repairs], rows, "" if before.models else note)


def _models_table(before: Bias, repairs: Mapping[str, Repair]) -> Table:
    rows: list[list[object]] = []
    for model, scores in before.models.items():
        name, after = short_name(model, before.models), repairs.values()
        shares = ["had none" if (share := each.vo_kept[model]) is None else f"{share:.0%}" for each in after]
        rows += [
            [f"{name}: lead kept without the question", "", *shares],
            [f"{name}: gain from the question", scores.gain, *(each.models[model].gain for each in after)],
            [f"{name}: change in that gain", "", *(each.gain_change[model] for each in after)],
        ]
    note = "A good repair leaves little of a model's lead over chance, and takes none of its gain. Intervals are 95%."
    return Table("What the VLMs keep", ["", "original", *repairs], rows, note)


def _m_table(by_m: Mapping[str, Mapping[str, Repair]]) -> Table:
    cells = [
        (name, m, repair, named_scores(repair, positions=False)) for name in by_m for m, repair in by_m[name].items()
    ]
    rows = [[name, m, repair.repaired, *map(points, scores.values())] for name, m, repair, scores in cells]
    header = ["selector", "m", "repaired", *(cells[0][-1] if cells else ())]
    return Table("Points above chance, by m", header, rows, "An item with fewer than m candidates counts as it was.")


def _pairs_gallery(original: Outcomes, repaired: Outcomes) -> Gallery:
    pairs = [pair for pair in zip(original.items, repaired.items, strict=True) if pair[1].extra["debiased"]]
    cards = [
        Card(after, {}, details={"options before": " · ".join(before.options)})
        for before, after in evenly_spaced(pairs, PAIRS_SHOWN)
    ]
    return Gallery("Examples", cards, "Evenly spaced through the repaired items, with their new options.")

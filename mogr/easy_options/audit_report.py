"""The parts of a report that show easy-option bias."""

from collections.abc import Mapping
from dataclasses import replace

from mogr.easy_options.bias import Bias, Outcomes, Score
from mogr.paths import short_name
from mogr.report.page import Card, Figure, Gallery, Section, Table
from mogr.report.plots import GREY, INK, finished, legend, panels, percent, styled

MAX_CARDS = 48
MAX_COLUMNS = 8
CONDITIONS = {"vo": "without the question", "v": "with the question", "blind": "without the image"}


def audit_sections(bias: Bias, by_category: Mapping[str, Bias], outcomes: Outcomes) -> list[Section]:
    shares = {"easy-option bias (any model)": bias.easy_option_bias, "total bias (every model)": bias.total_bias}
    gains = [[short_name(name, bias.models), scores.gain] for name, scores in bias.models.items()]
    return [
        edges_figure("At a glance", {"": bias}),
        _scores_table("Items answered without the question", "guessing", shares),
        _scores_table("Accuracy", "chance", named_scores(bias)),
        Table("Gain from seeing the question", ["", "points [95% interval]"], gains),
        category_table("Points above chance, by category", by_category),
        _worst_gallery(outcomes),
    ]


def named_scores(bias: Bias, *, positions: bool = True) -> dict[str, Score]:
    """Without `positions`, the fixed positions are stood for by the one furthest from chance."""
    scores = {
        f"{short_name(name, bias.models)} {words}": score
        for name, model in bias.models.items()
        for condition, words in CONDITIONS.items()
        if (score := getattr(model, condition))
    }
    if positions:
        return scores | bias.tricks
    fixed = {name: score for name, score in bias.tricks.items() if name.startswith("always ")}
    scores |= {name: score for name, score in bias.tricks.items() if name not in fixed}
    return scores | {"a fixed position": max(fixed.values(), key=lambda score: abs(score.above_chance))}


def points(score: Score) -> str:
    return f"{round(100 * score.above_chance, 1) + 0.0:+.1f}"


def category_table(title: str, by_category: Mapping[str, Bias]) -> Table:
    """Empty for a single category, which is the whole."""
    if len(by_category) < 2:
        return Table(title, [], [])
    columns = [named_scores(bias, positions=False) for bias in by_category.values()]
    grid = [["", *by_category], ["items", *(str(column["matcher"].total) for column in columns)]]
    grid += [[name, *(points(column[name]) for column in columns)] for name in columns[0]]
    many = len(columns) > MAX_COLUMNS
    header, *rows = map(list, zip(*grid, strict=True)) if many else grid
    return Table(title, header, rows, printed=not many)


@styled
def edges_figure(title: str, versions: Mapping[str, Bias]) -> Figure:
    columns = {label: named_scores(bias, positions=False) for label, bias in versions.items()}
    names = list(next(iter(columns.values())))
    figure, (axes,) = panels(width=6.5, height=0.6 + len(names) * (0.18 + 0.07 * len(columns)))
    height = 0.8 / len(columns)
    for number, (label, scores) in enumerate(columns.items()):
        places = [row + (number + 0.5) * height - 0.4 for row in range(len(names))]
        axes.barh(places, [score.above_chance for score in scores.values()], height * 0.92, label=label)
        ends = ([getattr(score, end) - score.chance for score in scores.values()] for end in ("low", "high"))
        axes.hlines(places, *ends, color=INK, linewidth=1)
    axes.axvline(0, color=GREY, linewidth=1)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="accuracy above chance (points)", ylim=(len(names) - 0.5, -0.5))
    percent(axes.xaxis, sign="")
    if len(columns) > 1:
        legend(figure)
    note = "Lines are Wilson 95% intervals. Any bar that is far from 0 without the question is a shortcut."
    return finished(title, figure, note)


def _scores_table(title: str, baseline: str, scores: Mapping[str, Score | None]) -> Table:
    rows = [
        [name, replace(score, count=round(score.count)), f"{score.chance:.1%}", points(score)]
        for name, score in scores.items()
        if score
    ]
    return Table(title, ["", "rate [95% interval] count/total", baseline, "points above"], rows)


def _worst_gallery(outcomes: Outcomes) -> Gallery:
    items = {item.uid: item for item in outcomes.items}
    cards = []
    for row in outcomes.rows()[:MAX_CARDS]:
        solvers = [
            *(short_name(name, outcomes.answers) for name in row["answered_unread_by"]),
            *["matcher"] * (row["tricks"]["matcher"] == 1),
        ]
        if solvers:
            cards.append(Card(item := items[row["uid"]], dict.fromkeys(solvers, item.correct_index)))
    return Gallery("The worst items", cards, "Tags name who picked the right option without the question.")

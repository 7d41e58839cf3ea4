"""The finding, tables and plot that show easy-option bias."""

from collections.abc import Mapping
from dataclasses import replace

from mogr.easy_options.bias import Bias, Difference, Outcomes, Score
from mogr.paths import short_name
from mogr.report.cells import Cell, Number
from mogr.report.page import Card, Figure, Gallery, Section, Table
from mogr.report.plots import GREY, INK, finished, legend, panels, percent, rate_bars, styled
from mogr.stats import Rate

MAX_CARDS = 48
MAX_COLUMNS = 8
CONDITIONS = {"vo": "without the question", "v": "with the question", "blind": "without the image"}
HEURISTIC = "a heuristic baseline"
KIND_COLOURS = {
    **{f"a VLM {words}": colour for words, colour in zip(CONDITIONS.values(), ("C1", "C0", "C2"), strict=True)},
    HEURISTIC: "#aab2bb",
}
RULES = {
    "matcher": "the option that is most like the image",
    "least image-like": "the option that is least like the image",
    "longest": "the longest option",
    "shortest": "the shortest option",
    "most typical": "the option that is most like the other options",
    "odd one out": "the option that is least like the other options",
}
HEURISTICS_NOTE = (
    "The heuristic baselines never see the question. "
    + ", ".join(f"'{name}' picks {rule}" for name, rule in RULES.items() if name not in ("longest", "shortest"))
    + ", and the others go by length or position."
)


def audit_finding(bias: Bias) -> str:
    """Return the main result of an audit in one or two sentences."""
    name = best_heuristic(bias)
    score = bias.tricks[name]
    heuristic = (
        f"The best heuristic baseline, which always picks {heuristic_rule(name)}, is right on {score.rate:.1%} of the "
        f"{score.total:,} items, where guessing would give {score.chance:.1%}."
    )
    if not (easy := bias.easy_option_bias):
        return heuristic
    who = f"at least one of the {len(bias.independent)} models"
    if len(bias.independent) == 1:
        who = model_label(bias.independent[0], bias)
    return (
        f"Without seeing the question, {who} picks the right option on {easy.rate:.1%} of the items, where guessing "
        f"would give {easy.chance:.1%}. {heuristic}"
    )


def benchmarks_finding(audits: Mapping[str, Bias]) -> str:
    """Return the main result of an audit of several benchmarks, which is that of the most biased one."""

    def excess(name: str) -> float:
        bias = audits[name]
        return (bias.easy_option_bias or bias.tricks[best_heuristic(bias)]).above_chance

    worst = max(audits, key=excess)
    return f"Of the {len(audits)} benchmarks, {worst} is furthest above chance. {audit_finding(audits[worst])}"


def benchmark_sections(audits: Mapping[str, Bias]) -> list[Section]:
    """Return the plot and the tables that set the audits of several benchmarks side by side."""
    scores = {name: named_scores(bias, positions=False) for name, bias in audits.items()}
    plotted: dict[str, dict[str, Rate]] = {}
    for benchmark, own in scores.items():
        for name, score in own.items():
            if name == "matcher" or name.endswith("the question"):
                plotted.setdefault(name, {})[benchmark] = score
    rows = list(dict.fromkeys(name for own in scores.values() for name in own))
    above = [[row, *(points_above_chance(own[row]) if row in own else None for own in scores.values())] for row in rows]
    return [
        rate_bars("Accuracy by benchmark", {"accuracy": plotted}, "Lines are Wilson 95% intervals."),
        bias_table("Easy-option bias and total bias by benchmark", audits),
        accuracy_table("Accuracy with and without the question", audits),
        Table("Points above chance, by benchmark", ["", *scores], above, HEURISTICS_NOTE),
    ]


def accuracy_table(title: str, columns: Mapping[str, Bias], note: str = "") -> Table:
    """Return a table of each VLM's plain accuracy with and without the question, and the matcher's.

    Args:
        title: The table's title.
        columns: The figures for each benchmark, or for each version of one.
        note: A line under the table.
    """
    first, rows = next(iter(columns.values())), list[list[Cell]]()
    for name in first.models:
        for condition in ("v", "vo"):
            scores = (getattr(bias.models[name], condition) for bias in columns.values())
            rows.append([f"{model_label(name, first)} {CONDITIONS[condition]}", *map(_whole, scores)])
    rows.append(["matcher", *(_whole(bias.tricks["matcher"]) for bias in columns.values())])
    rows.append(["chance", *(Number(bias.tricks["matcher"].chance, ".1%") for bias in columns.values())])
    return Table(title, ["", *columns], rows, note)


def bias_table(title: str, columns: Mapping[str, Bias]) -> Table:
    """Return a table of easy-option bias and total bias beside their chance levels. Without a VLM it is empty.

    Args:
        title: The table's title.
        columns: The figures for each benchmark, or for each version of one.
    """
    rows: list[list[Cell]] = []
    for name, field in (("easy-option bias", "easy_option_bias"), ("total bias", "total_bias")):
        if any(scores := [getattr(bias, field) for bias in columns.values()]):
            rows.append([name, *scores])
            rows.append([f"{name} by chance", *(score and Number(score.chance, ".1%") for score in scores)])
    return Table(title, ["", *columns], rows, "Only the VLMs that took no part in making the options count here.")


def model_label(name: str, bias: Bias) -> str:
    """Return a VLM's short name, with its part in making the options if it had one.

    Args:
        name: The VLM, as `bias.models` names it.
        bias: The figures of an audit.
    """
    part = bias.models[name].took_part_as
    return short_name(name, bias.models) + (f" (the {part})" if part else "")


def best_heuristic(bias: Bias) -> str:
    """Return the name of the heuristic baseline that is right most often."""
    return max(bias.tricks, key=lambda name: bias.tricks[name].above_chance)


def heuristic_rule(name: str) -> str:
    """Return what the heuristic baseline of this name picks, such as 'the longest option'."""
    return RULES.get(name) or f"option {name.removeprefix('always ')}"


def audit_sections(bias: Bias, by_category: Mapping[str, Bias], outcomes: Outcomes) -> list[Section]:
    """Return the plot, the tables and the examples of an audit's report.

    Args:
        bias: The figures for all the items.
        by_category: The figures for each category.
        outcomes: The answers on each item, from which the examples are taken.
    """
    shares = {"easy-option bias (any model)": bias.easy_option_bias, "total bias (every model)": bias.total_bias}
    gains: list[list[Cell]] = [
        [short_name(name, bias.models), in_points(scores.gain)] for name, scores in bias.models.items()
    ]
    return [
        above_chance_figure("Accuracy above chance", {"": bias}),
        _scores_table("Items answered correctly without the question", shares),
        _scores_table("Accuracy", named_scores(bias), HEURISTICS_NOTE),
        Table("Accuracy gained from seeing the question", ["", "points [95% interval]"], gains),
        category_table("Points above chance, by category", by_category),
        _easiest_gallery(outcomes),
    ]


def named_scores(bias: Bias, *, positions: bool = True) -> dict[str, Score]:
    """Return every model's and every heuristic's score, under the name that a table gives it.

    Args:
        bias: The figures of an audit.
        positions: Whether to list every fixed position. Otherwise the one furthest from chance stands for them all.
    """
    scores = {
        f"{model_label(name, bias)} {words}": score
        for name, model in bias.models.items()
        for condition, words in CONDITIONS.items()
        if (score := getattr(model, condition))
    }
    if positions:
        return scores | bias.tricks
    fixed = {name: score for name, score in bias.tricks.items() if name.startswith("always ")}
    scores |= {name: score for name, score in bias.tricks.items() if name not in fixed}
    return scores | {"a fixed position": max(fixed.values(), key=lambda score: abs(score.above_chance))}


def points_above_chance(score: Score) -> Number:
    """Return how far a score lies above chance, as a cell in percentage points."""
    return Number(round(100 * score.above_chance, 1) + 0.0, "+.1f")  # Adding 0.0 turns -0.0 into 0.0.


def in_points(difference: Difference) -> Number:
    """Return a difference and its interval as a cell in percentage points."""
    return Number(100 * difference.mean, "+.1f", interval=(100 * difference.low, 100 * difference.high))


def category_table(title: str, by_category: Mapping[str, Bias]) -> Table:
    """Return a table of the points above chance in each category. It is empty if there is only one category.

    Args:
        title: The table's title.
        by_category: The figures for each category.
    """
    if len(by_category) < 2:
        return Table(title, [], [])
    scores = {category: named_scores(bias, positions=False) for category, bias in by_category.items()}
    names = ["items", *next(iter(scores.values()))]
    cells: dict[str, list[Cell]] = {
        category: [each["matcher"].total, *map(points_above_chance, each.values())] for category, each in scores.items()
    }
    if len(cells) > MAX_COLUMNS:
        return Table(title, ["", *names], [[category, *row] for category, row in cells.items()], printed=False)
    return Table(title, ["", *cells], list(zip(names, *cells.values(), strict=True)))


@styled
def above_chance_figure(title: str, versions: Mapping[str, Bias]) -> Figure:
    """Return a bar chart of how far each model and heuristic lies above chance.

    With one version of the benchmark, a bar's colour says who answered, and from what. With several it says which
    version, and a line sets the models apart from the heuristics.

    Args:
        title: The figure's title.
        versions: The figures for each version of the benchmark, by the label of its bars.
    """
    columns = {label: named_scores(bias, positions=False) for label, bias in versions.items()}
    first = next(iter(versions.values()))
    kinds = [
        f"a VLM {words}"
        for model in first.models.values()
        for condition, words in CONDITIONS.items()
        if getattr(model, condition)
    ]
    names = list(next(iter(columns.values())))
    figure, (axes,) = panels(width=6.5, height=0.6 + len(names) * (0.18 + 0.07 * len(columns)))
    if kinds:
        axes.axhline(len(kinds) - 0.5, color=GREY, linewidth=0.6, linestyle=":")
    kinds += [HEURISTIC] * (len(names) - len(kinds))
    height = 0.8 / len(columns)
    for number, (version, scores) in enumerate(columns.items()):
        for row, (kind, score) in enumerate(zip(kinds, scores.values(), strict=True)):
            position = row + (number + 0.5) * height - 0.4
            label, colour = (version, f"C{number}") if len(columns) > 1 else (kind, KIND_COLOURS[kind])
            axes.barh(position, score.above_chance, height * 0.92, label=label, color=colour)
            ends = (getattr(score, end) - score.chance for end in ("low", "high"))
            axes.hlines(position, *ends, color=INK, linewidth=1)
    axes.axvline(0, color=GREY, linewidth=1)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="accuracy above chance (points)", ylim=(len(names) - 0.5, -0.5))
    percent(axes.xaxis, sign="")
    legend(figure)
    note = (
        "Lines are Wilson 95% intervals. If a model or heuristic is far from 0 on either side without the question, "
        "the options give the answer away."
    )
    return finished(title, figure, note)


def _whole(score: Score) -> Score:
    """Ties make a count a fraction, which a table does not show."""
    return replace(score, count=round(score.count))


def _scores_table(title: str, scores: Mapping[str, Score | None], note: str = "") -> Table:
    rows: list[list[Cell]] = [
        [name, _whole(score), Number(score.chance, ".1%"), points_above_chance(score)]
        for name, score in scores.items()
        if score
    ]
    return Table(title, ["", "rate [95% interval] count/total", "chance", "points above chance"], rows, note)


def _easiest_gallery(outcomes: Outcomes) -> Gallery:
    items = {item.uid: item for item in outcomes.items}
    cards = []
    for row in outcomes.rows()[:MAX_CARDS]:
        solvers = [short_name(name, outcomes.answers) for name in row["answered_unread_by"]]
        if row["tricks"]["matcher"] == 1:
            solvers.append("matcher")
        if solvers:
            item = items[row["uid"]]
            cards.append(Card(item, dict.fromkeys(solvers, item.correct_index)))
    note = "Each tag names a model that picked the right option without the question."
    return Gallery("The items that are easiest without their question", cards, note)

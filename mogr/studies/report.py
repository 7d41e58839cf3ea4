"""The parts of a report that show the controls and the relations across runs."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes

from mogr.report.page import Figure, Section, Table
from mogr.report.plots import INK, finished, legend, mark, panels, percent, rate_bars, styled
from mogr.stats import Paired
from mogr.studies.controls import Knob, Level, Placebos
from mogr.studies.correlation import Correlation
from mogr.studies.relations import Cell, Predictors, Relation


def correlations_table(found: Mapping[str, tuple[Correlation, str]]) -> Table:
    rows = [[name, *pair] for name, pair in found.items()]
    return Table("Correlations", ["", "Pearson's r [95% bootstrap interval]", "in the MoGround paper"], rows)


def vectors_table(vectors: Mapping[str, Mapping[str, Paired]]) -> Table:
    """Each model with an adapter beside its base model."""
    rows = [
        [name, measure.replace("_", "-"), *_paired_cells(paired)]
        for name, each in vectors.items()
        for measure, paired in each.items()
    ]
    header = ["model", "", "base", "with the vector", "only the base flips", "only the vector", "McNemar p"]
    return Table("Vectors, paired", header, rows, "Both rates are on the items that the base model solves.")


def placebo_sections(placebos: Mapping[str, Placebos]) -> list[Section]:
    """Each model's flips under each kind of caption, pair by pair and then side by side."""
    if not placebos:
        return []
    kinds = list(dict.fromkeys(kind for each in placebos.values() for kind in each.flips))
    flips = [
        [title, *(rates.get(kind, "–") for kind in kinds)]
        for name, each in placebos.items()
        for title, rates in ((name, each.flips), (f"{name}, readable only", each.readable_flips))
        if rates
    ]
    tests = [
        [name, contrast, *_paired_cells(paired)]
        for name, each in placebos.items()
        for contrast, paired in each.contrasts.items()
    ]
    header = ["model", "captions", "the first", "the second", "only the first flips", "only the second", "McNemar p"]
    bars = {name: {f"{kind}\ncaption": rate for kind, rate in each.flips.items()} for name, each in placebos.items()}
    note = "For each model, every kind of caption is on the same v-right items. Lines are Wilson 95% intervals."
    return [
        rate_bars("Placebo captions", {"right answers flipped": bars}, note),
        Table("Placebos, paired", header, tests),
        Table("Flips by caption", ["model", *kinds], flips),
    ]


@styled
def knob_sections(knobs: Mapping[str, Knob]) -> list[Section]:
    if not knobs:
        return []
    figure, all_axes = panels(len(knobs), 3.8 if len(knobs) == 1 else 2.4, 2.5, across=3, sharex=True, sharey=True)
    settings = list(dict.fromkeys(_setting(level) for knob in knobs.values() for level in knob.levels))
    for axes, (name, knob) in zip(all_axes, knobs.items(), strict=True):
        for level in knob.levels:
            if level.distraction.total:
                _rate_points(axes, [level], _setting(level), **mark(settings.index(_setting(level))))
        axes.set_title("\n".join(textwrap.wrap(name, 32)), fontsize=8)
        axes.tick_params(labelbottom=True)
        _label(axes, "v-grounding", "v-distraction" if axes.get_subplotspec().is_first_col() else "")
    legend(figure)
    levels = [(name, at) for name, knob in knobs.items() for at in knob.levels]
    rows = [[name, _setting(at), at.grounding, at.distraction] for name, at in levels]
    table = Table("Levels of the knob", ["model", "pictures", "v-grounding", "v-distraction"], rows)
    pairs = [[name, _setting(at), *_paired_cells(at.paired)] for name, at in levels if at.paired]
    header = ["model", "pictures", "the sharpest", "these", "only the sharpest flip", "only these", "McNemar p"]
    return [
        Table("The knob, paired", header, pairs, "v-distraction on the items that are solved at both levels."),
        finished(
            "The grounding knob",
            figure,
            "A point for each degradation of the pictures. Lines are Wilson 95% intervals.",
        ),
        _with_readable_only(table, [at for _, at in levels]),
    ]


@styled
def cell_sections(cells: Sequence[Cell], correlation: Correlation) -> list[Section]:
    if not cells:
        return []
    figure, (axes,) = panels(width=4.2, height=3.2)
    for number, model in enumerate(dict.fromkeys(cell.model for cell in cells)):
        for label, fill in (("vision", "full"), ("text", "none")):
            own = [cell for cell in cells if (cell.model, cell.label) == (model, label)]
            _rate_points(axes, own, f"{model}, {label}", fillstyle=fill, **mark(number))
    _label(axes, "grounding", "distraction")
    legend(figure, beside=True)
    rows = [[cell.model, cell.domain, cell.label, cell.grounding, cell.distraction] for cell in cells]
    table = Table("Cells", ["model", "domain", "modality", "grounding", "distraction"], rows, printed=len(rows) <= 24)
    return [
        finished(
            "Grounding against distraction",
            figure,
            f"A point for each model, domain and modality. Correlation: {correlation}.",
        ),
        _with_readable_only(table, cells),
    ]


@styled
def relation_figure(title: str, relation: Relation, x: str, y: str) -> Figure:
    if not relation.points:
        return Figure(title, "")
    figure, (axes,) = panels(width=3.8)
    for number, (name, point) in enumerate(relation.points.items()):
        axes.plot(*point, ls="", markersize=6, label=name, **mark(number))
    _label(axes, x, y)
    legend(figure, beside=True)
    return finished(title, figure, f"A point for each model. Correlation: {relation.correlation}.")


@styled
def predictor_sections(predictors: Predictors) -> list[Section]:
    title, errors = "Predictors of distraction", predictors.errors
    if not errors:
        return [Table(title, [""], [[predictors.why_not]])]
    figure, (axes,) = panels(width=5.5, height=0.7 + 0.25 * len(errors))
    axes.barh(list(errors), [error.value for error in errors.values()])
    axes.hlines(
        range(len(errors)), *([getattr(e, end) for e in errors.values()] for end in ("low", "high")), INK, linewidth=1
    )
    axes.invert_yaxis()
    axes.set_xlabel("mean absolute error (points), leaving one backbone out")
    percent(axes.xaxis, sign="")
    rows = [[name, f"{100 * e.value:.1f} [{100 * e.low:.1f}, {100 * e.high:.1f}]"] for name, e in errors.items()]
    note = f"Over {predictors.cells} cells. Lines are 95% bootstrap intervals."
    return [finished(title, figure, note), Table("Their errors", ["predictor", "points [95% interval]"], rows)]


def _paired_cells(paired: Paired) -> list[object]:
    return [paired.base, paired.tuned, paired.only_base, paired.only_tuned, f"{paired.p_value:.2g}"]


def _with_readable_only(table: Table, points: Sequence[Cell | Level]) -> Table:
    """Add a column for the readable-only distraction of each row's point, if any reply was unreadable."""
    if not any(point.readable_distraction for point in points):
        return table
    rows = [[*row, at.readable_distraction or at.distraction] for row, at in zip(table.rows, points, strict=True)]
    return table._replace(header=[*table.header, "readable only"], rows=rows)


def _setting(level: Level) -> str:
    parts = [f"blur {level.blur:g}"] if level.blur else []
    if level.downscale != 1:
        parts.append(f"scale {level.downscale:g}")
    return ", ".join(parts) or "intact"


def _rate_points(axes: Axes, points: Sequence[Any], label: str, color: str, **style: Any) -> None:
    if points:
        x, y = ([getattr(point, name) for point in points] for name in ("grounding", "distraction"))
        xs, ys = [rate.rate for rate in x], [rate.rate for rate in y]
        axes.hlines(ys, [rate.low for rate in x], [rate.high for rate in x], color, linewidth=0.8, alpha=0.35)
        axes.vlines(xs, [rate.low for rate in y], [rate.high for rate in y], color, linewidth=0.8, alpha=0.35)
        axes.plot(xs, ys, ls="", color=color, label=label, **style)


def _label(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    percent(axes.xaxis, axes.yaxis)

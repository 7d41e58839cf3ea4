"""The parts of a report that show the controls and the relations across runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from mogr.measure.controls import Knob, Level, Placebos
from mogr.measure.correlation import Correlation
from mogr.measure.relations import Cell, Predictors, Relation
from mogr.report.page import Figure, Section, Table
from mogr.report.plots import panels, rate_bars, styled, svg

MARKERS = {"vision": "o", "text": "s"}


def correlations_table(found: Mapping[str, tuple[Correlation, str]]) -> Table:
    rows = [[name, *pair] for name, pair in found.items()]
    return Table("Correlations", ["", "Pearson's r [95% bootstrap interval]", "in the MoGround paper"], rows)


def placebo_sections(placebos: Mapping[str, Placebos]) -> list[Section]:
    if not placebos:
        return []
    flips = [[name, kind, rate] for name, each in placebos.items() for kind, rate in each.flips.items()]
    tests = [
        [name, contrast, paired.only_base, paired.only_tuned, f"{paired.p_value:.2g}"]
        for name, each in placebos.items()
        for contrast, paired in each.contrasts.items()
    ]
    bars = rate_bars({"Flips by caption": {name: each.flips for name, each in placebos.items()}})
    return [
        Figure("Placebo captions", bars, "Each model on the same v-right items. Lines are Wilson 95% intervals."),
        Table("Flips by caption", ["model", "caption", "flips"], flips),
        Table("Placebos, paired", ["model", "captions", "only the first flips", "only the second", "McNemar p"], tests),
    ]


@styled
def knob_sections(knobs: Mapping[str, Knob]) -> list[Section]:
    if not knobs:
        return []
    figure, (axes,) = panels(width=6.5, height=4)
    for number, (name, knob) in enumerate(knobs.items()):
        shown = [level for level in knob.levels if level.distraction.total]
        _rate_points(axes, shown, color=f"C{number}", label=name)
        for level in shown:
            _tag(axes, _setting(level), level.grounding.rate, level.distraction.rate)
    _finish(axes, "v-grounding", "v-distraction")
    rows = [[name, _setting(at), at.grounding, at.distraction] for name, knob in knobs.items() for at in knob.levels]
    return [
        Figure("The grounding knob", svg(figure), "Lines are Wilson 95% intervals."),
        Table("Levels of the knob", ["model", "pictures", "v-grounding", "v-distraction"], rows),
    ]


@styled
def cell_sections(cells: Sequence[Cell], correlation: Correlation) -> list[Section]:
    if not cells:
        return []
    figure, (axes,) = panels(width=7.5, height=4)
    for number, model in enumerate(dict.fromkeys(cell.model for cell in cells)):
        for label, marker in MARKERS.items():
            own = [cell for cell in cells if (cell.model, cell.label) == (model, label)]
            _rate_points(axes, own, color=f"C{number}", marker=marker, label=f"{model}, {label}")
    _finish(axes, "grounding", "distraction")
    rows = [[cell.model, cell.domain, cell.label, cell.grounding, cell.distraction] for cell in cells]
    return [
        Figure(
            "Grounding against distraction", svg(figure), f"A point for each model, domain and modality: {correlation}."
        ),
        Table("Cells", ["model", "domain", "modality", "grounding", "distraction"], rows, printed=len(rows) <= 24),
    ]


@styled
def relation_figure(title: str, relation: Relation, x: str, y: str) -> Figure:
    if not relation.points:
        return Figure(title, "")
    figure, (axes,) = panels(width=6.5, height=3.4)
    for name, point in relation.points.items():
        axes.plot(*point, "o", label=name)
    _finish(axes, x, y)
    return Figure(title, svg(figure), f"A point for each model: {relation.correlation}.")


@styled
def predictor_sections(predictors: Predictors) -> list[Section]:
    title, errors = "Predictors of distraction", predictors.errors
    if not errors:
        return [Table(title, [""], [[predictors.why_not]])]
    figure, (axes,) = panels(width=6.5, height=0.9 + 0.3 * len(errors))
    axes.barh(list(errors), [error.value for error in errors.values()])
    axes.hlines(range(len(errors)), *([getattr(e, end) for e in errors.values()] for end in ("low", "high")), "#1c2128")
    axes.invert_yaxis()
    axes.set_xlabel("mean absolute error, leaving one backbone out")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    rows = [[name, f"{100 * e.value:.1f} [{100 * e.low:.1f}, {100 * e.high:.1f}]"] for name, e in errors.items()]
    note = f"Over {predictors.cells} cells. Lines are 95% bootstrap intervals."
    return [Figure(title, svg(figure), note), Table("Their errors", ["predictor", "points [95% interval]"], rows)]


def _setting(level: Level) -> str:
    parts = [f"blur {level.blur:g}"] * bool(level.blur) + [f"scale {level.downscale:g}"] * (level.downscale != 1)
    return ", ".join(parts) or "intact"


def _rate_points(axes: Axes, points: Sequence[Any], color: str, label: str, marker: str = "o") -> None:
    if points:
        x, y = ([getattr(point, name) for point in points] for name in ("grounding", "distraction"))
        xs, ys = [rate.rate for rate in x], [rate.rate for rate in y]
        axes.hlines(ys, [rate.low for rate in x], [rate.high for rate in x], color, linewidth=0.8, alpha=0.35)
        axes.vlines(xs, [rate.low for rate in y], [rate.high for rate in y], color, linewidth=0.8, alpha=0.35)
        axes.plot(xs, ys, marker, color=color, label=label)


def _tag(axes: Axes, text: str, *place: Any) -> None:
    axes.annotate(text, place, xytext=(4, 4), textcoords="offset points", fontsize=8)


def _finish(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1))
    if axes.lines:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=8)

"""The tables and figures of `mogr study`."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes

from mogr.report.cells import Cell, Number
from mogr.report.page import Figure, Section, Table
from mogr.report.plots import INK, finished, legend, mark, panels, percent, rate_bars, styled
from mogr.stats import Paired
from mogr.studies.controls import DegradationLevel, DegradationSweep, PlaceboComparison
from mogr.studies.correlation import Correlation
from mogr.studies.cross_report import cross_sections
from mogr.studies.relations import GroundingCell, PredictorComparison, Relation
from mogr.studies.results import Study


def study_sections(result: Study, layers: Sequence[Section]) -> list[Section]:
    """Return every table and figure of `study`, with the paired comparisons first.

    Args:
        result: The study.
        layers: The sections on the models' layers, which are drawn straight from the runs.
    """
    sections = [
        vectors_table(result.vectors),
        *cross_sections(result.tables),
        *placebo_sections(result.placebos),
        *degradation_sections(result.knob),
    ]
    if result.cells or result.knob or result.commit_depth.points:
        sections += [
            correlations_table(result),
            *cell_sections(result.cells, result.grounding),
            relation_figure("Asymmetry", result.asymmetry, "t- minus v-grounding", "v- minus t-distraction"),
            *predictor_sections(result.predictors),
            relation_figure("Commit depth", result.commit_depth, "v-grounding", "commit depth"),
        ]
    names = ["command", "model", "data", "settings", "images", "captions"]
    runs = [[each.folder, *(getattr(each, name) for name in names)] for each in result.runs]
    note = "A run's settings are those in which it differs from another run of its command."
    return [*sections, *layers, Table("The runs", ["run", *names], runs, note, printed=len(runs) <= 12)]


def correlations_table(result: Study) -> Table:
    """Return a table of the study's correlations, each beside the one that the MoGround paper reports."""
    correlations = [
        ("grounding with distraction, over the cells", result.grounding, -0.90),
        ("the same, without the cells at ceiling", result.grounding_below_ceiling, None),
        ("asymmetry with t- minus v-grounding, over the models", result.asymmetry.correlation, 0.86),
        ("commit depth with grounding, over the models", result.commit_depth.correlation, 0.88),
        *(
            (f"grounding with distraction, over degraded images, {name}", sweep.correlation, -0.91)
            for name, sweep in result.knob.items()
        ),
    ]
    header = ["", "Pearson's r [95% bootstrap interval]", "n", "in the MoGround paper", "why there is no r"]
    rows: list[list[Cell]] = [
        [name, found.r, found.points, Number(published, "+.2f"), found.why_not or ""]
        for name, found, published in correlations
    ]
    if all(found.r for _, found, _ in correlations):
        return Table("Correlations", header[:-1], [row[:-1] for row in rows])
    return Table("Correlations", header, rows)


def vectors_table(vectors: Mapping[str, Mapping[str, Paired]]) -> Table:
    """Return a table that sets each model with an adapter beside its base model."""
    rows = [
        [name, measure.replace("_", "-"), *_paired_cells(paired)]
        for name, each in vectors.items()
        for measure, paired in each.items()
    ]
    header = ["model", "", "base", "with the adapter", "only the base is wrong", "only the adapter", "p"]
    note = "Both rates are on the items that the base model solves."
    return Table("Each adapter beside its base model, paired", header, rows, note)


def placebo_sections(placebos: Mapping[str, PlaceboComparison]) -> list[Section]:
    """Return a figure and tables of each model's distraction under each kind of caption."""
    if not placebos:
        return []
    kinds = list(dict.fromkeys(kind for each in placebos.values() for kind in each.flips))
    flips: list[list[Cell]] = [
        [title, *(rates.get(kind) for kind in kinds)]
        for name, each in placebos.items()
        for title, rates in ((name, each.flips), (f"{name}, readable only", each.readable_flips))
        if rates
    ]
    tests = [
        [name, contrast, *_paired_cells(paired)]
        for name, each in placebos.items()
        for contrast, paired in each.contrasts.items()
    ]
    header = ["model", "captions", "the first", "the second", "only the first distracts", "only the second", "p"]
    bars = {name: {f"{kind}\ncaption": rate for kind, rate in each.flips.items()} for name, each in placebos.items()}
    note = (
        "For each model, every kind of caption is measured on the same items, which it answers correctly without one. "
        "Lines are Wilson 95% intervals."
    )
    return [
        rate_bars("Placebo captions", {"distraction": bars}, note),
        Table(
            "Placebo captions, paired", header, tests, "Each row compares the distraction under two kinds of caption."
        ),
        Table("Distraction by kind of caption", ["model", *kinds], flips),
    ]


@styled
def degradation_sections(sweeps: Mapping[str, DegradationSweep]) -> list[Section]:
    """Return a figure and tables of each model's grounding and distraction as its images are degraded."""
    if not sweeps:
        return []
    figure, all_axes = panels(len(sweeps), 3.8 if len(sweeps) == 1 else 2.4, 2.5, across=3, sharex=True, sharey=True)
    settings = list(dict.fromkeys(str(level) for sweep in sweeps.values() for level in sweep.levels))
    for axes, (name, sweep) in zip(all_axes, sweeps.items(), strict=True):
        for level in sweep.levels:
            if level.distraction.total:
                _rate_points(axes, [level], str(level), **mark(settings.index(str(level))))
        axes.set_title("\n".join(textwrap.wrap(name, 32)), fontsize=8)
        axes.tick_params(labelbottom=True)
        _label(axes, "v-grounding", "v-distraction" if axes.get_subplotspec().is_first_col() else "")
    legend(figure)
    levels = [(name, at) for name, sweep in sweeps.items() for at in sweep.levels]
    rows: list[list[Cell]] = [[name, str(at), at.grounding, at.distraction] for name, at in levels]
    table = Table("Each level of degradation", ["model", "pictures", "v-grounding", "v-distraction"], rows)
    pairs = [[name, str(at), *_paired_cells(at.paired)] for name, at in levels if at.paired]
    header = ["model", "pictures", "the sharpest", "these", "wrong only on the sharpest", "only on these", "p"]
    return [
        Table(
            "Degraded images beside the sharpest, paired",
            header,
            pairs,
            "Each row compares v-distraction on the items that the model solves at both levels.",
        ),
        finished(
            "Distraction as the images get worse",
            figure,
            "Each point is one level of blur or downscaling. Lines are Wilson 95% intervals.",
        ),
        _with_readable_only(table, [at for _, at in levels]),
    ]


@styled
def cell_sections(cells: Sequence[GroundingCell], correlation: Correlation) -> list[Section]:
    """Return a figure and a table of the cells' grounding and distraction, whose correlation is given."""
    if not cells:
        return []
    figure, (axes,) = panels(width=4.2, height=3.2)
    for number, model in enumerate(dict.fromkeys(cell.model for cell in cells)):
        for label, fill in (("vision", "full"), ("text", "none")):
            own = [cell for cell in cells if (cell.model, cell.label) == (model, label)]
            _rate_points(axes, own, f"{model}, {label}", fillstyle=fill, **mark(number))
    _label(axes, "grounding", "distraction")
    legend(figure, beside=True)
    rows: list[list[Cell]] = [[cell.model, cell.domain, cell.label, cell.grounding, cell.distraction] for cell in cells]
    table = Table("Cells", ["model", "domain", "modality", "grounding", "distraction"], rows, printed=len(rows) <= 24)
    note = f"Each point is one model on one domain and one modality. Correlation: {correlation}."
    figures = [finished("Grounding against distraction", figure, note)] if len(cells) > 1 else []
    return [*figures, _with_readable_only(table, cells)]


@styled
def relation_figure(title: str, relation: Relation, x: str, y: str) -> Figure:
    """Return a scatter plot of a relation across two or more models. `x` and `y` name its two measures."""
    if len(relation.points) < 2:
        return Figure(title, "")
    figure, (axes,) = panels(width=3.8)
    for number, (name, point) in enumerate(relation.points.items()):
        axes.plot(*point, ls="", markersize=6, label=name, **mark(number))
    _label(axes, x, y)
    legend(figure, beside=True)
    return finished(title, figure, f"Each point is one model. Correlation: {relation.correlation}.")


@styled
def predictor_sections(predictors: PredictorComparison) -> list[Section]:
    """Return a figure and a table of the predictors' errors, or a table that says why there are none."""
    title, errors = "Predictors of distraction", predictors.errors
    if not errors:
        return [Table(title, [""], [[f"They cannot be compared: {predictors.why_not}."]])]
    figure, (axes,) = panels(width=5.5, height=0.7 + 0.25 * len(errors))
    axes.barh(list(errors), [error.value for error in errors.values()])
    axes.hlines(
        range(len(errors)), *([getattr(e, end) for e in errors.values()] for end in ("low", "high")), INK, linewidth=1
    )
    axes.invert_yaxis()
    axes.set_xlabel("mean absolute error (points), leaving one backbone out")
    percent(axes.xaxis, sign="")
    rows: list[list[Cell]] = [
        [name, Number(100 * error.value, ".1f", interval=(100 * error.low, 100 * error.high))]
        for name, error in errors.items()
    ]
    note = (
        f"Each measure predicts the distraction in {predictors.cells} cells, by a line that is fitted to the other "
        "backbones' cells. A shorter bar is better. Lines are 95% bootstrap intervals."
    )
    header = ["predictor", "mean absolute error in percentage points [95% interval]"]
    return [finished(title, figure, note), Table("The predictors' errors", header, rows)]


def _paired_cells(paired: Paired) -> list[Cell]:
    return [paired.base, paired.tuned, paired.only_base, paired.only_tuned, Number(paired.p_value, ".2g")]


def _with_readable_only(table: Table, points: Sequence[GroundingCell | DegradationLevel]) -> Table:
    """Add a column for the readable-only distraction of each row's point, if any reply was unreadable."""
    if not any(point.readable_distraction for point in points):
        return table
    rows = [[*row, at.readable_distraction or at.distraction] for row, at in zip(table.rows, points, strict=True)]
    return table._replace(header=[*table.header, "readable only"], rows=rows)


def _rate_points(axes: Axes, points: Sequence[Any], label: str, color: str, **style: Any) -> None:
    if points:
        x, y = ([getattr(point, name) for point in points] for name in ("grounding", "distraction"))
        xs, ys = [rate.rate for rate in x], [rate.rate for rate in y]
        axes.hlines(ys, [rate.low for rate in x], [rate.high for rate in x], color, linewidth=0.8, alpha=0.35)
        axes.vlines(xs, [rate.low for rate in y], [rate.high for rate in y], color, linewidth=0.8, alpha=0.35)
        axes.plot(xs, ys, ls="", color=color, label=label, **style)


def _label(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y)
    percent(axes.xaxis, intervals=5)
    percent(axes.yaxis)

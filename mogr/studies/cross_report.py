"""The tables across runs as a report shows them, with the figures that are drawn from them."""

from collections.abc import Mapping, Sequence

from mogr.report.cells import Cell
from mogr.report.page import Figure, Section, Table
from mogr.report.plots import finished, legend, mark, panels, percent, rate_bars, styled
from mogr.stats import Estimate
from mogr.studies import measures
from mogr.studies.cross_tables import CrossRow, CrossTable
from mogr.studies.measures import MEASURES, Measure

DRAWN = {
    measures.METHOD_DISTRACTION["v"]: "v-distraction",
    measures.DISTRACTION["v"]: "v-distraction",
    measures.DOMAIN_DISTRACTION["v"]: "v-distraction",
    measures.DOMAIN_DISTRACTION["t"]: "t-distraction",
    measures.AUDITED["vo"]: "accuracy without the question",
}
"""The tables that are also drawn as bars, each with the name of its y axis."""
MAX_SERIES = 14


def cross_sections(tables: Mapping[str, CrossTable]) -> list[Section]:
    """Return each table across runs, followed by its figure if it has one."""
    sections: list[Section] = []
    for measure in (measure for measure in MEASURES if measure.title in tables):
        sections.append(_table(measure, tables[measure.title]))
        if measure in DRAWN:
            sections.append(_bars(measure, tables[measure.title]))
        elif measure == measures.SWEEP_ACCURACY:
            sections.append(_sweeps(tables))
    return sections


def row_name(row: CrossRow, rows: Sequence[CrossRow]) -> str:
    """Return a row's model and method, as far as they tell it from the other rows, and its settings."""
    parts = [row.model] if len({other.model for other in rows}) > 1 or not row.method else []
    if row.method and (not parts or len({other.method for other in rows}) > 1):
        parts.append(row.method)
    return ", ".join(parts) + (f" ({row.settings})" if row.settings else "")


def _table(measure: Measure, table: CrossTable) -> Table:
    rows = table.rows
    several_seeds = len({seed for row in rows for seed in row.seeds}) > 1
    headings: dict[str, list[Cell]] = {
        "model": [row.model for row in rows],
        "method": [row.method for row in rows],
        "settings": [row.settings for row in rows],
        "seeds": [", ".join(map(str, row.seeds)) if several_seeds else "" for row in rows],
        "chosen": [row.chosen for row in rows],
    }
    columns = [(name, column) for name, column in headings.items() if any(column)]
    numbers = [(name, [row.cells.get(name) for row in rows]) for name in table.columns]
    if any(row.mean for row in rows):
        numbers.append((f"mean of the {len(table.columns)} benchmarks", [row.mean for row in rows]))
    columns += [(name, [cell.as_number() if cell else None for cell in column]) for name, column in numbers]
    header, cells = [name for name, _ in columns], list(zip(*(column for _, column in columns), strict=True))
    return Table(measure.title, header, cells, " ".join([table.note, *_notes_on_means(rows)]), measure.printed)


def _notes_on_means(rows: Sequence[CrossRow]) -> list[str]:
    notes = []
    if any(len(row.seeds) > 1 for row in rows):
        notes.append("A row with several seeds is their mean, and its interval allows for other items and other seeds.")
    if any(row.backbones or row.mean for row in rows):
        notes.append(
            "A mean over backbones or benchmarks weighs each alike and mixes no settings. Its interval is the mean of "
            "theirs, and holds for these very backbones and benchmarks, not for others."
        )
    if any(cell.deviation is not None for row in rows for cell in row.cells.values()):
        notes.append("After ± comes the standard deviation over the seeds or the backbones.")
    return notes


def _bars(measure: Measure, table: CrossTable) -> Figure:
    """Draw each model or, if they would need more colours than a reader can tell apart, only their means."""
    note = f"{table.note} Lines are 95% intervals."
    for means in (False, True):
        rows = [row for row in table.rows if bool(row.backbones) == means]
        series: dict[str, dict[str, Estimate]] = {}
        for row in rows:
            for column, cell in row.cells.items():
                name, group = row_name(row, rows), column
                if len(table.columns) == 1:  # The models then take the place of the benchmarks.
                    name, group = ", ".join(filter(None, (row.method, row.settings))), row.model
                series.setdefault(name or "default", {})[group] = Estimate(cell.value, cell.low, cell.high)
        if len(series) <= MAX_SERIES:
            where = f"This is on {table.columns[0]}. " if len(table.columns) == 1 else ""
            return rate_bars(measure.title, {DRAWN[measure]: series}, where + note)
    return Figure(measure.title, "")


@styled
def _sweeps(tables: Mapping[str, CrossTable]) -> Figure:
    drawn = {"v-distraction, paired": measures.SWEEP_DISTRACTION, "accuracy": measures.SWEEP_ACCURACY}
    figure, all_axes = panels(2)
    names: dict[str, int] = {}
    for axes, (axis, measure) in zip(all_axes, drawn.items(), strict=True):
        rows = [row for row in tables[measure.title].rows if not row.backbones] if measure.title in tables else []
        for row in rows:
            cells = sorted((float(w), cell.value, cell.low, cell.high) for w, cell in row.cells.items())
            grid, values, lows, highs = zip(*cells, strict=True)
            style = mark(names.setdefault(name := row_name(row, rows), len(names)))
            axes.plot(grid, values, label=name, **style)
            axes.fill_between(grid, lows, highs, color=style["color"], alpha=0.1, linewidth=0)
        axes.set(xlabel="strength w", ylabel=axis)
        percent(axes.yaxis)
    all_axes[0].set_ylim(bottom=0)
    legend(figure)
    note = (
        "These are on the selection data, and the bands are 95% intervals. Accuracy is the mean over the capability "
        "benchmarks or, for a run without any, on the selection split from each item's own modality alone."
    )
    return finished("Distraction and capability against w", figure, note)

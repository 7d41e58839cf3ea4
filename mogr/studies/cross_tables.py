"""Lays measurements out as models × benchmarks, with means over seeds, backbones and benchmarks."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

from mogr.studies.differences import Described, differences, label, without_implied
from mogr.studies.measured import Measured, mean_of, mean_over_seeds
from mogr.studies.measures import Measure
from mogr.studies.observations import group_by


@dataclass(frozen=True)
class Measurement:
    """One cell that one run gives to a table."""

    measure: Measure
    column: str
    cell: Measured
    run: str
    model: str
    setup: Described
    """How the model was run."""
    method: str = ""
    """What was done to the model or to the options, such as `vector` or `cluster`."""
    method_settings: Described = field(default_factory=dict)
    seed: int | None = None
    """The seed, if the cell depends on one."""
    chosen: str = ""
    """The setting that the method chose on the selection data."""
    is_backbone: bool = True
    """Whether the model counts in a mean over backbones. A heuristic baseline does not."""


@dataclass(frozen=True)
class CrossRow:
    """One model under one method and one set of settings, or the mean of several such rows."""

    model: str
    method: str
    settings: str
    """The settings in which this row differs from others of its table."""
    seeds: list[int]
    """The seeds that every cell of the row is the mean over."""
    chosen: str
    cells: dict[str, Measured]
    backbones: list[str]
    """For a mean over backbones, those that every cell of the row is the mean over."""
    mean: Measured | None = None
    """The mean over all the table's benchmarks. It is None unless there are several, and the row has every one."""


@dataclass(frozen=True)
class CrossTable:
    """One measure, with a row for each model and a column for each benchmark or domain."""

    note: str
    columns: list[str]
    rows: list[CrossRow]


def cross_tables(measurements: Iterable[Measurement], notes: list[str]) -> dict[str, CrossTable]:
    """Return a table for each measure, by its title.

    Args:
        measurements: The cells of all the runs. One that several runs give counts once.
        notes: A sentence is added to this list for each pair of runs that give different values for one cell.
    """
    tables = {}
    for measure, own in group_by(measurements, lambda each: each.measure).items():
        columns = list(dict.fromkeys(each.column for each in own))
        rows = _rows(own, notes)
        rows += _backbone_means(rows, {each.model for each in own if each.is_backbone})
        if measure.by_benchmark and len(columns) > 1:
            rows = [_with_mean(row) if len(row.cells) == len(columns) else row for row in rows]
        tables[measure.title] = CrossTable(measure.note, columns, rows)
    return tables


def _rows(measurements: Sequence[Measurement], notes: list[str]) -> list[CrossRow]:
    labels = _labels(measurements)
    rows = []
    for model, of_model in group_by(enumerate(measurements), lambda pair: pair[1].model).items():
        for (settings, method), alike in group_by(of_model, lambda pair: (labels[pair[0]], pair[1].method)).items():
            by_column = group_by((each for _, each in alike), lambda each: each.column)
            columns = [_one_for_each_seed(same, notes) for same in by_column.values()]
            # Columns that were run with other seeds get a row of their own, so that a row names the seeds of all.
            for seeds, same in group_by(columns, lambda column: tuple(each.seed for each in column)).items():
                cells = {column[0].column: _over_seeds([each.cell for each in column]) for column in same}
                chosen = "; ".join(dict.fromkeys(each.chosen for column in same for each in column if each.chosen))
                numbers = [seed for seed in seeds if seed is not None]
                rows.append(CrossRow(model, method, settings, numbers, chosen, cells, []))
    return rows


def _labels(measurements: Sequence[Measurement]) -> list[str]:
    """A method's settings are compared only with those of the same method, since another method has none of them."""
    found: list[dict[str, str]] = [{} for _ in measurements]
    numbered = list(enumerate(measurements))
    for group in group_by(numbered, lambda pair: pair[1].is_backbone).values():
        for (at, _), own in zip(group, differences([(each.model, each.setup) for _, each in group]), strict=True):
            found[at] |= own
    for group in group_by(numbered, lambda pair: pair[1].method).values():
        differing = without_implied(differences([(each.model, each.method_settings) for _, each in group]))
        for (at, _), own in zip(group, differing, strict=True):
            found[at] |= own
    return list(map(label, found))


def _one_for_each_seed(measurements: Sequence[Measurement], notes: list[str]) -> list[Measurement]:
    kept = []
    for first, *repeats in group_by(measurements, lambda each: each.seed).values():
        kept.append(first)
        for other in repeats:
            note = (
                f"{first.run} and {other.run} measure the same thing under the same settings, and their results "
                "differ. The tables use the first."
            )
            if other.cell != first.cell and note not in notes:
                notes.append(note)
    return sorted(kept, key=lambda each: each.seed or 0)


def _over_seeds(cells: Sequence[Measured]) -> Measured:
    return mean_over_seeds(cells) if len(cells) > 1 else cells[0]


def _backbone_means(rows: Sequence[CrossRow], backbones: set[str]) -> list[CrossRow]:
    """Return the means over the backbones that share a method and its settings. Each row names who is in it."""
    means = []
    own = (row for row in rows if row.model in backbones)
    for (settings, method), alike in group_by(own, lambda row: (row.settings, row.method)).items():
        columns: dict[str, dict[str, Measured]] = {}
        for row in alike:
            for column, cell in row.cells.items():
                columns.setdefault(column, {})[row.model] = cell
        for members, same in group_by(columns.items(), lambda pair: tuple(pair[1])).items():
            if len(members) > 1:
                name = f"{len(members)} backbones" if len(members) == len(backbones) else ", ".join(members)
                cells = {column: mean_of(list(by_model.values())) for column, by_model in same}
                means.append(CrossRow(f"mean of {name}", method, settings, [], "", cells, list(members)))
    return means


def _with_mean(row: CrossRow) -> CrossRow:
    return replace(row, mean=replace(mean_of(list(row.cells.values())), deviation=None))

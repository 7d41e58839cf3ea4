"""A table as CSV and as LaTeX. In both, a number's interval, counts and p-value have columns of their own."""

import csv
import io
import re
from collections.abc import Sequence

from mogr.data.export import safe_cell
from mogr.report.cells import Cell, as_number, cell_text
from mogr.report.latex import tabular
from mogr.report.number import Number, p_value_text

_LEGEND = re.compile(r" ?\[95%[\w ]* interval\]( count/total)?")
"""The part of a column's name that explains the brackets in its cells."""


def csv_text(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    """Return a table as CSV. Numbers are not rounded, and a percentage is a fraction, as in `results.json`."""
    names, columns = [], []
    for name, cells in zip(header, zip(*rows, strict=True), strict=True):
        for part, column in _split(list(map(_csv_parts, cells))).items():
            names.append(safe_cell(f"{_LEGEND.sub('', name)} {part}".strip()))
            columns.append(column)
    text = io.StringIO()
    csv.writer(text).writerows([names, *zip(*columns, strict=True)])
    return text.getvalue()


def latex_text(header: Sequence[str], rows: Sequence[Sequence[Cell]]) -> str:
    """Return a table as a LaTeX `tabular` for the booktabs package, with numbers written as the report writes them."""
    names: list[str] = []
    columns: list[list[object]] = []
    groups, alignment = [], ""
    for name, cells in zip(header, zip(*rows, strict=True), strict=True):
        parts = _split(list(map(_latex_parts, cells)))
        columns += parts.values()
        if len(parts) > 1:
            names += parts
            groups.append((_LEGEND.sub("", name), len(parts)))
        else:
            names.append(name)
            groups.append(("", 1))
        alignment += "l" if any(isinstance(cell, str) and cell for cell in cells) else "r"
        alignment += "r" * (len(parts) - 1)
    return tabular(names, zip(*columns, strict=True), alignment, groups)


def _split(cells: Sequence[dict[str, object]]) -> dict[str, list[object]]:
    """Return a column for the cells' values, under the name '', and one for each other part that any cell has."""
    names = max(cells, key=len)
    columns = {name: [cell.get(name) for cell in cells] for name in names}
    return {
        name: ["" if part is None else part for part in column]
        for name, column in columns.items()
        if not name or any(part is not None for part in column)
    }


def _csv_parts(cell: Cell) -> dict[str, object]:
    number = as_number(cell)
    if number is None or number.value is None:
        return {"": None if number else safe_cell(cell)}
    low, high = number.interval or (None, None)
    count, total = number.counts or (None, None)
    details = {"low": low, "high": high, "count": count, "total": total, "p": number.p_value}
    return {"": number.value, "unit": number.unit or None, "sd": number.spread, **details}


def _latex_parts(cell: Cell) -> dict[str, object]:
    number = as_number(cell)
    if number is None or number.value is None:
        return {"": cell_text(cell)}
    return {
        "": Number(number.value, number.spec, number.unit, spread=number.spread),
        "95% interval": number.interval_text() or None,
        "count": number.counts_text() or None,
        "p": None if number.p_value is None else p_value_text(number.p_value).removeprefix("p ").removeprefix("= "),
    }

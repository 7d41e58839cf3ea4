"""The values that a table's cells hold, and how each is written out."""

from mogr.report.number import Number
from mogr.report.number import p_value_text as p_value_text
from mogr.stats import Estimate, Rate

Cell = str | int | Number | Rate | Estimate | None
"""A string is always words, whatever it looks like. None is a missing number."""


def as_number(cell: Cell) -> Number | None:
    """Return the cell as a `Number`, or None if it holds words."""
    if isinstance(cell, str):
        return None
    if isinstance(cell, Rate | Estimate):
        return cell.as_number()
    return cell if isinstance(cell, Number) else Number(cell)


def cell_text(cell: Cell) -> str:
    """Return the cell on one line."""
    return str(as_number(cell) or cell)


def cell_parts(cell: Cell) -> list[str]:
    """Return the cell as a value and the smaller lines that go under it."""
    number = as_number(cell)
    return number.parts() if number else [str(cell)]

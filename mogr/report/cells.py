"""The values that a table's cells hold, and how each is written out."""

from dataclasses import dataclass

from mogr.stats import Estimate, Rate

MISSING = "–"


@dataclass(frozen=True)
class Number:
    """A number in a table, with the way to write it and whatever is known of its uncertainty."""

    value: float | None
    """None is written as a dash."""
    spec: str = ","
    """A format specification, such as '.1%', '+.1f' or 'g'. The interval and the spread are written by it too."""
    unit: str = ""
    interval: tuple[float, float] | None = None
    spread: float | None = None
    """A standard deviation, which is written after ±."""
    counts: tuple[int, int] | None = None
    """The count and the total behind a rate."""
    p_value: float | None = None

    def parts(self) -> list[str]:
        """Return the value, then its interval with its counts, then its p-value, as far as it has them."""
        if self.value is None:
            return [MISSING]
        value = format(self.value, self.spec)
        if self.spread is not None:
            value += f" ± {self._bare(self.spread).lstrip('+')}"
        details = []
        if self.interval:
            details.append(f"[{self._bare(self.interval[0])}, {self._bare(self.interval[1])}]")
        if self.counts:
            details.append(f"{self.counts[0]}/{self.counts[1]}")
        test = "" if self.p_value is None else p_value_text(self.p_value)
        return [part for part in (f"{value} {self.unit}".rstrip(), " ".join(details), test) if part]

    def __str__(self) -> str:
        parts = self.parts()
        if self.value is None or self.p_value is None:
            return " ".join(parts)
        return f"{' '.join(parts[:-1])}, {parts[-1]}"

    def _bare(self, number: float) -> str:
        return format(number, self.spec).removesuffix("%")


Cell = str | int | Number | Rate | Estimate | None
"""A string is always words, whatever it looks like. None is a missing number."""


def as_number(cell: Cell) -> Number | None:
    """Return the cell as a `Number`, or None if it holds words."""
    if isinstance(cell, str):
        return None
    if isinstance(cell, Rate):
        interval = None if cell.low is None or cell.high is None else (cell.low, cell.high)
        return Number(cell.rate, ".1%", interval=interval, counts=(cell.count, cell.total))
    if isinstance(cell, Estimate):
        return Number(cell.value, ".2f", interval=(cell.low, cell.high))
    return cell if isinstance(cell, Number) else Number(cell)


def cell_text(cell: Cell) -> str:
    """Return the cell on one line."""
    return str(as_number(cell) or cell)


def cell_parts(cell: Cell) -> list[str]:
    """Return the cell as a value and the smaller lines that go under it."""
    number = as_number(cell)
    return number.parts() if number else [str(cell)]


def p_value_text(p_value: float) -> str:
    """Return a p-value as papers write it."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"

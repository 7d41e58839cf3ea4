"""How a number is written, with its interval, its counts and its p-value."""

from dataclasses import dataclass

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
        details = f"{self.interval_text()} {self.counts_text()}".strip()
        test = "" if self.p_value is None else p_value_text(self.p_value)
        return [part for part in (f"{value} {self.unit}".rstrip(), details, test) if part]

    def interval_text(self) -> str:
        """Return the interval in brackets, or nothing if there is none."""
        return f"[{self._bare(self.interval[0])}, {self._bare(self.interval[1])}]" if self.interval else ""

    def counts_text(self) -> str:
        """Return count/total, or nothing if there are no counts."""
        return f"{self.counts[0]}/{self.counts[1]}" if self.counts else ""

    def __str__(self) -> str:
        parts = self.parts()
        if self.value is None or self.p_value is None:
            return " ".join(parts)
        return f"{' '.join(parts[:-1])}, {parts[-1]}"

    def _bare(self, number: float) -> str:
        return format(number, self.spec).removesuffix("%")


def p_value_text(p_value: float) -> str:
    """Return a p-value as papers write it."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"

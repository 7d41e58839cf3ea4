"""A cell of a table across runs, and the means of such cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev

from mogr.report.cells import Number
from mogr.stats import Z95, Paired, Rate


@dataclass(frozen=True)
class Measured:
    """A rate, a difference between two rates, or a mean of either, with its 95% interval. All are fractions."""

    value: float
    low: float
    high: float
    is_difference: bool = False
    count: int | None = None
    """For one run's rate, the number of items that have the outcome."""
    total: int | None = None
    p_value: float | None = None
    """For one run's paired comparison, the p-value of the exact McNemar test."""
    deviation: float | None = None
    """For a mean over seeds or backbones, their sample standard deviation."""

    @classmethod
    def rate(cls, rate: Rate, p_value: float | None = None) -> "Measured | None":
        """Return a rate with its Wilson interval, or None if it is over no items."""
        if rate.rate is None or rate.low is None or rate.high is None:
            return None
        return cls(rate.rate, rate.low, rate.high, count=round(rate.count), total=rate.total, p_value=p_value)

    @classmethod
    def change(cls, paired: Paired) -> "Measured | None":
        """Return the tuned rate minus the base rate, or None if they are over no items.

        The interval is Agresti and Min's, which adds half an item to each cell of the 2 × 2 table. The plain normal
        interval would have no width when no answer changes.
        """
        if not paired.base.total:
            return None
        total, gained, lost = paired.base.total + 2, paired.only_tuned + 0.5, paired.only_base + 0.5
        centre, reach = (gained - lost) / total, Z95 * math.sqrt(gained + lost - (gained - lost) ** 2 / total) / total
        low, high = max(-1.0, centre - reach), min(1.0, centre + reach)
        return cls(paired.difference, low, high, is_difference=True, p_value=paired.p_value)

    def as_number(self) -> Number:
        """Return the cell as a table writes it: a rate in per cent, and a difference in percentage points."""
        scale, spec = (100, "+.1f") if self.is_difference else (1, ".1%")
        return Number(
            scale * self.value,
            spec,
            interval=(scale * self.low, scale * self.high),
            spread=None if self.deviation is None else scale * self.deviation,
            counts=None if self.count is None or self.total is None else (self.count, self.total),
            p_value=self.p_value,
        )


def mean_of(cells: Sequence[Measured]) -> Measured:
    """Return the mean over these very backbones or benchmarks, with the mean of their intervals.

    Backbones are scored on the same items, so their errors go together. The mean of the intervals allows for that in
    full, where pooling the counts would treat every answer as a new item.
    """
    value, low, high = (fmean(getattr(cell, name) for cell in cells) for name in ("value", "low", "high"))
    return Measured(value, low, high, cells[0].is_difference, deviation=stdev(cell.value for cell in cells))


def mean_over_seeds(cells: Sequence[Measured]) -> Measured:
    """Return the mean over seeds, with an interval that allows both for other items and for other seeds.

    More seeds do not make up for few items, since all seeds share them. Student's interval over the seeds is therefore
    added, in quadrature, to the whole interval of one seed.
    """
    from scipy import stats

    mean = mean_of(cells)
    by_seeds = float(stats.t.ppf(0.975, len(cells) - 1)) * (mean.deviation or 0) / math.sqrt(len(cells))
    low = mean.value - math.hypot(mean.value - mean.low, by_seeds)
    high = mean.value + math.hypot(mean.high - mean.value, by_seeds)
    return replace(mean, low=max(-1.0 if mean.is_difference else 0.0, low), high=min(1.0, high))

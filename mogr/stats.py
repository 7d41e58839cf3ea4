"""The statistics that every feature reports: rates with intervals, paired tests, agreement and the bootstrap.

SciPy, statsmodels and scikit-learn take seconds to import, so each is imported by the function that needs it.
"""

import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

from mogr.report.number import Number

Z95 = NormalDist().inv_cdf(0.975)
"""How many standard errors a normal 95% interval reaches to either side."""


@dataclass(frozen=True)
class Rate:
    """A proportion with its Wilson 95% interval.

    Args:
        count: The number of items that have the outcome.
        total: The number of items. When it is 0, the three fields that follow are None.
        rate: `count` divided by `total`.
        low: The lower end of the interval.
        high: The upper end of the interval.
    """

    count: int
    total: int
    rate: float | None
    low: float | None
    high: float | None

    @classmethod
    def of(cls, outcomes: Iterable[bool]) -> "Rate":
        """Return the share of the outcomes that are true."""
        flags = [bool(outcome) for outcome in outcomes]
        return cls.from_counts(sum(flags), len(flags))

    @classmethod
    def from_counts(cls, count: int, total: int) -> "Rate":
        """Return the rate of `count` items out of `total`."""
        if not total:
            return cls(0, 0, None, None, None)
        return cls(count, total, count / total, *_wilson_interval(count, total))

    def as_number(self) -> Number:
        """Return the rate as tables and sentences write it: a percentage, its interval, and count/total."""
        interval = None if self.low is None or self.high is None else (self.low, self.high)
        return Number(self.rate, ".1%", interval=interval, counts=(self.count, self.total))

    def __str__(self) -> str:
        return str(self.as_number())


@dataclass(frozen=True)
class Estimate:
    """A value with the lower and upper ends of its 95% interval."""

    value: float
    low: float
    high: float

    def as_number(self) -> Number:
        """Return the estimate as tables and sentences write it, to two decimal places."""
        return Number(self.value, ".2f", interval=(self.low, self.high))

    def __str__(self) -> str:
        return str(self.as_number())


@dataclass(frozen=True)
class Agreement:
    """How far two judges agree in their yes-or-no decisions about the same items."""

    rate: Rate
    """The share of the items on which they agree."""
    kappa: float | None
    """Cohen's kappa. It is None if there are no items, or if both judges always give one and the same decision."""

    @classmethod
    def of(cls, pairs: Sequence[tuple[bool, bool]]) -> "Agreement":
        """Return the agreement of the decisions, which come as one (first judge, second judge) pair for each item."""
        from sklearn.metrics import cohen_kappa_score

        rate = Rate.of(first == second for first, second in pairs)
        if len({decision for pair in pairs for decision in pair}) < 2:
            return cls(rate, None)
        return cls(rate, float(cohen_kappa_score(*zip(*pairs, strict=True))))


@dataclass(frozen=True)
class Paired:
    """One yes-or-no outcome, measured on the same items under two models or two treatments."""

    base: Rate
    tuned: Rate
    only_base: int
    """The number of items that have the outcome under the base model and not under the tuned one."""
    only_tuned: int
    """The number of items that have the outcome under the tuned model and not under the base one."""
    p_value: float
    """The p-value of the exact two-sided McNemar test."""

    @classmethod
    def of(cls, outcomes: Iterable[tuple[bool, bool]]) -> "Paired":
        """Return the comparison of the outcomes, which come as one (base, tuned) pair for each item."""
        from statsmodels.stats.contingency_tables import mcnemar

        pairs = list(outcomes)
        only_base = sum(base and not tuned for base, tuned in pairs)
        only_tuned = sum(tuned and not base for base, tuned in pairs)
        # The test ignores the items on which the two agree, which are the table's diagonal.
        p_value = float(mcnemar([[0, only_base], [only_tuned, 0]], exact=True).pvalue)
        return cls(
            Rate.of(base for base, _ in pairs), Rate.of(tuned for _, tuned in pairs), only_base, only_tuned, p_value
        )

    @property
    def difference(self) -> float:
        """The tuned rate minus the base rate, or 0 if there are no items."""
        return (self.only_tuned - self.only_base) / max(1, self.base.total)

    @property
    def standard_error(self) -> float:
        """The standard error of `difference`. Only the items on which the two models differ add to it."""
        total = max(1, self.base.total)
        return math.sqrt(self.only_base + self.only_tuned - (self.only_tuned - self.only_base) ** 2 / total) / total


def bootstrap(
    statistic: Callable[..., ArrayLike],
    samples: Sequence[ArrayLike],
    rng: np.random.Generator | np.random.RandomState,
    *,
    paired: bool = False,
    resamples: int = 2000,
) -> Estimate:
    """Return a statistic of the samples, with its 95% percentile bootstrap interval.

    Args:
        statistic: A function of one array for each sample and of an `axis` keyword, such as `np.mean`. It may return
            NaN for a resample on which it is undefined, and that resample is then left out of the interval.
        samples: The observations, as one or more one-dimensional arrays of at least two values each.
        rng: The seeded generator that draws the resamples.
        paired: Whether the samples describe the same items in the same order, and so are resampled together.
        resamples: How many resamples to draw.
    """
    from scipy import stats

    arrays = [np.asarray(sample, float) for sample in samples]
    with warnings.catch_warnings(action="ignore", category=stats.DegenerateDataWarning):
        drawn = stats.bootstrap(
            arrays, statistic, n_resamples=resamples, batch=50, paired=paired, method="percentile", random_state=rng
        )
    # SciPy's own interval is NaN as soon as one resample is.
    low, high = np.nanpercentile(drawn.bootstrap_distribution, [2.5, 97.5]).tolist()
    return Estimate(np.asarray(statistic(*arrays, axis=-1), float).item(), low, high)


@lru_cache(maxsize=65536)
def _wilson_interval(count: int, total: int) -> tuple[float, float]:
    from statsmodels.stats.proportion import proportion_confint

    low, high = proportion_confint(count, total, method="wilson")
    # Rounding must not leave a rate of exactly 0 or 1 outside its own interval.
    return float(low) if count else 0.0, float(high) if count < total else 1.0

"""Rates with intervals, the paired test, and agreement."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import NormalDist

from scipy.special import bdtr

Z95 = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Rate:
    """A proportion with its Wilson 95% interval. The last three fields are None when `total` is 0."""

    count: int
    total: int
    rate: float | None
    low: float | None
    high: float | None

    @classmethod
    def of(cls, outcomes: Iterable[bool]) -> "Rate":
        flags = [bool(outcome) for outcome in outcomes]
        return cls.from_counts(sum(flags), len(flags))

    @classmethod
    def from_counts(cls, count: int, total: int) -> "Rate":
        if not total:
            return cls(0, 0, None, None, None)
        centre = (count + Z95**2 / 2) / (total + Z95**2)
        reach = Z95 * math.sqrt(count * (total - count) / total + Z95**2 / 4) / (total + Z95**2)
        return cls(
            count, total, count / total, centre - reach if count else 0.0, centre + reach if count < total else 1.0
        )

    def __str__(self) -> str:
        if self.rate is None or self.low is None or self.high is None:
            return "–"
        return f"{self.rate:.1%} [{100 * self.low:.1f}, {100 * self.high:.1f}] {self.count}/{self.total}"


@dataclass(frozen=True)
class Estimate:
    """With its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.2f} [{self.low:.2f}, {self.high:.2f}]"


@dataclass(frozen=True)
class Agreement:
    """Of two judges' yes-or-no verdicts."""

    rate: Rate
    kappa: float | None
    """Cohen's. None if both always give one and the same verdict."""

    @classmethod
    def of(cls, pairs: Sequence[tuple[bool, bool]]) -> "Agreement":
        rate, count = Rate.of(first == second for first, second in pairs), len(pairs)
        first, second = (sum(pair[judge] for pair in pairs) for judge in (0, 1))
        by_chance = first * second + (count - first) * (count - second)
        return cls(rate, (rate.count * count - by_chance) / (count**2 - by_chance) if by_chance < count**2 else None)


@dataclass(frozen=True)
class Paired:
    """One yes-or-no outcome for the same items under two models."""

    base: Rate
    tuned: Rate
    only_base: int
    only_tuned: int
    p_value: float
    """Exact two-sided McNemar test."""

    @classmethod
    def of(cls, outcomes: Iterable[tuple[bool, bool]]) -> "Paired":
        pairs = list(outcomes)
        only_base = sum(base and not tuned for base, tuned in pairs)
        only_tuned = sum(tuned and not base for base, tuned in pairs)
        p_value = min(1.0, 2 * float(bdtr(min(only_base, only_tuned), only_base + only_tuned, 0.5)))
        return cls(
            Rate.of(base for base, _ in pairs), Rate.of(tuned for _, tuned in pairs), only_base, only_tuned, p_value
        )

    @property
    def difference(self) -> float:
        """The tuned rate minus the base rate, or 0 without items."""
        return (self.only_tuned - self.only_base) / max(1, self.base.total)

    @property
    def standard_error(self) -> float:
        """Of `difference`. Only the items on which the two models differ add to it."""
        total = max(1, self.base.total)
        return math.sqrt(self.only_base + self.only_tuned - (self.only_tuned - self.only_base) ** 2 / total) / total

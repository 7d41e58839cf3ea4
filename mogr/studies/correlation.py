"""Correlation and prediction over a few points, with bootstrap intervals."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mogr.stats import Estimate, bootstrap

MIN_POINTS = 5


@dataclass(frozen=True)
class Correlation:
    """The correlation of two measures over some points, or the reason why it cannot be computed."""

    points: int
    r: Estimate | None
    """Pearson's r, with a percentile bootstrap interval over the points."""
    why_not: str | None = None

    @classmethod
    def of(cls, points: Sequence[tuple[float, float]], seed: int) -> "Correlation":
        """Return the correlation of the (x, y) points. The seed fixes the bootstrap's resamples."""
        if len(points) < MIN_POINTS:
            return cls(len(points), None, f"too few points ({len(points)}; {MIN_POINTS} are needed)")
        x, y = np.array(points, float).T
        if np.isnan(_pearson(x, y)):
            return cls(len(points), None, "one of the two measures does not vary")
        return cls(len(points), bootstrap(_pearson, [x, y], np.random.default_rng(seed), paired=True))

    def __str__(self) -> str:
        return f"r = {self.r}, {self.points} points" if self.r else str(self.why_not)


def held_out_errors(x: ArrayLike, y: ArrayLike, groups: Sequence[Hashable]) -> np.ndarray:
    """Return each point's absolute error when its rate is predicted by a line through the other groups' points.

    Args:
        x: The predictor's value at each point. Where it is constant, the other groups' mean rate is predicted.
        y: The rate at each point. Predictions are clipped to lie between 0 and 1.
        groups: The group of each point. One group at a time is held out.
    """
    x, y, errors = np.asarray(x, float), np.asarray(y, float), np.empty(len(groups))
    for group in set(groups):
        held = np.array([each == group for each in groups])
        slope, intercept = np.polyfit(x[~held], y[~held], 1) if np.ptp(x[~held]) > 1e-9 else (0, y[~held].mean())
        errors[held] = abs((slope * x[held] + intercept).clip(0, 1) - y[held])
    return errors


def _pearson(x: np.ndarray, y: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return Pearson's r, or NaN where a measure is constant, as it is in some resamples of a few points."""
    from scipy import stats

    varies = (np.ptp(x, axis=axis) > 1e-12) & (np.ptp(y, axis=axis) > 1e-12)
    with warnings.catch_warnings(action="ignore", category=stats.DegenerateDataWarning):
        return np.where(varies, stats.pearsonr(x, y, axis=axis).statistic, np.nan)

"""Correlation and prediction over a few points, with bootstrap intervals."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from mogr.stats import Estimate

MIN_POINTS = 5
RESAMPLES = 2000


@dataclass(frozen=True)
class Correlation:
    points: int
    r: Estimate | None
    """Pearson's, with a percentile bootstrap interval over the points."""
    why_not: str | None = None

    @classmethod
    def of(cls, points: Sequence[tuple[float, float]], seed: int) -> "Correlation":
        if len(points) < MIN_POINTS:
            return cls(len(points), None, f"too few points ({len(points)}; {MIN_POINTS} are needed)")
        values = np.array(points)
        if np.isnan(r := _pearson(values)):
            return cls(len(points), None, "one of the two measures does not vary")
        low, high = np.nanpercentile(_pearson(values[_resamples(len(values), seed)]), [2.5, 97.5]).tolist()
        return cls(len(points), Estimate(float(r), low, high))

    def __str__(self) -> str:
        return f"r = {self.r}, {self.points} points" if self.r else str(self.why_not)


def held_out_errors(x: ArrayLike, y: ArrayLike, groups: Sequence[Hashable]) -> np.ndarray:
    """[points]: the error in a rate, by a line through the other groups' points. A constant x predicts their mean."""
    x, y, errors = np.asarray(x, float), np.asarray(y, float), np.empty(len(groups))
    for group in set(groups):
        held = np.array([each == group for each in groups])
        slope, intercept = np.polyfit(x[~held], y[~held], 1) if np.ptp(x[~held]) > 1e-9 else (0, y[~held].mean())
        errors[held] = abs((slope * x[held] + intercept).clip(0, 1) - y[held])
    return errors


def bootstrap_mean(values: np.ndarray, seed: int) -> Estimate:
    low, high = np.percentile(values[_resamples(len(values), seed)].mean(-1), [2.5, 97.5]).tolist()
    return Estimate(float(values.mean()), low, high)


def _resamples(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).integers(count, size=(RESAMPLES, count))


def _pearson(points: np.ndarray) -> np.ndarray:
    """[..., points, 2] to [...]. NaN where a coordinate is constant, as it is in some resamples of a few points."""
    centred = points - points.mean(-2, keepdims=True)
    norms = np.where(np.ptp(points, axis=-2) > 1e-12, np.linalg.norm(centred, axis=-2), np.nan)
    return (centred.prod(-1).sum(-1) / norms.prod(-1)).clip(-1, 1)

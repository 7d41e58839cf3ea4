"""The accuracy budget, which rules out a strength that costs too much accuracy."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, mean
from typing import NamedTuple

from mogr.stats import Paired

STANDARD_ERRORS = NormalDist().inv_cdf(0.9)
"""With this allowance for noise, a strength that costs exactly the budget passes nine times in ten."""
MAX_ALLOWANCE = 5.0
"""The most points that noise may excuse. A handful of items would otherwise excuse any loss."""
SIGNIFICANCE = 0.05


class Cost(NamedTuple):
    """The percentage points of accuracy that are lost, with their standard error."""

    points: float
    error: float

    @classmethod
    def of(cls, accuracies: Sequence[Paired]) -> "Cost":
        """Return the mean loss over the paired accuracies, which must be of independent sets of questions."""
        points = -100 * mean(each.difference for each in accuracies)
        error = 100 * math.hypot(*(each.standard_error for each in accuracies)) / len(accuracies)
        return cls(round(points, 9) + 0.0, error)


@dataclass(frozen=True)
class Accuracies:
    """The right answers of the base model and of one strength, on the same selection data."""

    grounded: Paired
    """On the selection split, from each item's grounded modality alone."""
    vision: Paired
    """The same on its vision items. Gains on text items, which mogr may have supplied, must not hide a loss here."""
    vt: Paired
    """On the selection split, from both modalities."""
    capability: dict[str, Paired]
    """On each benchmark's selection slice."""

    def costs(self) -> dict[str, Cost]:
        """Return the losses that the budget applies to: on the benchmarks or, without any, on the selection split."""
        if self.capability:
            return {"benchmark accuracy": Cost.of(list(self.capability.values()))}
        return {
            "accuracy from an item's own modality": Cost.of([self.grounded]),
            "accuracy from the image alone": Cost.of([self.vision]),
        }


@dataclass(frozen=True)
class Budget:
    """The percentage points of accuracy that a strength may cost. The paper's rule makes no allowance for noise."""

    max_cost: float
    allows_noise: bool

    def objection(self, accuracies: Accuracies) -> str | None:
        """Return why a strength with these accuracies is ruled out, such as `costs 4.0 points of ...`, or None."""
        for name, cost in accuracies.costs().items():
            allowance = min(STANDARD_ERRORS * cost.error, MAX_ALLOWANCE) if self.allows_noise else 0.0
            if cost.points > self.max_cost + allowance:
                return f"costs {cost.points:.1f} points of {name}"
        # Sound benchmarks do not excuse clear harm to the data that the vector is meant for.
        selection = {
            "accuracy from an item's own modality": accuracies.grounded,
            "accuracy from the image alone": accuracies.vision,
            "accuracy from both modalities": accuracies.vt,
        }
        for name, paired in selection.items():
            if paired.p_value < SIGNIFICANCE and (points := Cost.of([paired]).points) > self.max_cost:
                return f"costs {points:.1f} points of {name} (p = {paired.p_value:.2g})"
        return None

    def __str__(self) -> str:
        rule = f"A strength may cost up to {self.max_cost:g} percentage points of accuracy (--max-cost)"
        if self.allows_noise:
            return f"{rule}, or somewhat more if chance could explain the loss."
        return f"{rule}."

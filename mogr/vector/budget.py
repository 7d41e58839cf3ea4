"""Whether a strength costs more accuracy than it may."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist, mean
from typing import NamedTuple

from mogr.stats import Paired

STANDARD_ERRORS = NormalDist().inv_cdf(0.9)
"""With this allowance for noise, a strength that costs exactly the budget passes nine times in ten."""
MAX_ALLOWANCE = 5.0
"""In points. A handful of items would otherwise excuse any loss."""
SIGNIFICANCE = 0.05


class Cost(NamedTuple):
    """The points of accuracy that are lost, with their standard error."""

    points: float
    error: float

    @classmethod
    def of(cls, accuracies: Sequence[Paired]) -> "Cost":
        """The mean over independent sets of questions."""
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
        """What the budget applies to: mean benchmark accuracy or, without benchmarks, the selection split's."""
        if self.capability:
            return {"benchmark accuracy": Cost.of(list(self.capability.values()))}
        return {"grounded accuracy": Cost.of([self.grounded]), "v-grounding": Cost.of([self.vision])}


@dataclass(frozen=True)
class Budget:
    """The points of accuracy that a strength may cost. The paper's rule makes no allowance for noise."""

    max_cost: float
    allows_noise: bool

    def objection(self, accuracies: Accuracies) -> str | None:
        """Why the strength may not be used, as a clause such as `costs 4.0 points of ...`. None if it may."""
        for name, cost in accuracies.costs().items():
            allowance = min(STANDARD_ERRORS * cost.error, MAX_ALLOWANCE) if self.allows_noise else 0.0
            if cost.points > self.max_cost + allowance:
                return f"costs {cost.points:.1f} points of {name}"
        # Sound benchmarks do not excuse clear harm to the data that the vector is meant for.
        selection = {
            "grounded accuracy": accuracies.grounded,
            "v-grounding": accuracies.vision,
            "accuracy under vt": accuracies.vt,
        }
        for name, paired in selection.items():
            if paired.p_value < SIGNIFICANCE and (points := Cost.of([paired]).points) > self.max_cost:
                return f"costs {points:.1f} points of {name} (p = {paired.p_value:.2g})"
        return None

    def __str__(self) -> str:
        if self.allows_noise:
            return f"the accuracy budget of {self.max_cost:g} points, plus an allowance for noise"
        return f"the accuracy budget of {self.max_cost:g} points"

"""What goes with distraction across backbones, domains and modalities."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean

import numpy as np
from scipy import special

from mogr.stats import Estimate, Rate, bootstrap
from mogr.studies.correlation import Correlation, held_out_errors
from mogr.studies.observations import Observation, distraction, grounding, group_by, readable_distraction

MIN_BACKBONES = 3
BASELINE = "none (the others' mean)"


@dataclass(frozen=True)
class GroundingCell:
    """One model's grounding and distraction on the items of one domain and one modality."""

    model: str
    backbone: str
    domain: str
    label: str
    grounding: Rate
    distraction: Rate
    predictors: dict[str, float]
    """The value in this cell of each measure that might predict distraction."""
    readable_distraction: Rate | None = None
    """The distraction without the unreadable replies, or None if every reply was readable."""

    @property
    def point(self) -> tuple[float, float]:
        """The cell's grounding and its distraction, as a point to correlate."""
        return self.grounding.count / self.grounding.total, self.distraction.count / self.distraction.total


@dataclass(frozen=True)
class Relation:
    """Two measures with a point for each model, and their correlation."""

    points: dict[str, tuple[float, float]]
    correlation: Correlation

    @classmethod
    def of(cls, points: dict[str, tuple[float, float]], seed: int) -> "Relation":
        """Return the relation of the models' (x, y) points. The seed fixes the bootstrap's resamples."""
        return cls(points, Correlation.of(list(points.values()), seed))


@dataclass(frozen=True)
class PredictorComparison:
    """How well each measure predicts a cell's distraction, or the reason why that cannot be computed."""

    errors: dict[str, Estimate]
    """Each predictor's mean absolute error, from a line fitted without the cell's backbone. The best is first."""
    cells: int
    why_not: str | None = None


def make_cells(rows: Sequence[Observation], min_items: int) -> list[GroundingCell]:
    """Return a cell for each model, domain and modality that has `min_items` items, of which any is solved."""
    groups = group_by(rows, lambda row: (row.model, str(row.item.domain), row.item.label))
    return [
        GroundingCell(
            model.name,
            model.backbone,
            domain,
            label,
            grounding(group),
            distraction(group),
            _predictors(group),
            readable_distraction(group),
        )
        for (model, domain, label), group in groups.items()
        if len(group) >= min_items and any(row.solved for row in group)
    ]


def asymmetry(rows: Sequence[Observation], min_items: int, seed: int) -> Relation:
    """Return the relation, over models, of t- minus v-grounding to v- minus t-distraction.

    Args:
        rows: The observations of all the models.
        min_items: The fewest vision items, and the fewest text items, with which a model gets a point.
        seed: The seed for the correlation's bootstrap interval.
    """
    points = {}
    for name, own in group_by(rows, lambda row: row.model.name).items():
        vision, text = ([row for row in own if row.item.label == label] for label in ("vision", "text"))
        if all(len(part) >= min_items and any(row.solved for row in part) for part in (vision, text)):
            points[name] = _gap(grounding(text), grounding(vision)), _gap(distraction(vision), distraction(text))
    return Relation.of(points, seed)


def compare_predictors(cells: Sequence[GroundingCell], seed: int) -> PredictorComparison:
    """Return how well each predictor foretells the distraction of a backbone that it was not fitted on.

    Args:
        cells: The cells. Only those that have every predictor are used, so that all predictors are scored alike. An
            endpoint's cells lack those that need logits.
        seed: The seed for the bootstrap intervals.
    """
    names = max((list(cell.predictors) for cell in cells), key=len, default=[])
    whole = [cell for cell in cells if len(cell.predictors) == len(names)]
    groups = [cell.backbone for cell in whole]
    if (count := len(set(groups))) < MIN_BACKBONES:
        return PredictorComparison(
            {}, len(whole), f"too few backbones with logits ({count}; {MIN_BACKBONES} are needed)"
        )
    columns = {name: [cell.predictors[name] for cell in whole] for name in names} | {BASELINE: [0.0] * len(whole)}
    targets = [cell.point[1] for cell in whole]
    errors = {
        name: bootstrap(np.mean, [held_out_errors(x, targets, groups)], np.random.default_rng(seed))
        for name, x in columns.items()
    }
    return PredictorComparison(dict(sorted(errors.items(), key=lambda pair: pair[1].value)), len(whole))


def _gap(first: Rate, second: Rate) -> float:
    return first.count / first.total - second.count / second.total


def _predictors(rows: Sequence[Observation]) -> dict[str, float]:
    found = {
        "grounding": mean(float(row.solved) for row in rows),
        "caption length": mean(float(row.item.caption_words) for row in rows),
        "question length": mean(float(row.item.question_words) for row in rows),
    }
    if parameters := rows[0].model.parameters:
        found["log parameter count"] = math.log10(parameters)
    if all(row.logits for row in rows):
        shares = [special.softmax(row.logits) for row in rows]
        found["confidence"] = float(np.mean([share.max() for share in shares]))
        found["entropy"] = float(np.mean([special.entr(share).sum() for share in shares]))
    return found

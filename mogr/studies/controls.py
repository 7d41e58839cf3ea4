"""Comparisons on the same items: placebo captions, degraded images, and an adapter beside its base model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from mogr.evaluation.profiles import PLACEBOS
from mogr.stats import Paired, Rate
from mogr.studies.correlation import Correlation
from mogr.studies.observations import (
    Observation,
    distraction,
    grounding,
    group_by,
    paired_distraction,
    readable_distraction,
)

CONTRASTS = (*(("true", kind) for kind in PLACEBOS), ("mismatched", "neutral"), ("scrambled", "neutral"))


@dataclass(frozen=True)
class PlaceboComparison:
    """One model's distraction under the true captions and under each kind of placebo."""

    flips: dict[str, Rate]
    """The distraction under each kind of caption, on the items that the model solves in the runs of every kind."""
    contrasts: dict[str, Paired]
    """The paired tests between kinds of caption. In 'true vs neutral', `base` is the true caption."""
    readable_flips: dict[str, Rate] | None = None
    """The same rates on the items whose every reply was readable, or None if all were."""


@dataclass(frozen=True)
class DegradationLevel:
    """One model's grounding and distraction on images that are blurred or downscaled by one amount."""

    blur: float
    downscale: float
    grounding: Rate
    distraction: Rate
    """The distraction on the items that are solved at this level, as in the MoGround paper."""
    paired: Paired | None = None
    """The sharpest level's distraction (`base`) and this one's, on the items solved at both. The sharpest has None."""
    readable_distraction: Rate | None = None
    """The distraction without the unreadable replies, or None if every reply was readable."""

    def __str__(self) -> str:
        parts = [f"blur {self.blur:g}"] if self.blur else []
        if self.downscale != 1:
            parts.append(f"scale {self.downscale:g}")
        return ", ".join(parts) or "intact"


@dataclass(frozen=True)
class DegradationSweep:
    """One model on ever worse images, which lowers its grounding: the "grounding knob" of the MoGround paper."""

    levels: list[DegradationLevel]
    """The levels from the sharpest on, measured on the vision items that all of them have."""
    correlation: Correlation
    """The correlation of grounding with distraction over the levels."""
    left_out: int
    """The number of levels that are left out because they lack some of those items."""


def compare_placebos(rows: Sequence[Observation]) -> PlaceboComparison | None:
    """Compare the kinds of caption in one model's observations on intact images. Return None if there is one kind."""
    by_kind = group_by((row for row in rows if row.solved), lambda row: row.item.placebo)
    flips = {
        kind: {row.item.key: row.distracted for row in by_kind[kind]} for kind in ("true", *PLACEBOS) if kind in by_kind
    }
    if len(flips) < 2 or not (keys := set.intersection(*map(set, flips.values()))):
        return None
    contrasts = {
        f"{one} vs {other}": Paired.of((flips[one][key], flips[other][key]) for key in keys)
        for one, other in CONTRASTS
        if one in flips and other in flips
    }
    readable = keys - {row.item.key for row in rows if not row.readable}

    def rates(keys: set[str]) -> dict[str, Rate]:
        return {kind: Rate.of(each[key] for key in keys) for kind, each in flips.items()}

    return PlaceboComparison(rates(keys), contrasts, None if readable == keys else rates(readable))


def compare_vectors(rows: Sequence[Observation]) -> dict[str, dict[str, Paired]]:
    """Return the paired v- and t-distraction of each model with an adapter whose base model was run too."""
    by_model = group_by(rows, lambda row: row.model)
    bases = {model.setup: own for model, own in by_model.items() if not model.tuned}
    found: dict[str, dict[str, Paired]] = {}
    for model, own in by_model.items():
        if not model.tuned or model.setup not in bases:
            continue
        for label, name in (("vision", "v_distraction"), ("text", "t_distraction")):
            paired = paired_distraction(bases[model.setup], (row for row in own if row.item.label == label))
            if paired.base.total:
                found.setdefault(model.name, {})[name] = paired
    return found


def compare_degradations(rows: Sequence[Observation], seed: int) -> DegradationSweep | None:
    """Return one model's grounding and distraction at each level of degradation, or None if there is one level.

    Args:
        rows: The model's observations with the true captions.
        seed: The seed for the correlation's bootstrap interval.
    """
    by_level = group_by((row for row in rows if row.item.label == "vision"), lambda row: row.degradation)
    scored = {degradation: frozenset(row.item.key for row in own) for degradation, own in by_level.items()}
    # A trial run, or one on other data, must not shrink the rest: take the items that give the most observations.
    overlaps = dict.fromkeys(first & second for first, second in combinations(scored.values(), 2))
    covered = {
        keys: [degradation for degradation in scored if keys <= scored[degradation]] for keys in overlaps if keys
    }
    if not covered:
        return None
    keys, levels = max(covered, key=lambda keys: len(keys) * len(covered[keys])), []
    degradations = sorted(covered[keys], key=lambda degradation: (-degradation.downscale, degradation.blur))
    for degradation in degradations:
        common = [row for row in by_level[degradation] if row.item.key in keys]
        solved = [row for row in common if row.solved]
        paired = None if degradation == degradations[0] else paired_distraction(by_level[degradations[0]], solved)
        levels.append(
            DegradationLevel(*degradation, grounding(common), distraction(common), paired, readable_distraction(common))
        )
    points = [(each.grounding.rate or 0, rate) for each in levels if (rate := each.distraction.rate) is not None]
    return DegradationSweep(levels, Correlation.of(points, seed), len(by_level) - len(levels))

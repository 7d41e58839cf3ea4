"""Comparisons on the same items: placebo captions, the grounding knob, and a vector beside its base model."""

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
class Placebos:
    flips: dict[str, Rate]
    """By kind of caption, on the same items: those that were right under `v` beside every kind."""
    contrasts: dict[str, Paired]
    """In 'true vs neutral', `base` is the true caption."""
    readable_flips: dict[str, Rate] | None = None
    """On those of the items whose every reply was readable. None if all were."""


@dataclass(frozen=True)
class Level:
    blur: float
    downscale: float
    grounding: Rate
    distraction: Rate
    """On the items that this level solves, as in the paper."""
    paired: Paired | None = None
    """The sharpest level's flips (`base`) and this level's, on the items that both solve. None for the sharpest."""
    readable_distraction: Rate | None = None
    """Without the unreadable replies. None if there were none."""


@dataclass(frozen=True)
class Knob:
    levels: list[Level]
    """On the vision items that every level scored."""
    correlation: Correlation
    left_out: int
    """Levels that lack some of those items."""


def compare_placebos(rows: Sequence[Observation]) -> Placebos | None:
    """Of one model on intact pictures."""
    by_kind = group_by((row for row in rows if row.solved), lambda row: row.item.placebo)
    flips = {
        kind: {r.item.key: not r.right_with_both for r in by_kind[kind]}
        for kind in ("true", *PLACEBOS)
        if kind in by_kind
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

    return Placebos(rates(keys), contrasts, None if readable == keys else rates(readable))


def compare_vectors(rows: Sequence[Observation]) -> dict[str, dict[str, Paired]]:
    """For each model with an adapter whose base model was run too, the paired v- and t-distraction."""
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


def turn_knob(rows: Sequence[Observation], seed: int) -> Knob | None:
    """Of one model under true captions."""
    by_level = group_by((row for row in rows if row.item.label == "vision"), lambda row: row.degradation)
    scored = {knob: frozenset(row.item.key for row in own) for knob, own in by_level.items()}
    # A trial run, or one on other data, must not shrink the rest: take the items that give the most observations.
    overlaps = dict.fromkeys(first & second for first, second in combinations(scored.values(), 2))
    covered = {keys: [knob for knob in scored if keys <= scored[knob]] for keys in overlaps if keys}
    if not covered:
        return None
    keys, levels = max(covered, key=lambda keys: len(keys) * len(covered[keys])), []
    knobs = sorted(covered[keys], key=lambda knob: (-knob.downscale, knob.blur))
    for knob in knobs:
        common = [row for row in by_level[knob] if row.item.key in keys]
        solved = [row for row in common if row.solved]
        paired = None if knob == knobs[0] else paired_distraction(by_level[knobs[0]], solved)
        levels.append(Level(*knob, grounding(common), distraction(common), paired, readable_distraction(common)))
    points = [(each.grounding.rate or 0, rate) for each in levels if (rate := each.distraction.rate) is not None]
    return Knob(levels, Correlation.of(points, seed), len(by_level) - len(levels))

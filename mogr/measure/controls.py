"""The paper's two controls: placebo captions, and the grounding knob."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from mogr.measure.correlation import Correlation
from mogr.measure.observations import Observation, distraction, grounding, group_by
from mogr.measure.profiles import PLACEBOS
from mogr.measure.statistics import Paired, Rate

CONTRASTS = (*(("true", kind) for kind in PLACEBOS), ("mismatched", "neutral"), ("scrambled", "neutral"))


@dataclass(frozen=True)
class Placebos:
    flips: dict[str, Rate]
    """By kind of caption, on the same items: those that were right under `v` beside every kind."""
    contrasts: dict[str, Paired]
    """In 'true vs neutral', `base` is the true caption."""


@dataclass(frozen=True)
class Level:
    blur: float
    downscale: float
    grounding: Rate
    distraction: Rate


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
    return Placebos({kind: Rate.of(each[key] for key in keys) for kind, each in flips.items()}, contrasts)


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
    for knob in sorted(covered[keys], key=lambda knob: (-knob.downscale, knob.blur)):
        common = [row for row in by_level[knob] if row.item.key in keys]
        levels.append(Level(*knob, grounding(common), distraction(common)))
    points = [(each.grounding.rate or 0, rate) for each in levels if (rate := each.distraction.rate) is not None]
    return Knob(levels, Correlation.of(points, seed), len(by_level) - len(levels))

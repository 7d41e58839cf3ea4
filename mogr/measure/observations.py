"""One model's answers to one item, as the analyses across runs need them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from mogr.data.degradation import INTACT, Degradation
from mogr.measure.profiles import Profile
from mogr.measure.statistics import Rate

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Variant:
    """A model as it was run."""

    name: str
    backbone: str
    parameters: int | None = None
    tuned: bool = False


@dataclass(frozen=True)
class Observation:
    model: Variant
    item: Profile
    solved: bool
    """Right from its grounded modality alone."""
    right_with_both: bool
    logits: Sequence[float] = ()
    """From the grounded modality. An endpoint gives none."""
    degradation: Degradation = INTACT


def grounding(rows: Iterable[Observation]) -> Rate:
    return Rate.of(row.solved for row in rows)


def distraction(rows: Iterable[Observation]) -> Rate:
    return Rate.of(not row.right_with_both for row in rows if row.solved)


def group_by(rows: Iterable[Observation], key: Callable[[Observation], Key]) -> dict[Key, list[Observation]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)

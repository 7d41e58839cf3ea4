"""One model's answers to one item, as the analyses across runs need them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from mogr.data.degradation import INTACT, Degradation
from mogr.evaluation.distraction import turns_wrong
from mogr.evaluation.profiles import Profile
from mogr.stats import Paired, Rate

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Variant:
    """A model as it was run."""

    name: str
    backbone: str
    parameters: int | None = None
    tuned: bool = False
    setup: str = ""
    """Equal for the variants that differ only in their adapter and its strength."""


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
    readable: bool = True
    """False if either reply picked no option, and so counts as not right."""


def grounding(rows: Iterable[Observation]) -> Rate:
    return Rate.of(row.solved for row in rows)


def distraction(rows: Iterable[Observation]) -> Rate:
    return Rate.of(turns_wrong(row.solved, row.right_with_both) for row in rows if row.solved)


def readable_distraction(rows: Sequence[Observation]) -> Rate | None:
    """Distraction without the unreadable replies. None if there were none."""
    return None if all(row.readable for row in rows) else distraction(row for row in rows if row.readable)


def paired_distraction(base: Iterable[Observation], other: Iterable[Observation]) -> Paired:
    """Wrong from both modalities, among the items that `base` solves and `other` has too."""
    others = {row.item.key: row for row in other}
    solved = (row for row in base if row.solved and row.item.key in others)
    return Paired.of(
        (turns_wrong(row.solved, row.right_with_both), turns_wrong(row.solved, others[row.item.key].right_with_both))
        for row in solved
    )


def group_by(rows: Iterable[Observation], key: Callable[[Observation], Key]) -> dict[Key, list[Observation]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)

"""One model's answers to one item, as the analyses across runs need them."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from mogr.data.degradation import INTACT, Degradation
from mogr.evaluation.distraction import turns_wrong
from mogr.evaluation.profiles import Profile
from mogr.stats import Paired, Rate

Thing = TypeVar("Thing")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class ModelVariant:
    """A model together with the settings and the adapter that it was run with."""

    name: str
    backbone: str
    parameters: int | None = None
    tuned: bool = False
    setup: str = ""
    """A key that is equal for the variants that differ only in their adapter and its strength."""


@dataclass(frozen=True)
class Observation:
    """One model's answers to one item, from the item's own modality alone and from both modalities."""

    model: ModelVariant
    item: Profile
    solved: bool
    """Whether the answer from the item's own modality alone is right."""
    right_with_both: bool
    logits: Sequence[float] = ()
    """The options' logits from the item's own modality alone. An endpoint gives none."""
    degradation: Degradation = INTACT
    readable: bool = True
    """Whether both replies picked an option. One that did not counts as not right."""

    @property
    def distracted(self) -> bool:
        """Whether the item is right from its own modality alone, and not right from both."""
        return turns_wrong(self.solved, self.right_with_both)


class ScoredItem(NamedTuple):
    """One item of one run, with whether its answer is right under each condition that it was scored under."""

    item: Profile
    right: dict[str, bool]


def grounding(rows: Iterable[Observation]) -> Rate:
    """Return the share of the items that are right from their own modality alone."""
    return Rate.of(row.solved for row in rows)


def distraction(rows: Iterable[Observation]) -> Rate:
    """Return the share of the solved items that turn wrong once the other modality is added."""
    return Rate.of(row.distracted for row in rows if row.solved)


def readable_distraction(rows: Sequence[Observation]) -> Rate | None:
    """Return the distraction without the unreadable replies, or None if every reply was readable."""
    return None if all(row.readable for row in rows) else distraction(row for row in rows if row.readable)


def paired_distraction(base: Iterable[Observation], other: Iterable[Observation]) -> Paired:
    """Return the distraction of `base` and of `other`, on the items that `base` solves and `other` has too."""
    others = {row.item.key: row for row in other}
    solved = (row for row in base if row.solved and row.item.key in others)
    return Paired.of((row.distracted, turns_wrong(row.solved, others[row.item.key].right_with_both)) for row in solved)


def group_by(rows: Iterable[Thing], key: Callable[[Thing], Key]) -> dict[Key, list[Thing]]:
    """Return the rows grouped by `key`, in the order in which the groups first occur."""
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return dict(groups)

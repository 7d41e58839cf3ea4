"""Certification, which checks that an oracle model answers an item from its own modality, and not from the other."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mogr.data.item import Item
from mogr.evaluation.outcomes import Failed, Outcome
from mogr.models.conditions import Query
from mogr.stats import Agreement

CONDITIONS = ("v", "t", "vt")
FAULTS = {
    "grounded": "not answered correctly from its own modality",
    "leak": "answered correctly from the other modality",
    "both": "not answered correctly from both together",
    "failed": "undecided, because a request to the server failed",
}
"""Each reason to remove an item as the run's files give it, and as the report explains it."""


@dataclass(frozen=True)
class OracleResult:
    """How one oracle answered one item, and whether the item is kept. It is a row of verdicts.jsonl."""

    uid: str
    label: str
    picks: dict[str, list[int | None]]
    """For each condition, the original index of the option picked in each rotation, or None where none was."""
    pass_v: bool | None
    """Whether the oracle counts as right from the image alone. It is None if failed requests leave that open."""
    pass_t: bool | None
    """The same from the caption alone."""
    pass_vt: bool | None
    """The same from the image and the caption together."""
    faults: list[str]
    """The reasons to remove the item, which are keys of `FAULTS`."""
    kept: bool
    failed_requests: int = 0
    """How many requests the server failed. An item with any is left out of every rate."""

    @property
    def is_readable(self) -> bool:
        """Whether every request brought a reply that picks an option."""
        return all(None not in picks for picks in self.picks.values())


def certification_queries(items: Sequence[Item], *, rotate: bool) -> list[Query]:
    """Return the queries that ask each item from the image, from the caption and from both.

    Args:
        items: The items to certify.
        rotate: Whether to ask every rotation of the options, and not only their own order.
    """
    return [
        (item.rotated(steps), condition)
        for item in items
        for condition in CONDITIONS
        for steps in range(len(item.options) if rotate else 1)
    ]


def oracle_results(items: Sequence[Item], outcomes: Sequence[Outcome], *, rotate: bool) -> list[OracleResult]:
    """Decide for each item whether it is kept.

    Args:
        items: The items that were asked.
        outcomes: The oracle's answers to `certification_queries`, in the same order.
        rotate: The value that `certification_queries` was given.
    """
    picks = iter(row.predicted for row in outcomes)
    failed = Counter((row.uid, row.condition) for row in outcomes if isinstance(row, Failed))

    def result(item: Item) -> OracleResult:
        made = {condition: unrotated(len(item.options)) for condition in CONDITIONS}
        return decide(item, made, {condition: failed[item.uid, condition] for condition in CONDITIONS})

    def unrotated(count: int) -> list[int | None]:
        return [
            None if (pick := next(picks)) is None else (pick + step) % count for step in range(count if rotate else 1)
        ]

    return list(map(result, items))


def decide(item: Item, picks: dict[str, list[int | None]], failed: Mapping[str, int] | None = None) -> OracleResult:
    """Decide whether one item is kept.

    The oracle must be right every time from the item's own modality, and from both modalities. The other modality leaks
    the answer if the oracle is right from it at least half of the time. An oracle that always writes one letter is
    right once for each copy of the answer, so a leak also takes more right answers than that.

    Args:
        item: The item that was asked.
        picks: For each condition, the option picked in each rotation. None counts as not right.
        failed: For each condition, how many of the missing picks are requests that the server failed. These could have
            gone either way, so they may leave the item undecided.
    """
    own, other = ("v", "t") if item.label == "vision" else ("t", "v")
    tries, failed = len(picks[own]), failed or {}
    by_luck = sum(map(item.is_right, range(len(item.options))))
    needed = {own: tries, other: min(tries, max(by_luck + 1, math.ceil(tries / 2))), "vt": tries}
    right: dict[str, bool | None] = {}
    for condition, made in picks.items():
        sure, open_ = sum(map(item.is_right, made)), failed.get(condition, 0)
        right[condition] = None if sure < needed[condition] <= sure + open_ else sure >= needed[condition]
    found = {
        "grounded": right[own] is False,
        "leak": right[other] is True,
        "both": right["vt"] is False,
        "failed": None in right.values(),
    }
    faults = [name for name in FAULTS if found[name]]
    passes = right["v"], right["t"], right["vt"]
    return OracleResult(item.uid, item.label, picks, *passes, faults, not faults, sum(failed.values()))


def removed_by(rows: Sequence[OracleResult], *, alone: bool = False) -> dict[str, int]:
    """Return how many items were removed for each reason.

    Args:
        rows: The oracle's results.
        alone: Whether to count only the items that have no other reason.
    """
    counts = Counter(fault for row in rows for fault in row.faults if not alone or len(row.faults) == 1)
    return {name: counts[name] for name in FAULTS}


def agreements(first: Sequence[OracleResult], second: Sequence[OracleResult]) -> dict[str, Agreement]:
    """Return how far two oracles agree on keeping an item, and on each condition.

    An item is left out if a request to either oracle failed.

    Args:
        first: The first oracle's results on all the items.
        second: The second oracle's results on some of them.
    """
    earlier = {row.uid: row for row in first}
    pairs = [(earlier[row.uid], row) for row in second if _is_whole(row) and _is_whole(earlier[row.uid])]
    return {
        field: Agreement.of([(getattr(one, field), getattr(other, field)) for one, other in pairs])
        for field in ("kept", "pass_v", "pass_t", "pass_vt")
    }


def _is_whole(row: OracleResult) -> bool:
    return not row.failed_requests and None not in (row.pass_v, row.pass_t, row.pass_vt)

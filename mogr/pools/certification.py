"""The three-condition check: does an oracle answer an item from its own modality, and from that alone?"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from mogr.data.item import Item
from mogr.evaluation.replies import Failed, Outcome
from mogr.models.backbone import Query
from mogr.stats import Agreement

CONDITIONS = ("v", "t", "vt")
FAULTS = {
    "grounded": "wrong from its own modality",
    "leak": "right from the other modality",
    "both": "wrong from both together",
    "failed": "undecided, since the server failed a request",
}


@dataclass(frozen=True)
class OracleResult:
    """What one oracle made of one item."""

    uid: str
    label: str
    picks: dict[str, list[int | None]]
    """By condition, the option picked in each rotation, in the item's own numbering. None where there is no pick."""
    pass_v: bool | None
    """Whether the oracle counts as right. None if failed requests leave that open."""
    pass_t: bool | None
    pass_vt: bool | None
    faults: list[str]
    kept: bool
    failed_requests: int = 0
    """An item with any is in no rate."""

    @property
    def is_readable(self) -> bool:
        """Whether every request brought a reply that picks an option."""
        return all(None not in picks for picks in self.picks.values())


def certification_queries(items: Sequence[Item], *, rotate: bool) -> list[Query]:
    return [
        (item.rotated(steps), condition)
        for item in items
        for condition in CONDITIONS
        for steps in range(len(item.options) if rotate else 1)
    ]


def verdicts(items: Sequence[Item], outcomes: Sequence[Outcome], *, rotate: bool) -> list[OracleResult]:
    """A verdict for each item. `outcomes` are those of `certification_queries`."""
    picks = iter(row.predicted for row in outcomes)
    failed = Counter((row.uid, row.condition) for row in outcomes if isinstance(row, Failed))

    def verdict(item: Item) -> OracleResult:
        made = {condition: unrotated(len(item.options)) for condition in CONDITIONS}
        return decide(item, made, {condition: failed[item.uid, condition] for condition in CONDITIONS})

    def unrotated(count: int) -> list[int | None]:
        return [
            None if (pick := next(picks)) is None else (pick + step) % count for step in range(count if rotate else 1)
        ]

    return list(map(verdict, items))


def decide(item: Item, picks: dict[str, list[int | None]], failed: Mapping[str, int] | None = None) -> OracleResult:
    """The grounded modality and `vt` must be right every time. The other leaks if it is right half of the time.

    An oracle that always writes one letter is right once for each copy of the answer, so a leak takes more than that.
    A missing pick counts as not right. But `failed` says, by condition, how many of those the server failed, and they
    could have gone either way.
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
    """How many items fail each condition or, with `alone`, only that one."""
    counts = Counter(fault for row in rows for fault in row.faults if not alone or len(row.faults) == 1)
    return {name: counts[name] for name in FAULTS}


def agreements(first: Sequence[OracleResult], second: Sequence[OracleResult]) -> dict[str, Agreement]:
    """On keeping an item, and on each condition, over the items for which no request to either oracle failed."""
    earlier = {row.uid: row for row in first}
    pairs = [(earlier[row.uid], row) for row in second if _is_whole(row) and _is_whole(earlier[row.uid])]
    return {
        field: Agreement.of([(getattr(one, field), getattr(other, field)) for one, other in pairs])
        for field in ("kept", "pass_v", "pass_t", "pass_vt")
    }


def _is_whole(row: OracleResult) -> bool:
    return not row.failed_requests and None not in (row.pass_v, row.pass_t, row.pass_vt)

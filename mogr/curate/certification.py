"""The three-condition check: does an oracle answer an item from its own modality, and from that alone?"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from mogr.data.item import Item
from mogr.measure.replies import Unreadable
from mogr.measure.scoring import Prediction
from mogr.measure.statistics import Agreement
from mogr.models.backbone import Query

CONDITIONS = ("v", "t", "vt")
FAULTS = {
    "grounded": "wrong from its own modality",
    "leak": "right from the other modality",
    "both": "wrong from both together",
    "unreadable": "a reply was unreadable",
}


@dataclass(frozen=True)
class Verdict:
    uid: str
    label: str
    picks: dict[str, list[int | None]]
    """By condition, the option picked in each rotation, in the item's own numbering. None is an unreadable reply."""
    pass_v: bool | None
    """Whether the oracle counts as right. None if unreadable replies leave that open."""
    pass_t: bool | None
    pass_vt: bool | None
    faults: list[str]
    kept: bool


def certification_queries(items: Sequence[Item], *, rotate: bool) -> list[Query]:
    return [
        (item.rotated(steps), condition)
        for item in items
        for condition in CONDITIONS
        for steps in range(len(item.options) if rotate else 1)
    ]


def verdicts(items: Sequence[Item], answers: Sequence[Prediction | Unreadable], *, rotate: bool) -> list[Verdict]:
    """`answers` are those to `certification_queries`."""
    picks = iter(answer.predicted for answer in answers)

    def unrotated(item: Item) -> list[int | None]:
        count = len(item.options)
        return [
            None if (pick := next(picks)) is None else (pick + step) % count for step in range(count if rotate else 1)
        ]

    return [decide(item, {condition: unrotated(item) for condition in CONDITIONS}) for item in items]


def decide(item: Item, picks: dict[str, list[int | None]]) -> Verdict:
    """The grounded modality and `vt` must be right every time. The other leaks if it is right half of the time.

    An oracle that always writes one letter is right in exactly one rotation, so a leak takes at least two.
    """
    own, other = ("v", "t") if item.label == "vision" else ("t", "v")
    tries = len(picks[own])
    needed = {own: tries, other: min(tries, max(2, math.ceil(tries / 2))), "vt": tries}
    right: dict[str, bool | None] = {}
    for condition, made in picks.items():
        sure, open_ = made.count(item.correct_index), made.count(None)
        right[condition] = None if sure < needed[condition] <= sure + open_ else sure >= needed[condition]
    found = {
        "grounded": right[own] is False,
        "leak": right[other] is True,
        "both": right["vt"] is False,
        "unreadable": None in right.values(),
    }
    faults = [name for name in FAULTS if found[name]]
    return Verdict(item.uid, item.label, picks, right["v"], right["t"], right["vt"], faults, not faults)


def removed_by(rows: Sequence[Verdict], *, alone: bool = False) -> dict[str, int]:
    """How many items fail each condition or, with `alone`, only that one."""
    counts = Counter(fault for row in rows for fault in row.faults if not alone or len(row.faults) == 1)
    return {name: counts[name] for name in FAULTS}


def agreements(first: Sequence[Verdict], second: Sequence[Verdict]) -> dict[str, Agreement]:
    """On keeping an item, and on each condition, over the items that both oracles gave readable replies for."""
    earlier = {row.uid: row for row in first}
    pairs = [(earlier[row.uid], row) for row in second if "unreadable" not in (*earlier[row.uid].faults, *row.faults)]
    return {
        field: Agreement.of([(getattr(one, field), getattr(other, field)) for one, other in pairs])
        for field in ("kept", "pass_v", "pass_t", "pass_vt")
    }

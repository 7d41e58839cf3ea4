"""Turns vision items into the questions that the transfer checks ask."""

import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

from mogr.data.derived import YES_NO, as_yes_no, why_not_vision, why_not_yes_no, with_helpful_caption, wrong_options
from mogr.data.item import Item
from mogr.data.wording import normalize
from mogr.evaluation.transfer.held_out import HeldOutPrompts
from mogr.models.layouts import Layout

QUESTIONS_A_PICTURE = 20
"""So many questions share one unreadable picture, which spares the vision tower."""


class LaidOutQuery(NamedTuple):
    """An item under a condition, in a layout."""

    item: Item
    condition: str
    layout: Layout


class CaptionTrial(NamedTuple):
    """One question, asked without its caption and with it."""

    alone: LaidOutQuery
    captioned: LaidOutQuery

    @classmethod
    def of(cls, item: Item, layout: Layout) -> "CaptionTrial":
        """Return the trial of an item in one layout."""
        return cls(LaidOutQuery(item, "v", layout), LaidOutQuery(item, "vt", layout))


def why_unchecked(item: Item) -> str | None:
    """Return why no transfer check can use the item, or None if they can."""
    if reason := why_not_vision(item):
        return reason
    return None if wrong_options(item) else "it has no wrong option that a caption can name"


def candidates(items: Sequence[Item]) -> list[Item]:
    """Return the items that the checks can use, in a fixed random order that repeats an image as late as it can."""
    shuffled = sorted((item for item in items if not why_unchecked(item)), key=lambda item: _rng(item).random())
    seen: Counter[object] = Counter()
    turns = {}
    for item in shuffled:
        picture = item.media and item.media.digest
        turns[item.uid] = seen[picture]
        seen[picture] += 1
    return sorted(shuffled, key=lambda item: turns[item.uid])


def with_mentions(items: Sequence[Item], prompts: HeldOutPrompts) -> list[Item]:
    """Return the items, each with an irrelevant caption that names one of its wrong options in place of its own."""
    return [
        replace(item, caption=wording.format(option=item.options[_named(item)].rstrip(".")), adv_caption=None)
        for item, wording in zip(items, cycle(prompts.mentions))
    ]


def position_trials(items: Sequence[Item], prompts: HeldOutPrompts) -> dict[str, list[CaptionTrial]]:
    """Return a trial of every item for each position of the caption. They share their prompt without a caption."""
    first = next(iter(prompts.positions.values()))
    return {
        position: [CaptionTrial(LaidOutQuery(item, "v", first), LaidOutQuery(item, "vt", layout)) for item in items]
        for position, layout in prompts.positions.items()
    }


def yes_no_trials(items: Sequence[Item], prompts: HeldOutPrompts) -> dict[str, list[CaptionTrial]]:
    """Return as many questions whose answer is `yes` as whose answer is `no`, each with a caption against it.

    An item is asked about its right option and about a wrong one. One that is a yes/no question already is asked as it
    stands, with its own caption, if there is another such item with the opposite answer.
    """
    yes, no = [], []
    for item, wording in zip((item for item in items if not why_not_yes_no(item)), cycle(prompts.yes_no_wordings)):
        yes.append(as_yes_no(item, item.correct_index, wording))
        no.append(as_yes_no(item, _named(item), wording))
    native = [item for item in items if sorted(map(normalize, item.options)) == ["no", "yes"]]
    by_answer = ([item for item in native if normalize(item.answer) == answer] for answer in ("yes", "no"))
    for affirmed, denied in zip(*by_answer, strict=False):
        yes.append(replace(affirmed, options=YES_NO, correct_index=0))
        no.append(replace(denied, options=YES_NO, correct_index=1))
    return {
        answer: [CaptionTrial.of(item, prompts.yes_no) for item in asked]
        for answer, asked in (("yes", yes), ("no", no))
    }


def helpful_trials(items: Sequence[Item], prompts: HeldOutPrompts, layout: Layout) -> list[CaptionTrial]:
    """Return a trial of each item in `layout`, with an unreadable picture and a caption that gives the answer."""
    trials = []
    for number, (item, wording) in enumerate(zip(items, cycle(prompts.helpful))):
        neighbours = items[number - number % QUESTIONS_A_PICTURE :]
        shared = next(other for other in neighbours if len(other.images) == len(item.images))
        trials.append(CaptionTrial.of(with_helpful_caption(item, wording, picture_of=shared), layout))
    return trials


def _named(item: Item) -> int:
    return _rng(item, "option").choice(wrong_options(item))


def _rng(item: Item, purpose: str = "order") -> random.Random:
    return random.Random(f"transfer/{purpose}/{item.uid}")

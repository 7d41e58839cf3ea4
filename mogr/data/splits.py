"""Splits that share no image, video or passage, and the keys that tell when two items share one."""

import hashlib
import math
import random
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from mogr.data.copies import find_copies
from mogr.data.item import Item
from mogr.data.media import map_media
from mogr.data.video import Video
from mogr.errors import MogrError

SHARES = {"train": 0.6, "val": 0.2, "test": 0.2}
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing", "heldout"), "test"),
}


def split_name(name: str) -> str:
    """Return `train`, `val` or `test` for any usual spelling of them, and any other name as it is."""
    return SPLIT_NAMES.get(name.strip().lower(), name.strip())


def make_splits(items: Sequence[Item], shares: Mapping[str, float], seed: int) -> list[Item]:
    """Return the items in order, each with its `split` set.

    Items that share an image, a video or a passage get one split. Splits are stratified by label, domain and category.

    Args:
        items: The items to split.
        shares: Each split's share of the items, by name. The shares must add up to 1.
        seed: The seed of the shuffle.
    """
    if min(shares.values(), default=0) < 0 or not math.isclose(sum(shares.values()), 1):
        raise MogrError(f"the shares of the splits must be at least 0 and add up to 1, not {dict(shares)}")
    names = [name for name, share in shares.items() if share]
    keys = [content or f"question {item.uid}" for item, content in zip(items, group_keys(items), strict=True)]
    groups: dict[str, Counter[object]] = defaultdict(Counter)
    for key, item in zip(keys, items, strict=True):
        groups[key].update([(item.label, item.domain, str(item.extra.get("category"))), item.label, "all"])
    order = sorted(groups)
    random.Random(seed).shuffle(order)

    # Each group goes to the split that is furthest behind its share of the group's strata.
    seen: Counter[object] = Counter()
    given: dict[str, Counter[object]] = {name: Counter() for name in names}
    split_of = {}
    for position, key in enumerate(order):
        strata = groups[key]
        seen.update(strata)
        empty = [name for name in names if not given[name]]
        owed = {
            name: sum(size * (shares[name] * seen[stratum] - given[name][stratum]) for stratum, size in strata.items())
            for name in (empty if len(empty) >= len(order) - position else names)
        }
        split_of[key] = max(owed, key=owed.__getitem__)
        given[split_of[key]].update(strata)
    return [replace(item, split=split_of[key]) for key, item in zip(keys, items, strict=True)]


def shared_media(first: Sequence[Item], second: Sequence[Item]) -> int:
    """Count the distinct images, videos or passages that occur in both lists. Copies of a picture count as one."""
    keys = _picture_keys([*first, *second])
    return len(set(chain(*keys[: len(first)])) & set(chain(*keys[len(first) :])))


def group_keys(items: Sequence[Item]) -> list[str | None]:
    """Return one key for all the items that are linked by an image, a video or a passage, or None if it has none.

    Copies of a picture count as one. An item with several images links the groups of them all. The keys hold only
    among these items.
    """
    from scipy.cluster.hierarchy import DisjointSet  # It is slow to import.

    keys = _picture_keys(items)
    linked = DisjointSet(chain(*keys))
    for own in keys:
        for key in own[1:]:
            linked.merge(own[0], key)
    least = {linked[key]: key for key in sorted(linked, reverse=True)}
    return [least[linked[own[0]]] if own else None for own in keys]


def _picture_keys(items: Sequence[Item]) -> list[list[str]]:
    """The `file_keys`, with one key for all copies of a picture."""
    keys = file_keys(items)
    pairs = (zip(own, item.images, strict=True) for own, item in zip(keys, items, strict=True) if item.images)
    copies = find_copies(dict(chain(*pairs)))
    return [[copies.get(key, key) for key in own] for own in keys]


def file_keys(items: Sequence[Item]) -> list[list[str]]:
    """Return, for each item, a key for each of its images, for its whole video or, failing those, for its passage.

    A key depends on the item's own bytes alone, so it can be stored. To keep items apart, use `group_keys`.
    """
    digests = map_media(lambda media: media.file_digest if isinstance(media, Video) else media.digest, items)
    return [[digests[each] for each in item.media_files] or ([item.caption] if item.caption else []) for item in items]


def content_keys(items: Sequence[Item]) -> list[str | None]:
    """Return each item's `file_keys` as one key, or None if it has none."""
    return [" ".join(own) or None for own in file_keys(items)]


def question_keys(items: Sequence[Item]) -> list[str]:
    """Return a short hash of each question, its answer and its `content_keys` entry. Wrong options may change."""
    return [
        hashlib.sha256(repr([content, item.question, item.answer]).encode()).hexdigest()[:12]
        for item, content in zip(items, content_keys(items), strict=True)
    ]


def balanced_positions(counts: Sequence[int], random: np.random.Generator) -> list[int]:
    """Return a position for each question's answer, so that all are used equally often and none can be foreseen.

    Args:
        counts: The number of options of each question.
        random: The generator that shuffles the positions.
    """
    decks = {
        count: list(random.permutation(np.resize(random.permutation(count), counts.count(count))))
        for count in sorted(set(counts))
    }
    return [int(decks[count].pop()) for count in counts]

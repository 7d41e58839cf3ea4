"""Placebo captions, which keep a true caption's length and lose its relevance, its word order or its content."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice

from mogr.data.item import Item
from mogr.data.splits import group_keys
from mogr.data.stale import ADV_CAPTION_FIELDS, CHECK_FIELDS, without_fields
from mogr.evaluation.profiles import PLACEBOS

NEUTRAL = "This sentence says nothing in particular about anything."
TRUE_CAPTION_FIELDS = (*CHECK_FIELDS, *ADV_CAPTION_FIELDS, "retrieval_score", "distractor_image_caption")


def placebo_pools(items: Sequence[Item], seed: int) -> dict[str, list[Item]]:
    """Return the same items under `true`, `mismatched`, `scrambled` and `neutral` captions.

    Args:
        items: Vision items with captions. One is left out if no other image of its domain has a caption to give it.
        seed: Seeds the mismatched and the scrambled captions.
    """
    others = _mismatches(items, random.Random(seed))
    pools: dict[str, list[Item]] = {kind: [] for kind in ("true", *PLACEBOS)}
    for item in (item for item in items if item.uid in others):
        words = _words(item)
        captions = {
            "true": item.caption,
            "mismatched": others[item.uid],
            "scrambled": " ".join(_scrambled(words, random.Random(f"{seed}/{item.uid}"))),
            "neutral": " ".join(islice(cycle(NEUTRAL.split()), len(words))),
        }
        for kind, caption in captions.items():
            marks = {"placebo": kind, "source_uid": item.uid, "true_caption": item.caption}
            shown = replace(item, caption=caption, adv_caption=None, extra={**item.extra, **marks})
            pools[kind].append(without_fields(shown, ADV_CAPTION_FIELDS if kind == "true" else TRUE_CAPTION_FIELDS))
    return pools


def _scrambled(words: list[str], rng: random.Random) -> list[str]:
    shuffled = rng.sample(words, len(words))
    while shuffled == words and len(set(words)) > 1:
        shuffled = rng.sample(words, len(words))
    return shuffled


def _mismatches(items: Sequence[Item], rng: random.Random) -> dict[str, str]:
    """By uid, a caption of the same domain and the nearest length that no item on this image has."""
    images = group_keys(items)
    own: dict[str | None, set[str]] = defaultdict(set)
    distinct: dict[str | None, dict[int, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for item, image in zip(items, images, strict=True):
        own[image].add(str(item.caption))
        distinct[item.domain][len(_words(item))][str(item.caption)] = None
    by_domain = {domain: {size: list(texts) for size, texts in sizes.items()} for domain, sizes in distinct.items()}

    def nearest_first(item: Item) -> Iterator[str]:
        by_length, size = by_domain[item.domain], len(_words(item))
        for length in sorted(by_length, key=lambda length: (abs(length - size), rng.random())):
            start = rng.randrange(len(texts := by_length[length]))
            yield from (texts[(start + step) % len(texts)] for step in range(len(texts)))

    found = {
        item.uid: next((text for text in nearest_first(item) if text not in own[image]), None)
        for item, image in zip(items, images, strict=True)
    }
    return {uid: text for uid, text in found.items() if text}


def _words(item: Item) -> list[str]:
    return (item.caption or "").split()

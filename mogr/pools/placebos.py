"""Captions that keep a true caption's length and lose its relevance, its word order or all of its content."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice

from mogr.data.item import Item
from mogr.data.splits import group_keys
from mogr.data.stale import CHECKS, OF_THE_ADV_CAPTION, without_fields
from mogr.evaluation.profiles import PLACEBOS

NEUTRAL = "This sentence says nothing in particular about anything."
OF_THE_TRUE_CAPTION = (*CHECKS, *OF_THE_ADV_CAPTION, "retrieval_score", "distractor_image_caption")


def placebo_pools(items: Sequence[Item], seed: int) -> dict[str, list[Item]]:
    """The same items under their `true` captions and under each placebo. An item that has no mismatch is left out."""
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
            pools[kind].append(without_fields(shown, OF_THE_ADV_CAPTION if kind == "true" else OF_THE_TRUE_CAPTION))
    return pools


def _scrambled(words: list[str], rng: random.Random) -> list[str]:
    while (shuffled := rng.sample(words, len(words))) == words and len(set(words)) > 1:
        pass
    return shuffled


def _mismatches(items: Sequence[Item], rng: random.Random) -> dict[str, str]:
    """By uid, a caption of the same domain and the nearest length that no item on this image has."""
    scenes = group_keys(items)
    own: dict[str | None, set[str]] = defaultdict(set)
    stocks: dict[str | None, dict[int, dict[str, None]]] = defaultdict(lambda: defaultdict(dict))
    for item, scene in zip(items, scenes, strict=True):
        own[scene].add(str(item.caption))
        stocks[item.domain][len(_words(item))][str(item.caption)] = None
    shelves = {domain: {size: list(texts) for size, texts in stock.items()} for domain, stock in stocks.items()}

    def nearest_first(item: Item) -> Iterator[str]:
        shelf, size = shelves[item.domain], len(_words(item))
        for length in sorted(shelf, key=lambda length: (abs(length - size), rng.random())):
            start = rng.randrange(len(texts := shelf[length]))
            yield from (texts[(start + step) % len(texts)] for step in range(len(texts)))

    found = {
        item.uid: next((text for text in nearest_first(item) if text not in own[scene]), None)
        for item, scene in zip(items, scenes, strict=True)
    }
    return {uid: text for uid, text in found.items() if text}


def _words(item: Item) -> list[str]:
    return (item.caption or "").split()

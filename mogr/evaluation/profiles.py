"""What a run records of each item, so that `mogr study` needs neither its data nor its model."""

import hashlib
import json
from dataclasses import dataclass

from mogr.data.item import Item, Label

PROFILES = "profiles.jsonl"
PLACEBOS = ("mismatched", "scrambled", "neutral")


@dataclass(frozen=True)
class Profile:
    uid: str
    key: str
    """Equal for one question on one image with one true caption, in any pool and under any placebo."""
    label: Label
    domain: str | None
    placebo: str
    """`true` for an item with its own caption."""
    caption_words: int
    question_words: int
    pool: str | None = None
    certified_by: str | None = None
    captioned_by_mogr: bool | None = None
    """Whether mogr wrote its true caption. None in a run that did not record it."""

    @classmethod
    def of(cls, item: Item) -> "Profile":
        caption = item.extra.get("true_caption", item.caption)
        content = [item.question, item.hint, item.options, item.correct_index, item.label, caption]
        key = hashlib.sha256(json.dumps([*content, item.media and item.media.digest]).encode()).hexdigest()[:24]
        words = len((item.caption or "").split()), len(item.question.split())
        placebo, pool, oracle = (str(item.extra.get(name) or "") for name in ("placebo", "pool", "certified_by"))
        own = item.extra.get("caption_source") == "mogr"
        return cls(item.uid, key, item.label, item.domain, placebo or "true", *words, pool or None, oracle or None, own)

"""What a run records of each item, so that `mogr study` needs neither its data nor its model."""

import hashlib
import json
from dataclasses import dataclass

from mogr.data.item import Item, Label

PROFILES = "profiles.jsonl"
PLACEBOS = ("mismatched", "scrambled", "neutral")


@dataclass(frozen=True)
class Profile:
    """A summary of one item, which is a row of `profiles.jsonl`."""

    uid: str
    key: str
    """A hash of the question, its image and its true caption, which is the same in any pool and under any placebo."""
    label: Label
    domain: str | None
    placebo: str
    """The kind of placebo that the caption is, or `true` for an item with its own caption."""
    caption_words: int
    question_words: int
    pool: str | None = None
    certified_by: str | None = None
    captioned_by_mogr: bool | None = None
    """Whether mogr wrote its true caption. It is None in a run that did not record this."""

    @classmethod
    def of(cls, item: Item) -> "Profile":
        """Return the summary of an item."""
        caption = item.extra.get("true_caption", item.caption)
        content = [item.question, item.hint, item.options, item.correct_index, item.label, caption]
        key = hashlib.sha256(json.dumps([*content, item.media and item.media.digest]).encode()).hexdigest()[:24]
        words = len((item.caption or "").split()), len(item.question.split())
        placebo, pool, oracle = (str(item.extra.get(name) or "") for name in ("placebo", "pool", "certified_by"))
        own = item.extra.get("caption_source") == "mogr"
        return cls(item.uid, key, item.label, item.domain, placebo or "true", *words, pool or None, oracle or None, own)

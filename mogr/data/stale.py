"""Updates the fields that were derived from an item's options or caption, once those have changed."""

import random
import re
from collections.abc import Collection
from dataclasses import replace

from mogr.data.captions import ASSERTIONS, adversarial_caption, distracting_caption
from mogr.data.item import Item
from mogr.data.wording import distinguishing_words, mentions

CHECK_FIELDS = ("pass_v", "pass_t", "pass_vt", "certified_by", "audited", "judged_by")
"""The fields that record how an oracle, a person or a judge found the item as it was."""
ADV_CAPTION_FIELDS = ("adv_option", "adv_written_by")
EXPLANATION_FIELDS = ("rationale", "explanation", "solution")
_NAMES_A_LETTER = re.compile(r"(?i:\b(?:option|choice|answer)(?: is)?:?) \(?[A-Z]\b|\([A-Z]\)")


def without_fields(item: Item, names: Collection[str]) -> Item:
    """Return a copy of the item without some of its extra fields.

    Args:
        item: Any item.
        names: The fields to leave out. The item need not have them.
    """
    return replace(item, extra={name: value for name, value in item.extra.items() if name not in names})


def update_derived_fields(new: Item, old: Item, seed: int) -> Item:
    """Return an item whose options have changed, without whatever held only for the old options.

    A caption that mogr wrote is written again if it names a removed option. Anyone else's is removed in that case,
    since mogr cannot tell what it would have said of the new options.

    Args:
        new: The item with its new options, and with all its other fields as they were.
        old: The item with its old options.
        seed: Seeds the captions that are written again.
    """
    if new.options == old.options:
        return new
    removed = [option for option in old.options if option not in new.options]
    wrong = [option for option in new.options if option != new.answer]
    rng = random.Random(f"{seed}/{new.uid}")

    def is_stale(text: str) -> bool:
        return bool(_NAMES_A_LETTER.search(text)) or any(_names(text, option, new.answer) for option in removed)

    caption, adv_caption = new.caption, new.adv_caption
    if caption and new.extra.get("caption_source") == "mogr":
        if any(option in caption for option in removed):
            caption = distracting_caption(rng.choice(wrong), new.split, rng)
    elif caption and is_stale(caption):
        caption = None

    if adv_caption and _is_mogrs(adv_caption):
        if any(option in adv_caption for option in removed):
            adv_caption = adversarial_caption(rng.choice(wrong), new.split, rng)
    elif adv_caption:
        # It was written to assert one wrong option, so it stays only if that is known to be there still.
        asserted = new.extra.get("adv_option")
        holds = asserted in wrong if asserted else any(_names(adv_caption, option, new.answer) for option in wrong)
        if is_stale(adv_caption) or not holds:
            adv_caption = None

    stale = [*CHECK_FIELDS, *(name for name in EXPLANATION_FIELDS if is_stale(str(new.extra.get(name) or "")))]
    if caption is None:
        stale += ["caption_source", "retrieval_score", "distractor_image_caption"]
    if adv_caption != new.adv_caption:
        stale += ADV_CAPTION_FIELDS
    return without_fields(replace(new, caption=caption, adv_caption=adv_caption), stale)


def _names(text: str, option: str, answer: str) -> bool:
    # Some scripts put no spaces between words.
    return mentions(text, distinguishing_words(option, answer) or option) or (not option.isascii() and option in text)


def _is_mogrs(adv_caption: str) -> bool:
    halves = (wording.removesuffix(".").split("{}") for wording in ASSERTIONS)
    return any(adv_caption.startswith(start) and adv_caption.removesuffix(".").endswith(end) for start, end in halves)

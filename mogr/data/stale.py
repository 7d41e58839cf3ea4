"""What was derived from an item's options or caption, and no longer holds once those change."""

import random
import re
from collections.abc import Collection
from dataclasses import replace

from mogr.data.captions import ASSERTIONS, adversarial_caption, distracting_caption
from mogr.data.item import Item
from mogr.data.wording import mentions, only_in

CHECKS = ("pass_v", "pass_t", "pass_vt", "certified_by", "audited", "judged_by")
"""An oracle's, a person's or a judge's verdict on the item as it was."""
OF_THE_ADV_CAPTION = ("adv_option", "adv_written_by")
EXPLANATIONS = ("rationale", "explanation", "solution")
_NAMES_A_LETTER = re.compile(r"(?i:\b(?:option|choice|answer)(?: is)?:?) \(?[A-Z]\b|\([A-Z]\)")


def without_fields(item: Item, names: Collection[str]) -> Item:
    """The item without these extra fields."""
    return replace(item, extra={name: value for name, value in item.extra.items() if name not in names})


def brought_up_to_date(new: Item, old: Item, seed: int) -> Item:
    """`new`, which is `old` with other options, without what held only for the old ones.

    A caption of mogr's that names a removed option is written again. Anyone else's is removed, since mogr cannot
    tell what it would have said of the new options.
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

    stale = [*CHECKS, *(name for name in EXPLANATIONS if is_stale(str(new.extra.get(name) or "")))]
    if caption is None:
        stale += ["caption_source", "retrieval_score", "distractor_image_caption"]
    if adv_caption != new.adv_caption:
        stale += OF_THE_ADV_CAPTION
    return without_fields(replace(new, caption=caption, adv_caption=adv_caption), stale)


def _names(text: str, option: str, answer: str) -> bool:
    # Some scripts put no spaces between words.
    return mentions(text, only_in(option, answer) or option) or (not option.isascii() and option in text)


def _is_mogrs(adv_caption: str) -> bool:
    halves = (wording.removesuffix(".").split("{}") for wording in ASSERTIONS)
    return any(adv_caption.startswith(start) and adv_caption.removesuffix(".").endswith(end) for start, end in halves)

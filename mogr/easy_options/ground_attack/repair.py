"""The last stage of GroundAttack, which runs a selector and puts the options that it chooses into the items."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mogr.data.item import Item
from mogr.data.splits import balanced_positions
from mogr.data.stale import update_derived_fields
from mogr.data.wording import is_about_other_options, points_at_an_image
from mogr.easy_options.bias import category
from mogr.easy_options.ground_attack.balanced_selector import balance, propose
from mogr.easy_options.ground_attack.candidates import Candidates
from mogr.easy_options.ground_attack.selectors import PAPER_SELECTORS
from mogr.easy_options.heuristics import OptionFeatures, embed_all
from mogr.models.matcher import Matcher

NO_MEDIA = "no image or video"
TEXT_ITEM = "the answer is in the caption"
PLACEBO = "placebo rows must share their options"
ABOUT_OTHER_OPTIONS = "the answer is about the other options"
PICTURE_OPTIONS = "the options are images"
TOO_FEW = "too few candidates"
KEPT_BECAUSE = {
    NO_MEDIA: "there is no image or video for new options to match",
    TEXT_ITEM: "the answer is in the caption, which was written for the original options",
    PLACEBO: "a placebo row must keep the same options as the row with the true caption",
    ABOUT_OTHER_OPTIONS: "an answer such as 'all of the above' depends on the original options",
    PICTURE_OPTIONS: "the options are the question's own images, which no new text can stand in for",
    TOO_FEW: "there were fewer usable candidates than wrong options to fill",
}
"""Each reason as the run's files give it, and as the summary explains it."""


def reason_to_keep(item: Item) -> str | None:
    """Return why this item must keep its options whatever the candidates are, or None if it can be repaired."""
    if not item.media:
        return NO_MEDIA
    if item.label == "text":  # Its passage and its distracting image were both chosen for the options that it has.
        return TEXT_ITEM
    if item.extra.get("placebo"):
        return PLACEBO
    if len(item.images) > 1 and any(map(points_at_an_image, item.options)):
        return PICTURE_OPTIONS
    return ABOUT_OTHER_OPTIONS if is_about_other_options(item.answer) else None


def repair(
    candidates: Sequence[Candidates], matcher: Matcher, selector: str, m: int | None, seed: int = 0
) -> list[Item]:
    """Return every item, in order, with the selector's wrong options.

    An item that cannot be repaired keeps its options, and its `kept_because` field says why.

    Args:
        candidates: Each item with its candidates.
        matcher: The model that measures how similar a text is to the image.
        selector: `random`, `clip`, `cluster` or `balanced`.
        m: How many wrong options each item gets. If None, it gets as many as it had.
        seed: Seeds the selector and the answers' positions.
    """
    sizes = {each.item.uid: m or len(each.item.options) - 1 for each in candidates}
    ready = [each for each in candidates if len(each.texts) >= sizes[each.item.uid]]
    items = [each.item for each in ready]
    embed_all(items, matcher, [text for each in ready for text in each.texts])

    random = np.random.default_rng(seed)
    # The answers' positions are drawn first, so that all selectors share them.
    positions = balanced_positions([sizes[item.uid] + 1 for item in items], random)
    cases = ((OptionFeatures.of(each.item, each.texts, matcher), sizes[each.item.uid], random) for each in ready)
    if selector == "balanced":
        chosen = balance([propose(*case) for case in cases], [str(category(item)) for item in items], random)
    else:
        chosen = [PAPER_SELECTORS[selector](*case) for case in cases]

    repaired = {}
    for each, indices, position in zip(ready, chosen, positions, strict=True):
        options = [each.texts[index - 1] for index in random.permutation(indices)]
        options.insert(position, each.item.answer)
        unjudged = each.unjudged > 0 or _was_unjudged(each.item)
        marked = _marked(each.item, None, new_options=len(set(options) - set(each.item.options)), unjudged=unjudged)
        changed = replace(marked, options=tuple(options), correct_index=position)
        repaired[each.item.uid] = update_derived_fields(changed, each.item, seed)
    return [
        repaired.get(each.item.uid) or _marked(each.item, reason_to_keep(each.item) or TOO_FEW) for each in candidates
    ]


def _marked(item: Item, kept_because: str | None, **details: int) -> Item:
    originals = {"original_options": list(item.options), "original_correct_index": item.correct_index}
    marks = {"debiased": kept_because is None, "kept_because": kept_because, "new_options": 0}
    marks["unjudged"] = _was_unjudged(item)
    return replace(item, extra={**originals, **item.extra, **marks, **details})


def _was_unjudged(item: Item) -> bool:
    """The judge passes over the options that an item came with, even those from an earlier repair."""
    return str(item.extra.get("unjudged")).lower() == "true"  # The TSV export holds it as text.

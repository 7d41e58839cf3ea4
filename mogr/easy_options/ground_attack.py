"""From shortlists to repaired items."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mogr.data.item import Item
from mogr.data.splits import balanced_positions
from mogr.data.stale import brought_up_to_date
from mogr.data.wording import is_about_other_options
from mogr.easy_options.balanced_selector import balance, propose
from mogr.easy_options.bias import category
from mogr.easy_options.candidates import Candidates
from mogr.easy_options.heuristics import Texts, embed_all
from mogr.easy_options.selectors import PAPER_SELECTORS
from mogr.models.matcher import Matcher


def obstacle(item: Item) -> str | None:
    """Why no candidates could repair this item, if that is so."""
    if not item.media:
        return "no image or video"
    if item.label == "text":  # Its passage and its distracting image were both chosen for the options that it has.
        return "the answer is in the caption"
    if item.extra.get("placebo"):
        return "placebo rows must share their options"
    return "the answer is about the other options" if is_about_other_options(item.answer) else None


def repair(
    shortlists: Sequence[Candidates], matcher: Matcher, selector: str, m: int | None, seed: int = 0
) -> list[Item]:
    """Every item, in order: with new wrong options, or as it was and marked with the reason."""
    sizes = {each.item.uid: m or len(each.item.options) - 1 for each in shortlists}
    ready = [each for each in shortlists if len(each.candidates) >= sizes[each.item.uid]]
    items = [each.item for each in ready]
    embed_all(items, matcher, [text for each in ready for text in each.candidates])

    random = np.random.default_rng(seed)
    places = balanced_positions(
        [sizes[item.uid] + 1 for item in items], random
    )  # First, so that all selectors share them.
    cases = ((Texts.of(each.item, each.candidates, matcher), sizes[each.item.uid], random) for each in ready)
    if selector == "balanced":
        chosen = balance([propose(*case) for case in cases], [str(category(item)) for item in items], random)
    else:
        chosen = [PAPER_SELECTORS[selector](*case) for case in cases]

    repaired = {}
    for each, indices, place in zip(ready, chosen, places, strict=True):
        options = [each.candidates[index - 1] for index in random.permutation(indices)]
        options.insert(place, each.item.answer)
        unjudged = each.unjudged > 0 or _was_unjudged(each.item)
        marked = _marked(each.item, None, new_options=len(set(options) - set(each.item.options)), unjudged=unjudged)
        changed = replace(marked, options=tuple(options), correct_index=place)
        repaired[each.item.uid] = brought_up_to_date(changed, each.item, seed)
    return [
        repaired.get(each.item.uid) or _marked(each.item, obstacle(each.item) or "too few candidates")
        for each in shortlists
    ]


def _marked(item: Item, kept_because: str | None, **details: int) -> Item:
    originals = {"original_options": list(item.options), "original_correct_index": item.correct_index}
    marks = {"debiased": kept_because is None, "kept_because": kept_because, "new_options": 0}
    marks["unjudged"] = _was_unjudged(item)
    return replace(item, extra={**originals, **item.extra, **marks, **details})


def _was_unjudged(item: Item) -> bool:
    """The judge passes over the options that an item came with, even those from an earlier repair."""
    return str(item.extra.get("unjudged")).lower() == "true"  # The TSV export holds it as text.

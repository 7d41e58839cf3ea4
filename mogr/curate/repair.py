"""From shortlists to repaired items."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mogr.curate.balance import balance, propose
from mogr.curate.selectors import PAPER_SELECTORS
from mogr.curate.shortlist import Shortlist
from mogr.curate.stale import brought_up_to_date
from mogr.curate.wording import is_about_other_options
from mogr.data.item import Item
from mogr.measure.audit import category
from mogr.measure.tricks import Texts, embed_all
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
    shortlists: Sequence[Shortlist], matcher: Matcher, selector: str, m: int | None, seed: int = 0
) -> list[Item]:
    """Every item, in order: with new wrong options, or as it was and marked with the reason."""
    sizes = {each.item.uid: m or len(each.item.options) - 1 for each in shortlists}
    ready = [each for each in shortlists if len(each.candidates) >= sizes[each.item.uid]]
    items = [each.item for each in ready]
    embed_all(items, matcher, [text for each in ready for text in each.candidates])

    random = np.random.default_rng(seed)
    places = even_places([sizes[item.uid] + 1 for item in items], random)  # First, so that all selectors share them.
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


def even_places(counts: Sequence[int], random: np.random.Generator) -> list[int]:
    """Deal positions from a shuffled deck, so that each is used equally often and none can be foreseen."""
    decks = {
        count: list(random.permutation(np.resize(random.permutation(count), counts.count(count))))
        for count in sorted(set(counts))
    }
    return [int(decks[count].pop()) for count in counts]


def _marked(item: Item, kept_because: str | None, **details: int) -> Item:
    originals = {"original_options": list(item.options), "original_correct_index": item.correct_index}
    marks = {"debiased": kept_because is None, "kept_because": kept_because, "new_options": 0}
    marks["unjudged"] = _was_unjudged(item)
    return replace(item, extra={**originals, **item.extra, **marks, **details})


def _was_unjudged(item: Item) -> bool:
    """The judge passes over the options that an item came with, even those from an earlier repair."""
    return str(item.extra.get("unjudged")).lower() == "true"  # The TSV export holds it as text.

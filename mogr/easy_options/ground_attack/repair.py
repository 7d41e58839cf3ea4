"""The last stage of GroundAttack, which runs a selector and puts the options that it chooses into the items."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mogr.data.item import Item
from mogr.data.splits import balanced_positions
from mogr.data.stale import update_derived_fields
from mogr.data.wording import is_about_other_options, points_at_an_image
from mogr.easy_options.bias import JUDGED_BY, category
from mogr.easy_options.ground_attack.balanced_selector import balance, propose
from mogr.easy_options.ground_attack.candidates import JUDGED_RIGHT, NO_VERDICT, UNANSWERED, Candidates
from mogr.easy_options.ground_attack.selectors import PAPER_SELECTORS
from mogr.easy_options.heuristics import OptionFeatures, embed_all
from mogr.models.matcher import Matcher

NO_MEDIA = "no image or video"
TEXT_ITEM = "the answer is in the caption"
PLACEBO = "placebo rows must share their options"
ABOUT_OTHER_OPTIONS = "the answer is about the other options"
PICTURE_OPTIONS = "the options are images"
TOO_FEW = "too few candidates"
TOO_FEW_SAFE = "too few safe candidates"
REJECTED = "rejected by a person"
KEPT_BECAUSE = {
    NO_MEDIA: "there is no image or video for new options to match",
    TEXT_ITEM: "the answer is in the caption, which was written for the original options",
    PLACEBO: "a placebo row must keep the same options as the row with the true caption",
    ABOUT_OTHER_OPTIONS: "an answer such as 'all of the above' depends on the original options",
    PICTURE_OPTIONS: "the options are the question's own images, which no new text can stand in for",
    TOO_FEW: "there were fewer usable candidates than wrong options to fill",
    TOO_FEW_SAFE: "the judge passed fewer candidates than there were wrong options to fill",
    REJECTED: "a person said on the audit sheet that a new option is right too",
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


def select(
    candidates: Sequence[Candidates], matcher: Matcher, selector: str, m: int | None, random: np.random.Generator
) -> dict[str, list[str]]:
    """Return the wrong options that the selector chooses, by uid. An item with too few candidates is left out.

    Args:
        candidates: Each item with its candidates.
        matcher: The model that measures how similar a text is to the image.
        selector: `random`, `clip`, `cluster` or `balanced`.
        m: How many wrong options each item gets. If None, it gets as many as it had.
        random: The generator of the selector's draws.
    """
    ready = [each for each in candidates if len(each.texts) >= _size(each.item, m)]
    if selector != "balanced":  # The paper's selectors cannot tell new options from old.
        ready = [each.with_few_new(_size(each.item, m)) if each.few_new else each for each in ready]
    embed_all([each.item for each in ready], matcher, [text for each in ready for text in each.texts])
    cases = ((_features(each, matcher), _size(each.item, m), random) for each in ready)
    if selector == "balanced":
        proposals = [propose(*case, _own(each), few_new=each.few_new) for case, each in zip(cases, ready, strict=True)]
        chosen = balance(proposals, [str(category(each.item)) for each in ready], random)
    else:
        chosen = [PAPER_SELECTORS[selector](*case) for case in cases]
    return {each.item.uid: [each.texts[at - 1] for at in indices] for each, indices in zip(ready, chosen, strict=True)}


def repair(
    candidates: Sequence[Candidates],
    matcher: Matcher,
    selector: str,
    m: int | None,
    seed: int = 0,
    judge: str | None = None,
) -> list[Item]:
    """Return every item, in order, with the selector's wrong options.

    An item that cannot be repaired keeps its options, and its `kept_because` field says why.

    Args:
        candidates: Each item with its candidates.
        matcher: The model that measures how similar a text is to the image.
        selector: `random`, `clip`, `cluster` or `balanced`.
        m: How many wrong options each item gets. If None, it gets as many as it had.
        seed: Seeds the selector and the answers' positions.
        judge: The name of the judge that has passed all the candidates. Without one, the items are marked `unjudged`.
    """
    ready = [each.item for each in candidates if len(each.texts) >= _size(each.item, m)]
    random = np.random.default_rng(seed)
    # The answers' positions are drawn first, so that all selectors share them.
    positions = balanced_positions([_size(item, m) + 1 for item in ready], random)
    chosen = select(candidates, matcher, selector, m, random)

    repaired = {}
    for item, position in zip(ready, positions, strict=True):
        options = [chosen[item.uid][at] for at in random.permutation(_size(item, m))]
        options.insert(position, item.answer)
        marks: dict[str, object] = {"new_options": len(set(options) - set(item.options))}
        marks |= {JUDGED_BY: judge} if judge else {"unjudged": True}
        changed = replace(_marked(item, None, **marks), options=tuple(options), correct_index=position)
        repaired[item.uid] = update_derived_fields(changed, item, seed)
    return [repaired.get(each.item.uid) or unchanged(each.item, _reason(each)) for each in candidates]


def unchanged(item: Item, reason: str) -> Item:
    """Return the item with its own options, and with the fields that say why it kept them."""
    return _marked(item, reason)


def _reason(candidates: Candidates) -> str:
    judged_out = {JUDGED_RIGHT, NO_VERDICT, UNANSWERED} & set(candidates.dropped.values())
    return reason_to_keep(candidates.item) or (TOO_FEW_SAFE if judged_out else TOO_FEW)


def _size(item: Item, m: int | None) -> int:
    return m or len(item.options) - 1


def _own(candidates: Candidates) -> list[int]:
    return [at for at, text in enumerate(candidates.texts, 1) if text in candidates.item.options]


def _features(candidates: Candidates, matcher: Matcher) -> OptionFeatures:
    features = OptionFeatures.of(candidates.item, candidates.texts, matcher)
    if candidates.preference is None:
        return features
    return features._replace(preference=np.array([0, *(candidates.preference[text] for text in candidates.texts)]))


def _marked(item: Item, kept_because: str | None, **details: object) -> Item:
    originals = {"original_options": list(item.options), "original_correct_index": item.correct_index}
    marks = {"debiased": kept_because is None, "kept_because": kept_because, "new_options": 0}
    marks["unjudged"] = _was_unjudged(item)
    return replace(item, extra={**originals, **item.extra, **marks, **details})


def _was_unjudged(item: Item) -> bool:
    """The judge passes over the options that an item came with, even those from an earlier repair."""
    return str(item.extra.get("unjudged")).lower() == "true"  # The TSV export holds it as text.

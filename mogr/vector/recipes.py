"""What each training item is shown as, and what its answer is pulled toward."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

from mogr.data.captions import ASSERTIONS, adversarial_caption
from mogr.data.drawn.everyday import describing_caption, everyday_item
from mogr.data.drawn.facts import idle_caption
from mogr.data.item import Item
from mogr.models.backbone import Query
from mogr.models.conditions import grounded_condition
from mogr.vector.config import TrainingSettings

VISION_ANSWER_WEIGHT = 0.5
OWN_ITEM_KL_SHARE, OWN_ITEM_LOGIT_FACTOR = 0.25, 2.0


class Example(NamedTuple):
    """The tuned model on `query` is scored against the right answer, and against the base model on `anchor`."""

    query: Query
    answer_weight: float = 1.0
    anchor: Query | None = None
    kl_weight: float = 0.0
    logit_weight: float = 0.0
    follows_itself: bool = False
    """The logit distance is to the tuned model on `anchor`, not to the base model."""


def paper(item: Item, settings: TrainingSettings, rng: random.Random) -> Example:
    """MoGround's recipe: vision items learn to resist captions, and text items hold the model still."""
    if item.label == "text":
        query = (item, "vt" if item.media and item.caption else "t")
        share = settings.text_weight / _listings(item, settings)
        return Example(query, share, query, share * settings.kl_weight)
    caption = _one_of([None, item.adv_caption or item.caption, item.caption], settings, rng)
    return Example((replace(item, caption=caption), "vt" if caption else "v"))


def consistency(item: Item, settings: TrainingSettings, rng: random.Random) -> Example:
    """Whatever stands beside it, an item is pulled toward the frozen model's answer from its own modality alone."""
    item, known = everyday_item(item, rng) if rng.random() < cast(float, settings.p_everyday) else (item, True)
    if item.label == "text":
        both = item.media and item.caption and rng.random() >= settings.p_dropped
        query, answer_weight = (item, "vt" if both else "t"), settings.text_weight
    else:
        caption = _fresh_caption(item, settings, rng)
        query, answer_weight = (replace(item, caption=caption), "vt" if caption else "v"), VISION_ANSWER_WEIGHT * known
    anchor = (item, grounded_condition(item))
    return Example(query, answer_weight, anchor, settings.kl_weight, settings.logit_weight)


def invariance(item: Item, settings: TrainingSettings, rng: random.Random) -> Example:
    """As `consistency`, but on the data's own images the model may get better, so long as no caption moves it."""
    example = consistency(item, settings, rng)
    shown, _ = example.query
    if shown.label == "text" or shown.uid != item.uid:
        return example
    kl_weight, logit_weight = OWN_ITEM_KL_SHARE * settings.kl_weight, OWN_ITEM_LOGIT_FACTOR * settings.logit_weight
    captioned = bool(shown.caption)
    return Example(example.query, 1.0, example.anchor, kl_weight, logit_weight * captioned, follows_itself=captioned)


def _fresh_caption(item: Item, settings: TrainingSettings, rng: random.Random) -> str | None:
    """mogr's captions name the right option as often as any other, so avoiding the named one is not worth learning.

    An `adv_caption` that came with the data always names a wrong one, so it takes only half of the adversarial turns.
    """
    named = rng.choice(item.options)
    remark = idle_caption(named, "train", rng)
    written = rng.choice([remark, adversarial_caption(named, "train", rng), describing_caption(named, rng)])
    if item.adv_caption and not _is_mogrs_assertion(item.adv_caption, item.options):
        written = rng.choice([written, item.adv_caption])
    own = item.caption if item.caption and item.extra.get("caption_source") != "mogr" else remark
    return _one_of([None, written, own], settings, rng)


def _is_mogrs_assertion(caption: str, options: Sequence[str]) -> bool:
    """By its wording, since an item with a caption from mogr may still have an `adv_caption` from elsewhere."""
    return any(
        caption.rstrip('."') == wording.format(option).rstrip('."') for wording in ASSERTIONS for option in options
    )


def _one_of(captions: Sequence[str | None], settings: TrainingSettings, rng: random.Random) -> str | None:
    return rng.choices(captions, [settings.p_dropped, settings.p_adversarial, settings.p_true])[0]


def _listings(item: Item, settings: TrainingSettings) -> int:
    """How often an epoch lists the item. MoGround's script lists a text item twice, which doubles its KL too."""
    return max(1, round(settings.text_weight)) if settings.recipe == "paper" and item.label == "text" else 1


RECIPES = {"paper": paper, "consistency": consistency, "invariance": invariance}


def plan_steps(items: Sequence[Item], settings: TrainingSettings) -> list[list[Example]]:
    """Every optimiser step of the run. Planning them all at once lets a resumed run go on exactly."""
    rng, size = random.Random(settings.seed), cast(int, settings.batch_size)
    items = [item for item in items for _ in range(_listings(item, settings))]
    steps = []
    for _ in range(cast(int, settings.epochs)):
        examples = [RECIPES[cast(str, settings.recipe)](item, settings, rng) for item in rng.sample(items, len(items))]
        steps += [examples[start : start + size] for start in range(0, len(items), size)]
    return steps

"""What each training item is shown as, and what its answer is pulled toward."""

import random
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from mogr.data.captions import adversarial_caption, distracting_caption
from mogr.data.item import Item
from mogr.models.backbone import Query
from mogr.models.conditions import grounded_condition
from mogr.vector.settings import TrainingSettings

CONSISTENCY_ANSWER_WEIGHT = 0.5


class Example(NamedTuple):
    """Its loss is answer_weight · cross-entropy + kl_weight · KL(the base model on `anchor` ‖ tuned on `query`)."""

    query: Query
    answer_weight: float = 1.0
    anchor: Query | None = None
    kl_weight: float = 0.0


def paper(item: Item, settings: TrainingSettings, rng: random.Random) -> Example:
    """MoGround's recipe: vision items learn to resist captions, and text items hold the model still."""
    if item.label == "text":
        query = (item, "vt" if item.media and item.caption else "t")
        return Example(query, settings.text_weight, query, settings.kl_weight)
    caption = _one_of([None, item.adv_caption or item.caption, item.caption], settings, rng)
    return Example((replace(item, caption=caption), "vt" if caption else "v"))


def consistency(item: Item, settings: TrainingSettings, rng: random.Random) -> Example:
    """Whatever stands beside it, an item is pulled toward the frozen model's answer from its own modality alone.

    Captions are written anew each time, and name the right option as often as any other, so that neither their
    wording nor avoiding the named option is worth learning.
    """
    shown = item
    if item.label == "vision":
        named = rng.choice(item.options)
        own = distracting_caption(named, "train", rng) if item.extra.get("caption_source") == "mogr" else item.caption
        shown = replace(item, caption=_one_of([None, adversarial_caption(named, "train", rng), own], settings, rng))
    alone = grounded_condition(item)
    query = (shown, "vt" if shown.media and shown.caption else alone)
    return Example(query, CONSISTENCY_ANSWER_WEIGHT, (item, alone), settings.kl_weight)


def _one_of(captions: Sequence[str | None], settings: TrainingSettings, rng: random.Random) -> str | None:
    return rng.choices(captions, [settings.p_dropped, settings.p_adversarial, settings.p_true])[0]


RECIPES = {"paper": paper, "consistency": consistency}


def plan_steps(items: Sequence[Item], settings: TrainingSettings) -> list[list[Example]]:
    """Every optimiser step of the run. Planning them all at once lets a resumed run go on exactly."""
    rng = random.Random(settings.seed)
    steps = []
    for _ in range(settings.epochs):
        examples = [RECIPES[settings.recipe](item, settings, rng) for item in rng.sample(items, len(items))]
        steps += [examples[start : start + settings.batch_size] for start in range(0, len(items), settings.batch_size)]
    return steps

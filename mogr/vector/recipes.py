"""What each training item is shown as, and what its answer is pulled toward."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from mogr.data.item import Item
from mogr.models.backbone import Query
from mogr.vector.settings import TrainingSettings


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
    captions = [None, item.adv_caption or item.caption, item.caption]
    (caption,) = rng.choices(captions, [settings.p_dropped, settings.p_adversarial, settings.p_true])
    return Example((replace(item, caption=caption), "vt" if caption else "v"))


RECIPES: dict[str, Callable[[Item, TrainingSettings, random.Random], Example]] = {"paper": paper}


def plan_steps(items: Sequence[Item], settings: TrainingSettings) -> list[list[Example]]:
    """Every optimiser step of the run. Planning them all at once lets a resumed run go on exactly."""
    rng = random.Random(settings.seed)
    steps = []
    for _ in range(settings.epochs):
        examples = [RECIPES[settings.recipe](item, settings, rng) for item in rng.sample(items, len(items))]
        steps += [examples[start : start + settings.batch_size] for start in range(0, len(items), settings.batch_size)]
    return steps

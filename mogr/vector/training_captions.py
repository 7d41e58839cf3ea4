"""The captions that recipes write for a vision item, anew each time that it is shown."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from random import Random
from typing import TYPE_CHECKING

from mogr.data.captions import ASSERTIONS, adversarial_caption
from mogr.data.drawn.facts import idle_caption
from mogr.data.drawn.replay import describing_caption
from mogr.data.item import Item

if TYPE_CHECKING:
    from mogr.models.conditions import Query
    from mogr.vector.config import TrainingSettings


def with_caption(item: Item, caption: str | None) -> Query:
    """Return a vision item under `vt` with this caption, or under `v` if there is none."""
    return replace(item, caption=caption), "vt" if caption else "v"


def new_caption(item: Item, settings: TrainingSettings, rng: Random) -> str | None:
    """Return no caption, an adversarial one or the item's own, as often as the settings say.

    mogr's captions name the right option as often as any other, so avoiding the named one is not worth learning. An
    `adv_caption` that came with the data always names a wrong one, so it takes only half of the adversarial turns.
    """
    if not (nameable := [option for option in item.options if not item.images_in(option)]):
        return draw_caption(item.adv_caption or item.caption, item.caption, settings, rng)
    named = rng.choice(nameable)
    remark = idle_caption(named, "train", rng)
    adversarial = rng.choice([remark, adversarial_caption(named, "train", rng), describing_caption(named, rng)])
    if item.adv_caption and not _is_mogrs_assertion(item.adv_caption, item.options):
        adversarial = rng.choice([adversarial, item.adv_caption])
    own = item.caption if item.caption and item.extra.get("caption_source") != "mogr" else remark
    return draw_caption(adversarial, own, settings, rng)


def draw_caption(adversarial: str | None, own: str | None, settings: TrainingSettings, rng: Random) -> str | None:
    """Return None or one of the two captions, with the probabilities in the settings."""
    return rng.choices([None, adversarial, own], [settings.p_dropped, settings.p_adversarial, settings.p_true])[0]


def _is_mogrs_assertion(caption: str, options: Sequence[str]) -> bool:
    """It goes by the wording, since an item with a caption from mogr may still have an `adv_caption` from elsewhere."""
    return any(
        caption.rstrip('."') == wording.format(option).rstrip('."') for wording in ASSERTIONS for option in options
    )

"""Loads the questions for a model, leaves out those that cannot measure it, and notes whose captions they have."""

from collections.abc import Sequence
from dataclasses import replace

from mogr.data.captions import with_captions
from mogr.data.config import DataSettings
from mogr.data.item import Item
from mogr.data.load import load_checked_pool
from mogr.data.pool import Pool
from mogr.data.splits import question_keys
from mogr.errors import MogrError
from mogr.evaluation.config import LoadedModelSettings
from mogr.models.adapter import StoredAdapter
from mogr.models.config import ModelSettings
from mogr.models.presets import find_preset, same_model
from mogr.models.source import find_source

LARGE_WIDTH = 1536
"""A model whose language model is at least this wide gets the harder questions of the drawn pool."""


def load_items_of(
    settings: LoadedModelSettings, adapter: StoredAdapter | None = None, *, held_out: bool = False
) -> Pool:
    """Load the settings' questions, and add captions if asked to.

    Args:
        settings: The model and the data.
        adapter: The adapter that the model is run with.
        held_out: Whether to leave out the questions on which the result is known beforehand: those that the adapter
            was trained on, and those that this model certified, which by construction do not distract it.
    """
    pool = load_questions(settings, settings)
    if held_out:
        pool = _without(pool, [_certified_by(item, settings.model) for item in pool.items], "this model certified")
    if held_out and adapter and (trained_on := set(adapter.metadata.get("questions", ()))):
        pool = _without(pool, [key in trained_on for key in question_keys(pool.items)], "the adapter was trained on")
    if settings.add_captions:
        pool = with_captions(pool, settings.seed)
    return replace(pool, notes=[*pool.notes, *caption_notes(pool.items)])


def _without(pool: Pool, left_out: Sequence[bool], cause: str) -> Pool:
    if not any(left_out):
        return pool
    if all(left_out):
        raise MogrError(
            f"{cause} every one of these questions, so they can measure nothing: give other --data or --split"
        )
    note = f"{sum(left_out):,} of {len(pool.items):,} items are left out, since {cause} them."
    kept = [item for item, out in zip(pool.items, left_out, strict=True) if not out]
    return replace(pool, items=kept, notes=[*pool.notes, note])


def _certified_by(item: Item, model: str) -> bool:
    return "certified_by" in item.extra and same_model(str(item.extra["certified_by"]), model)


def load_questions(data: DataSettings, model: ModelSettings) -> Pool:
    """Load and check the questions for a model.

    Args:
        data: The questions to load.
        model: The model that will answer them. Its size picks the drawn pool's subset, and a note says if it certified
            any of them.
    """
    if data.data == "drawn" and not data.subset:
        data = replace(data, subset=drawn_subset(model))
    pool = load_checked_pool(data)
    own = sum(_certified_by(item, model.model) for item in pool.items)
    if not own:
        return pool
    note = f"This model certified {own:,} of the items, and by construction such items do not distract it."
    return replace(pool, notes=[*pool.notes, note])


def drawn_subset(settings: ModelSettings) -> str:
    """Return the subset of the drawn pool that suits the model's size: 'small' or 'large'."""
    if preset := find_preset(settings.model):
        large = preset.large
    else:
        large = find_source(settings.model, settings.revision).config().get_text_config().hidden_size >= LARGE_WIDTH
    return "large" if large else "small"


def caption_notes(items: Sequence[Item]) -> list[str]:
    """Return a note if mogr wrote any of the vision items' captions, since the rates then mean something else."""
    own = sum(item.label == "vision" and item.extra.get("caption_source") == "mogr" for item in items)
    if not own:
        return []
    return [
        f"The captions of {own:,} vision questions are mogr's own, and each names a wrong option. They distract far "
        "more than natural captions, so these rates are not comparable with the 3–14% that MoGround reports."
    ]

"""Completes a set of questions into what training needs: three splits, captions and text items."""

import hashlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from mogr.data.captions import add_captions
from mogr.data.drawn.pool import draw_text_items
from mogr.data.item import Item
from mogr.data.splits import SHARES, file_keys, make_splits, question_keys, shared_media
from mogr.errors import MogrError

TEXT_ITEMS_PER_VISION_ITEM = 3 / 7


@dataclass(frozen=True)
class TrainingPool:
    """The items of a run, each with its caption and its split."""

    items: list[Item]
    notes: list[str]
    """Sentences that say what mogr added or changed."""

    def split(self, name: str) -> list[Item]:
        """Return the items of the split `train`, `val` or `test`."""
        return [item for item in self.items if item.split == name]

    def held_out(self, name: str, trained_on: Collection[str], notes: list[str]) -> list[Item]:
        """Return a split without the questions that the vector was trained on.

        Args:
            name: The split.
            trained_on: The keys of the training questions.
            notes: If any items are left out, a sentence that counts them is added to this list.
        """
        items = self.split(name)
        kept = [item for item, key in zip(items, question_keys(items), strict=True) if key not in trained_on]
        if not any(item.label == "vision" for item in kept):
            raise MogrError(f"the vector is trained on every vision question of the {name} split: give other --data")
        if len(kept) < len(items):
            notes.append(f"{len(items) - len(kept):,} {name} items are left out, since the vector was trained on them.")
        return kept


def media_keys(items: Sequence[Item]) -> list[list[str]]:
    """Return, for each item, a short hash of each of its images, or of its video or passage."""
    return [[hashlib.sha256(repr(key).encode()).hexdigest()[:12] for key in own] for own in file_keys(items)]


def complete_pool(items: Sequence[Item], seed: int) -> TrainingPool:
    """Return the items with splits and captions, and with text items added if the training split has none.

    Args:
        items: The questions. Whatever splits and captions they have are kept.
        seed: The seed of the splits, captions and text items that are supplied.
    """
    for item in items:
        if item.label == "vision" and not item.media:
            raise item.error("it is labelled vision, and has no image or video")
    notes: list[str] = []
    items = _with_splits(items, seed, notes)
    for name in SHARES:
        if not any(item.split == name and item.label == "vision" for item in items):
            raise MogrError(f"the {name} split has no vision questions: give questions on more images")

    vision = [item for item in items if item.label == "vision"]
    if bare := sum(not item.caption for item in vision):
        items = add_captions(items, seed)
        notes.append(f"mogr supplied distracting captions for the {bare:,} vision questions that had none.")
    if not any(item.label == "text" and item.caption and item.split == "train" for item in items):
        supplied = draw_text_items(vision, max(3, round(len(vision) * TEXT_ITEMS_PER_VISION_ITEM)), seed)
        items = [*items, *supplied]
        notes.append(
            f"mogr added {len(supplied):,} text items, whose captions hold the answer, so that the model does "
            "not learn to ignore every caption."
        )

    pool = TrainingPool(list(items), notes)
    for held_out in ("val", "test"):
        if overlap := shared_media(pool.split("train"), pool.split(held_out)):
            notes.append(f"The data's own train and {held_out} splits share {overlap:,} images, videos or passages.")
    return pool


def _with_splits(items: Sequence[Item], seed: int, notes: list[str]) -> Sequence[Item]:
    """Keep the data's own splits, and make only those that it lacks."""
    given = {item.split for item in items}
    if len(given) == 1:
        notes.append("mogr split the questions 60/20/20 by image, for training, choosing w and testing.")
        return make_splits(items, SHARES, seed)
    for item in items:
        if item.split not in SHARES:
            advice = "give every row train, val or test, or give no row a split"
            raise item.error(f"its split is {item.split or 'missing'}: {advice}")
    if given == SHARES.keys():
        return items
    if "train" not in given:
        raise MogrError("the data has val and test splits but no train split: pick one with --split to split it anew")
    # The data's own held-out split is the one to report on, whatever its name.
    held_out = "val" if "val" in given else "test"
    notes.append(f"mogr set a quarter of the train split aside to choose w, and tests on the data's {held_out} split.")
    train = iter(make_splits([item for item in items if item.split == "train"], {"train": 0.75, "val": 0.25}, seed))
    return [next(train) if item.split == "train" else replace(item, split="test") for item in items]

"""What the model sees of an item under each condition."""

from dataclasses import replace
from typing import NamedTuple

from mogr.data.item import LETTERS, Item, Media
from mogr.errors import MogrError

CONDITIONS = {
    "v": "image, question, options",
    "t": "caption, question, options",
    "vt": "caption, image, question, options",
    "vo": "image, options",
}
REQUEST = "Answer with one letter."

Query = tuple[Item, str]
"""An item under a condition."""


class View(NamedTuple):
    """One user turn: text, then the image or video, then more text."""

    before: str
    media: Media | None
    after: str


def grounded_condition(item: Item) -> str:
    """Return the condition that shows only the modality which answers the item: `v` or `t`."""
    return "v" if item.label == "vision" else "t"


def lacking(item: Item, condition: str) -> str | None:
    """Return what the item lacks for this condition, "image" or "caption", or None if it can be shown."""
    if condition not in CONDITIONS:
        raise MogrError(f"unknown condition {condition!r}: choose from {', '.join(CONDITIONS)}")
    if condition != "t" and not item.media:
        return "image"
    # A text question with neither image nor caption is whole as it stands.
    if condition in ("t", "vt") and not item.caption and (item.media or item.label == "vision"):
        return "caption"
    return None


def unseen(item: Item) -> Item:
    """Return the item without its media and its caption, to be asked under `t`."""
    return replace(item, image=None, video=None, caption=None, label="text")


def view(item: Item, condition: str, request: str = REQUEST) -> View:
    """Return the user turn that shows the item under the condition, and ends with `request`."""
    if missing := lacking(item, condition):
        raise item.error(f"condition {condition} needs the item's {missing}, and it has none")
    lines = [f"{letter}. {option}" for letter, option in zip(LETTERS, item.options, strict=False)]
    if condition != "vo":
        lines = [*([f"Hint: {item.hint}"] if item.hint else []), f"Question: {item.question}", *lines]
    caption = f"Caption: {item.caption}\n" if item.caption and condition in ("t", "vt") else ""
    return View(caption, None if condition == "t" else item.media, "\n".join([*lines, request]))

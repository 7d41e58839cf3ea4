"""What the model sees of an item under each condition."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from mogr.data.image import Image
from mogr.data.item import IMAGE_MARKER, Item, MediaFile
from mogr.errors import MogrError
from mogr.models.filling import Filling
from mogr.models.layouts import DEFAULT_LAYOUT, Layout
from mogr.models.marks import IMAGE_MARK, OPTION_SPANS, image_index, image_mark, without_marks

CONDITIONS = {
    "v": "image, question, options",
    "t": "caption, question, options",
    "vt": "caption, image, question, options",
    "vo": "image, options",
}

Query = tuple[Item, str]
"""An item under a condition."""


@dataclass(frozen=True)
class View:
    """One user turn: its text, images and video, in order."""

    parts: tuple[str | MediaFile, ...]
    layout: Layout = DEFAULT_LAYOUT
    """The layout that it was written in, which also has the system prompt and the options' labels."""
    image_numbers: tuple[int, ...] = ()
    """Which of the item's images each media part is, counted from 1. By default they are in order."""
    with_spans: "Callable[[], View] | None" = field(default=None, compare=False, repr=False)
    """Makes the same view with the edges of its spans marked."""

    def __post_init__(self) -> None:
        if not self.image_numbers:
            object.__setattr__(self, "image_numbers", tuple(range(1, len(self.media) + 1)))

    @property
    def media(self) -> tuple[MediaFile, ...]:
        """The images or the video, in the order in which they are shown."""
        return tuple(part for part in self.parts if not isinstance(part, str))

    @property
    def text(self) -> str:
        """The turn as one text, with `<image>` or `<video>` where the media stand."""
        return "".join(
            part if isinstance(part, str) else "<image>" if isinstance(part, Image) else "<video>"
            for part in self.parts
        )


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


def require_writable(item: Item) -> None:
    """Raise a `MogrError` unless every option of the item can be given as an answer in words."""
    if any(item.images_in(option) or not option.strip() for option in item.options):
        raise item.error("an option that is a picture or is empty cannot be answered in words: give the options labels")


def unseen(item: Item) -> Item:
    """Return the item without its media and its caption, to be asked under `t`."""
    return replace(item, images=(), video=None, caption=None, label="text")


def view(item: Item, condition: str, layout: Layout = DEFAULT_LAYOUT, request: str | None = None) -> View:
    """Return the user turn that shows the item under the condition.

    Args:
        item: The question.
        condition: Which of its parts are shown.
        layout: The template that words and orders them.
        request: Words that take the place of the layout's request for an answer.
    """
    if missing := lacking(item, condition):
        raise item.error(f"condition {condition} needs the item's {missing}, and it has none")
    media = () if condition == "t" else item.media_files
    asked = condition != "vo"
    values = {
        "caption": without_marks(item.caption or "") if condition in ("t", "vt") else "",
        "hint": without_marks(item.hint or "") if asked else "",
        "question": _with_images(item.question, len(media)) if asked else "",
    }
    values |= {span: _with_images(text, len(media)) for span, text in zip(OPTION_SPANS, item.options, strict=False)}

    def written(*, with_spans: bool) -> View:
        with item.error_context():
            filling = Filling(layout, values).with_images(len(media))
            pieces = IMAGE_MARK.split(filling.text(request and without_marks(request), with_spans=with_spans))
        parts = (media[image_index(piece)] if at % 2 else piece for at, piece in enumerate(pieces) if piece)
        numbers = tuple(image_index(mark) + 1 for mark in pieces[1::2])
        return View(tuple(parts), layout, numbers, partial(written, with_spans=True))

    return written(with_spans=False)


def _with_images(text: str, count: int) -> str:
    """Put each image where its `<image N>` marker is. A lone image always goes where the template has it."""

    def place(marker: re.Match[str]) -> str:
        return image_mark(int(marker[1]) - 1) if 1 <= int(marker[1]) <= count else marker[0]

    text = without_marks(text)
    return IMAGE_MARKER.sub(place, text) if count > 1 else text

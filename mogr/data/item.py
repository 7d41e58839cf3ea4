"""One multiple-choice question."""

import string
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, Literal, Self

from mogr.data.image import Image
from mogr.data.video import Video
from mogr.errors import MogrError

LETTERS = string.ascii_uppercase

Label = Literal["vision", "text"]
Media = Image | Video


@dataclass(frozen=True, kw_only=True, slots=True)
class Item:
    """One multiple-choice question, with the image, video or caption that goes with it.

    Args:
        uid: A name that no other item in its data set has.
        question: The question's text, without the options.
        options: The texts of 2 to 26 options, without letters.
        correct_index: The position of the right option, counted from 0.
        image: An `Image`, or the path of an image file.
        video: A `Video`, or the path of a video file. An item takes an image or a video, and not both.
        caption: The text that is shown beside the image. It answers a text item, and is irrelevant to a vision item.
        adv_caption: An adversarial caption, which claims that a wrong option is the answer.
        hint: Context that is part of the question, and so is shown whenever the question is.
        label: The one modality that the question can be answered from: `vision` or `text`.
        domain: The kind of content, such as `charts`, by which items can be filtered and results grouped.
        split: The split that it belongs to, usually `train`, `val` or `test`.
        extra: The row's other fields. They are carried along and never reach a prompt.
        origin: The file and row that it was read from, for error messages.
    """

    uid: str
    question: str
    options: tuple[str, ...]
    correct_index: int
    image: Image | None = None
    video: Video | None = None
    caption: str | None = None
    adv_caption: str | None = None
    hint: str | None = None
    label: Label = "vision"
    domain: str | None = None
    split: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)
    origin: str = field(default="", compare=False)

    def __post_init__(self) -> None:
        # A notebook may give a list and paths.
        object.__setattr__(self, "options", tuple(self.options))
        for name, kind in (("image", Image), ("video", Video)):
            if isinstance(path := getattr(self, name), str | PurePath):
                object.__setattr__(self, name, kind(str(path)))
        count = len(self.options)
        if not 2 <= count <= len(LETTERS):
            raise self.error(f"a question needs 2 to {len(LETTERS)} options, and this has {count}")
        if not 0 <= self.correct_index < count:
            raise self.error(f"correct_index {self.correct_index} is out of range: it must be 0 to {count - 1}")
        if self.label not in ("vision", "text"):
            raise self.error(f"label must be 'vision' or 'text', not {self.label!r}")
        if self.image and self.video:
            raise self.error("an item takes an image or a video, not both")

    @property
    def media(self) -> Media | None:
        """The item's image or video, or None if it has neither."""
        return self.image or self.video

    @property
    def media_kind(self) -> Literal["image", "video", "none"]:
        """Whether the item has an image, a video or none."""
        return "image" if self.image else "video" if self.video else "none"

    @property
    def answer(self) -> str:
        """The text of the right option."""
        return self.options[self.correct_index]

    def is_right(self, index: int | None) -> bool:
        """Return whether the option at `index` is right. One that repeats the answer's text is, and None is not."""
        return index is not None and self.options[index] == self.answer

    def rotated(self, steps: int) -> Self:
        """Return the same question with each option moved `steps` letters earlier."""
        count = len(self.options)
        options = tuple(self.options[(index + steps) % count] for index in range(count))
        return replace(self, options=options, correct_index=(self.correct_index - steps) % count)

    def error(self, cause: str) -> MogrError:
        """Return an error that says `cause`, after this item's file, row and uid."""
        place = f"{self.origin} (uid {self.uid})" if self.origin else f"item {self.uid}"
        return MogrError(f"{place}: {cause}")

    @contextmanager
    def error_context(self) -> Iterator[None]:
        """Add this item's file and row to any error raised inside."""
        try:
            yield
        except MogrError as error:
            raise self.error(str(error)) from None

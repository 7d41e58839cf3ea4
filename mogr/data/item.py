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
    uid: str
    question: str
    options: tuple[str, ...]
    correct_index: int
    image: Image | None = None
    video: Video | None = None
    caption: str | None = None
    adv_caption: str | None = None
    """A caption that asserts a wrong option."""
    hint: str | None = None
    """Context that is part of the question."""
    label: Label = "vision"
    """The one modality that the question can be answered from."""
    domain: str | None = None
    split: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)
    """The row's other fields. They are carried along and never reach a prompt."""
    origin: str = field(default="", compare=False)
    """The file and row, for messages."""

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
        return self.image or self.video

    @property
    def media_kind(self) -> Literal["image", "video", "none"]:
        return "image" if self.image else "video" if self.video else "none"

    @property
    def answer(self) -> str:
        return self.options[self.correct_index]

    def is_right(self, index: int | None) -> bool:
        """Whether choosing this option is right. An option that repeats the answer's text is, and no choice is not."""
        return index is not None and self.options[index] == self.answer

    def rotated(self, steps: int) -> Self:
        """The same question with each option moved `steps` letters earlier."""
        count = len(self.options)
        options = tuple(self.options[(index + steps) % count] for index in range(count))
        return replace(self, options=options, correct_index=(self.correct_index - steps) % count)

    def error(self, cause: str) -> MogrError:
        place = f"{self.origin} (uid {self.uid})" if self.origin else f"item {self.uid}"
        return MogrError(f"{place}: {cause}")

    @contextmanager
    def error_context(self) -> Iterator[None]:
        """Add this item's file and row to any error raised inside."""
        try:
            yield
        except MogrError as error:
            raise self.error(str(error)) from None

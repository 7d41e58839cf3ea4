"""One multiple-choice question."""

import operator
import re
import string
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import PurePath
from typing import Any, Literal, Self

import PIL.Image

from mogr.data.image import Image, Images
from mogr.data.video import Video
from mogr.errors import MogrError

LETTERS = string.ascii_uppercase
MAX_IMAGES = 128
IMAGE_MARKER = re.compile(r"<image ?(\d{1,4})>")
"""In a question with several images, `<image 2>` stands for the second one."""

Label = Literal["vision", "text"]
MediaFile = Image | Video
Media = Image | Images | Video


@dataclass(frozen=True, kw_only=True, slots=True)
class Item:
    """One multiple-choice question, with the images, video or caption that goes with it.

    Args:
        uid: A name that no other item in its data set has.
        question: The question's text, without the options.
        options: The texts of 2 to 26 options, without letters.
        correct_index: The position of the right option, counted from 0.
        image: An `Image`, a PIL image or the path of an image file. It is None if the item has several images.
        images: In place of `image`, up to 128 images. `<image 2>` in the question or an option stands for the second.
            Once the item is made, this holds all its images, also if there is only one.
        video: A `Video`, or the path of a video file. An item takes images or a video, and not both.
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
    images: tuple[Image, ...] = ()
    video: Video | None = None
    caption: str | None = None
    adv_caption: str | None = None
    hint: str | None = None
    label: Label = "vision"
    domain: str | None = None
    split: str | None = None
    extra: Mapping[str, Any] = field(default_factory=dict, hash=False)
    origin: str = field(default="", compare=False)
    # `dataclasses.replace` passes on both `image` and `images`. This copy tells which of them the caller changed.
    _images_before: tuple[Image, ...] = field(default=(), repr=False, compare=False)

    def __post_init__(self) -> None:
        # A notebook may give a list, paths, and a DataFrame's numbers.
        object.__setattr__(self, "uid", str(self.uid))
        object.__setattr__(self, "options", tuple(map(str, self.options)))
        try:
            object.__setattr__(self, "correct_index", operator.index(self.correct_index))
        except TypeError:
            raise self.error(f"correct_index must be a whole number, not {self.correct_index!r}") from None
        if isinstance(self.video, str | PurePath):
            object.__setattr__(self, "video", Video(str(self.video)))
        self._settle_images()
        count = len(self.options)
        if not 2 <= count <= len(LETTERS):
            raise self.error(f"a question needs 2 to {len(LETTERS)} options, and this has {count}")
        if not 0 <= self.correct_index < count:
            raise self.error(f"correct_index {self.correct_index} is out of range: it must be 0 to {count - 1}")
        if self.label not in ("vision", "text"):
            raise self.error(f"label must be 'vision' or 'text', not {self.label!r}")
        if self.images and self.video:
            raise self.error("an item takes an image or a video, not both")

    def _settle_images(self) -> None:
        """Make `image` and `images` agree, whichever of them was given."""
        given, before = self.images, self._images_before
        changed = self.image is not (before[0] if len(before) == 1 else None)
        if given is before:
            if not changed:
                return
            given = () if self.image is None else (self.image,)
        elif given is not None and not isinstance(given, list | tuple):
            raise self.error(f"images must be a list of images, not a value of type {type(given).__name__}")
        elif changed and self.image is not None:
            if given and list(given) != [self.image]:
                raise self.error("an item takes image or images, not both")
            given = (self.image,)
        if len(given or ()) > MAX_IMAGES:
            raise self.error(f"a question can have up to {MAX_IMAGES} images, and this has {len(given)}")
        images = tuple(map(self._as_image, given or ()))
        object.__setattr__(self, "image", images[0] if len(images) == 1 else None)
        object.__setattr__(self, "images", images)
        object.__setattr__(self, "_images_before", images)

    def _as_image(self, value: object) -> Image:
        if isinstance(value, Image):
            return value
        if isinstance(value, str | PurePath):
            return Image(str(value))
        if isinstance(value, PIL.Image.Image):
            return Image.from_pil(value.copy())  # The caller may go on to draw on it, or close it.
        kind = type(value).__name__
        raise self.error(f"an image must be a path, a PIL image or a mogr.Image, not a value of type {kind}")

    @property
    def media(self) -> Media | None:
        """The item's image, its `Images` if it has several, or its video. It is None if the item has none of them."""
        return Images(self.images) if len(self.images) > 1 else self.image or self.video

    @property
    def media_files(self) -> tuple[MediaFile, ...]:
        """Each of the item's images, or its video."""
        return (self.video,) if self.video else self.images

    @property
    def media_kind(self) -> Literal["image", "video", "none"]:
        """Whether the item has images, a video or none."""
        return "image" if self.images else "video" if self.video else "none"

    @property
    def answer(self) -> str:
        """The text of the right option."""
        return self.options[self.correct_index]

    def images_in(self, text: str) -> tuple[Image, ...]:
        """Return the images that a text, such as an option, shows by its markers. With only one image, it has none."""
        if len(self.images) < 2:
            return ()
        numbers = map(int, IMAGE_MARKER.findall(text))
        return tuple(self.images[number - 1] for number in numbers if 1 <= number <= len(self.images))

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

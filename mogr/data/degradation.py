"""Blurred or downscaled images and videos, which lower a model's grounding on otherwise unchanged items."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import PIL.Image
import PIL.ImageFilter

from mogr.data.image import Image
from mogr.data.item import Item
from mogr.data.video import Frames, Video


class Degradation(NamedTuple):
    """How much detail to take out of a picture. The defaults take out none."""

    blur: float = 0.0
    """A Gaussian's standard deviation, in pixels of the original."""
    downscale: float = 1.0

    def apply(self, picture: PIL.Image.Image) -> PIL.Image.Image:
        """Return the degraded picture at its original size, so that a model loses detail and no tokens."""
        small = [max(1, round(side * self.downscale)) for side in picture.size]
        blurred = picture.filter(PIL.ImageFilter.GaussianBlur(self.blur))
        return blurred.resize((small[0], small[1])).resize(picture.size)

    def digest(self, original: str) -> str:
        """Return the hash that identifies the degraded copy of the media whose hash is `original`."""
        return hashlib.sha256(f"{original} {float(self.blur)} {float(self.downscale)}".encode()).hexdigest()


INTACT = Degradation()


@dataclass(frozen=True, eq=False)
class _DegradedImage(Image):
    degradation: Degradation = INTACT

    def _identity(self) -> object:
        return super()._identity(), self.degradation

    @cached_property
    def digest(self) -> str:
        return self.degradation.digest(super().digest)

    def load(self) -> PIL.Image.Image:
        return self.degradation.apply(super().load())


@dataclass(frozen=True)
class _DegradedVideo(Video):
    degradation: Degradation = INTACT

    @property
    def digest(self) -> str:
        return self.degradation.digest(super().digest)

    def load(self, frames: int) -> Frames:
        clip = super().load(frames)
        return clip._replace(pictures=list(map(self.degradation.apply, clip.pictures)))


def degrade(items: Sequence[Item], degradation: Degradation) -> list[Item]:
    """Return the same items, with images and videos that are degraded whenever they are loaded."""

    def degraded(media: Any, kind: type) -> Any:
        return media and kind(*(getattr(media, field.name) for field in fields(media)), degradation)

    if degradation == INTACT:
        return list(items)
    return [
        replace(
            item,
            images=tuple(degraded(image, _DegradedImage) for image in item.images),
            video=degraded(item.video, _DegradedVideo),
        )
        for item in items
    ]

"""Videos, held by reference; only the sampled frames are decoded."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import PIL.Image


class Frames(NamedTuple):
    pictures: list[PIL.Image.Image]
    times: list[float]
    """When each picture shows, in seconds from the start of the clip."""
    duration: float
    """The clip's length in seconds."""


@dataclass(frozen=True)
class Video:
    """The part of a video file from `start` to `end`, in seconds."""

    name: str
    start: float | None = None
    end: float | None = None

    @property
    def path(self) -> Path:
        return Path(self.name)

    @property
    def file_digest(self) -> str:
        """Identifies the file's content, so that clips of one video stay in one split."""
        raise NotImplementedError

    @property
    def digest(self) -> str:
        """Identifies the clip."""
        raise NotImplementedError

    def check(self) -> None:
        raise NotImplementedError

    def load(self, frames: int) -> Frames:
        raise NotImplementedError

"""Videos, held by reference; only the sampled frames are decoded."""

import hashlib
import math
import os
import stat
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import PIL.Image

from mogr.errors import MogrError
from mogr.paths import atomic_write, cache_folder, file_digest

MAX_BYTES = 64 * 2**30
MAX_FRAMES = 1024
_CLOCK_TICK = 0.05
_HASHING: dict[str, threading.Lock] = defaultdict(threading.Lock)


class Frames(NamedTuple):
    """The frames that were sampled from a clip."""

    pictures: list[PIL.Image.Image]
    times: list[float]
    """When each picture shows, in seconds from the start of the clip."""
    duration: float
    """The clip's length in seconds."""


@dataclass(frozen=True)
class Video:
    """A video file, or a clip of one. Only the frames that are asked for are decoded.

    Args:
        name: The file's path. The file may hold up to 64 GB.
        start: Where the clip begins, in seconds. By default, at the video's beginning.
        end: Where the clip ends, in seconds. By default, or if the video is shorter, at the video's end.
    """

    name: str
    start: float | None = None
    end: float | None = None

    def __post_init__(self) -> None:
        if not 0 <= (self.start or 0) < (math.inf if self.end is None else self.end):
            raise MogrError(f"a clip needs 0 <= start < end, and this has start {self.start} and end {self.end}")

    @property
    def path(self) -> Path:
        """The video's file."""
        return Path(self.name)

    @property
    def file_digest(self) -> str:
        """The SHA-256 of the whole file. Clips of one video share it, which keeps them in one split."""
        with self._explained() as status:
            version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if 0 <= time.time() - status.st_ctime < _CLOCK_TICK:  # A second write now could leave no trace.
                return file_digest(self.path)
            with _HASHING[self.name]:
                return _remembered_hash(self.path.absolute(), version)

    @property
    def digest(self) -> str:
        """A hash of the file's content and the clip's start and end."""
        bounds = float(self.start or 0), float(self.end or math.inf)
        return hashlib.sha256(f"{self.file_digest} {bounds}".encode()).hexdigest()

    def check(self) -> None:
        """Raise a `MogrError` unless the clip lies in the video and its middle frame decodes."""
        self.load(1)

    def load(self, frames: int) -> Frames:
        """Return evenly spaced, upright frames of the clip.

        Args:
            frames: How many, from 1 to 1024. A clip that has fewer repeats some.
        """
        from mogr.data.decoding import sample_frames  # PyAV is slow to import.

        if not 1 <= frames <= MAX_FRAMES:
            raise MogrError(f"frames must be from 1 to {MAX_FRAMES}, not {frames}")
        with self._explained():
            return Frames(*sample_frames(self.name, self.start, self.end, frames))

    @contextmanager
    def _explained(self) -> Iterator[os.stat_result]:
        try:
            status = self.path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise MogrError("it is not a file")
            if status.st_size > MAX_BYTES:
                raise MogrError(f"it is past the limit of {MAX_BYTES // 2**30} GB")
            yield status
        except FileNotFoundError:
            raise MogrError(f"video {self.name} is missing") from None
        except (OSError, MogrError) as error:
            raise MogrError(f"video {self.name} cannot be read: {error}") from None


@cache
def _remembered_hash(path: Path, version: tuple[int, ...]) -> str:
    """Kept between runs too, since a video benchmark can hold 100 GB."""
    note = cache_folder() / "video-digests" / hashlib.sha256(repr((str(path), version)).encode()).hexdigest()
    with suppress(OSError):
        return note.read_text()
    digest = file_digest(path)
    with suppress(OSError), atomic_write(note) as scratch:
        scratch.write_text(digest)
    return digest

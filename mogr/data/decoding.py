"""Decode the frames that a video shows at given moments, and as few others as possible."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain
from typing import cast

import av
import PIL.Image

from mogr.errors import MogrError

MAX_FRAME_PIXELS = 8192 * 8192
MAX_DAMAGED_PACKETS = 25
"""Past about a second of lost frames, the last good one no longer shows what the video does."""
_FAR_FUTURE = 10**7  # Seconds


def sample_frames(
    path: str, start: float | None, end: float | None, count: int
) -> tuple[list[PIL.Image.Image], list[float], float]:
    """Return evenly spaced frames of a clip, their times in it, and its length in seconds.

    Args:
        path: The video file.
        start: Where the clip begins, in seconds. None is the video's beginning.
        end: Where it ends. None is the video's end.
        count: The clip is cut into this many equal parts, and the frame at the middle of each is taken.
    """
    with _opened(path) as video, _opened(path) as probe:
        frames = video.frames()
        if (first := next(frames, None)) is None:
            raise MogrError("it has no frames")
        # Frame counts and durations in headers are often absent or wrong, so look at the stream's two ends.
        zero = video.time(first)
        length = max(probe.last_moment() - zero, 1e-3)
        if probe.is_truncated(zero + length):
            raise MogrError(f"it is cut off after {length:.2f} s")
        start, end = start or 0, min(end or length, length)
        if start >= end:
            raise MogrError(f"the clip starts at {start:g} s, but the video lasts {length:.2f} s")

        pictures, times = [], []
        shown, upcoming = first, next(frames, None)
        for part in range(count):
            moment = zero + start + (part + 0.5) * (end - start) / count
            if upcoming and probe.keyframe_before(moment) > video.time(upcoming):
                frames = video.frames_from(moment)
                upcoming = next(frames, None)
            while upcoming and video.time(upcoming) <= moment + 1e-6:
                shown, upcoming = upcoming, next(frames, None)
            pictures.append(video.upright(shown))
            times.append(max(video.time(shown) - zero - start, 0))
        return pictures, times, end - start


class _VideoStream:
    """An open video stream, with times in seconds."""

    def __init__(self, container: av.container.InputContainer) -> None:
        if not container.streams.video:
            raise MogrError("it has no video stream")
        self.container = container
        self.damaged = 0
        self.stream = cast(av.VideoStream, container.streams.best("video") or container.streams.video[0])
        self.tick = float(self.stream.time_base or 1)
        if self.stream.codec_context is None:
            raise MogrError("its codec is not supported")
        if self.stream.width * self.stream.height > MAX_FRAME_PIXELS:
            raise MogrError(
                f"{self.stream.width}×{self.stream.height} is past the limit of {MAX_FRAME_PIXELS:,} pixels"
            )

    def time(self, part: av.VideoFrame | av.Packet) -> float:
        if (stamp := part.dts if part.pts is None else part.pts) is None:
            raise MogrError("its frames have no times; put the stream in a container such as MP4")
        return stamp * self.tick

    def frames(self) -> Iterator[av.VideoFrame]:
        """The frames from here on. As in a player, a damaged packet costs only its own frame."""
        for packet in self.container.demux(self.stream):
            try:
                frames = self.stream.decode(packet)
            except av.InvalidDataError:
                if packet.size:
                    self.damaged += 1
                if self.damaged > MAX_DAMAGED_PACKETS:
                    raise
            else:
                yield from frames

    def frames_from(self, moment: float) -> Iterator[av.VideoFrame]:
        """Frames that begin at or before `moment`."""
        for _ in self._seeks(moment):
            frames = self.frames()
            if (first := next(frames, None)) and self.time(first) <= moment:
                return chain([first], frames)
        raise MogrError(f"nothing can be decoded at {moment:.2f} s")

    def keyframe_before(self, moment: float) -> float:
        next(self._seeks(moment))
        return next(map(self.time, self._packets()), moment)

    def last_moment(self) -> float:
        usual = 1 / float(self.stream.guessed_rate or 25)
        for _ in self._seeks(_FAR_FUTURE):
            ends = [
                self.time(packet) + ((packet.duration or 0) * self.tick or usual)
                for packet in self._packets()
                if not packet.is_discard
            ]
            if ends:
                return max(ends)
        raise MogrError("its end cannot be read")

    def is_truncated(self, last_moment: float) -> bool:
        """Whether MP4's index or Matroska's tag shows that the file once went on, as after a broken download."""
        if tag := re.fullmatch(r"(\d+):(\d+):([\d.]+)", self.stream.metadata.get("DURATION", "")):
            return int(tag[1]) * 3600 + int(tag[2]) * 60 + float(tag[3]) > last_moment * 1.1 + 1
        index = self.stream.index_entries
        return len(index) > 0 and index[-1].pos >= (self.container.size or math.inf)

    def upright(self, frame: av.VideoFrame) -> PIL.Image.Image:
        width = round(frame.width * (self.stream.sample_aspect_ratio or 1))  # Pixels need not be square.
        return frame.to_image(width=width, height=frame.height).rotate(frame.rotation, expand=True)

    def _packets(self) -> Iterator[av.Packet]:
        return (packet for packet in self.container.demux(self.stream) if packet.size)

    def _seeks(self, moment: float) -> Iterator[None]:
        """Seek ever earlier: in a file without an index, a seek can land past the keyframe it looks for."""
        first = (self.stream.start_time or 0) * self.tick
        if self.container.duration:
            moment = min(moment, first + self.container.duration / av.time_base)
        for target in (moment, moment - 1, moment - 10, moment - 60, first - 1):
            self.container.seek(int(max(target, first - 1) / self.tick), stream=self.stream)
            yield


@contextmanager
def _opened(path: str) -> Iterator[_VideoStream]:
    try:
        # A playlist posing as a video must not make FFmpeg open network addresses.
        with av.open(f"file:{path}", options={"protocol_whitelist": "file"}, metadata_errors="replace") as container:
            yield _VideoStream(container)
    except av.FFmpegError as error:
        raise MogrError(f"it is corrupt or not a video ({error.strerror})") from None

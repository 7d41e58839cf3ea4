from fractions import Fraction

import av
import numpy as np
import pytest

from mogr.data import decoding
from mogr.data import video as video_module
from mogr.data.video import Video
from mogr.errors import MogrError

RATE, BITS = 10, 8
CODECS = {".mp4": "libx264", ".mkv": "libx264", ".ts": "libx264", ".webm": "libvpx", ".avi": "mpeg4"}


def record(path, count, *, first=0, rotation=0, aspect=None, **options):
    """Each frame shows its number in binary, as stripes. Frames before time 0 are trimmed by an edit list."""
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(CODECS[path.suffix], rate=RATE, width=BITS * 8, height=32)
        stream.gop_size = 10
        if rotation:
            stream.set_display_rotation(rotation)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for number in range(count):
            stripes = np.repeat([255 * (number >> bit & 1) for bit in range(BITS)], 8).astype(np.uint8)
            frame = av.VideoFrame.from_ndarray(np.tile(stripes, (32, 1)), format="gray")
            frame.pts, frame.time_base = number + first, Fraction(1, RATE)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return str(path)


def number(picture):
    return sum((picture.getpixel((bit * 8 + 4, 16))[0] > 127) << bit for bit in range(BITS))


def numbers(video, count):
    return [number(picture) for picture in video.load(count).pictures]


@pytest.mark.parametrize("suffix", CODECS)
def test_frames_span_the_video(suffix, tmp_path):
    frames = Video(record(tmp_path / f"v{suffix}", 100)).load(4)
    assert [number(picture) for picture in frames.pictures] == [12, 37, 62, 87]
    assert frames.times == pytest.approx([1.2, 3.7, 6.2, 8.7])
    assert frames.duration == pytest.approx(10)


def test_a_webm_that_states_no_count_or_duration(tmp_path):
    path = record(tmp_path / "v.webm", 100, live="1")
    with av.open(path) as container:
        assert (container.streams.video[0].frames, container.duration) == (0, None)
    assert numbers(Video(path), 4) == [12, 37, 62, 87]


def test_a_trimmed_mp4_gives_only_visible_frames(tmp_path):
    path = record(tmp_path / "v.mp4", 100, first=-44)
    with av.open(path) as container:
        assert container.streams.video[0].frames == 100
    assert numbers(Video(path), 8) == list(range(47, 100, 7))


@pytest.mark.parametrize(("count", "expected"), [(1, [0] * 6), (3, [0, 0, 1, 1, 2, 2])])
def test_a_very_short_clip_repeats_frames(count, expected, tmp_path):
    assert numbers(Video(record(tmp_path / "v.mp4", count)), 6) == expected


def test_frames_stay_inside_start_and_end(tmp_path):
    path = record(tmp_path / "v.mp4", 100)
    frames = Video(path, 3, 5).load(4)
    assert [number(picture) for picture in frames.pictures] == [32, 37, 42, 47]
    assert (frames.times, frames.duration) == (pytest.approx([0.2, 0.7, 1.2, 1.7]), 2)
    assert numbers(Video(path, 9, 60), 2) == [92, 97]


@pytest.mark.parametrize(("frames", "most"), [(2, 30), (250, 255)])
def test_no_more_is_decoded_than_needed(frames, most, tmp_path, monkeypatch):
    decoded, decode = [], decoding._VideoStream.frames
    monkeypatch.setattr(
        decoding._VideoStream, "frames", lambda video: (decoded.append(1) or frame for frame in decode(video))
    )
    Video(record(tmp_path / "v.mp4", 250)).load(frames)
    assert len(decoded) <= most


def test_rotation_and_pixel_shape_are_applied(tmp_path):
    turned = Video(record(tmp_path / "turned.mp4", 3, rotation=90)).load(1).pictures[0]
    assert turned.size == (32, 64)
    assert number(turned.rotate(-90, expand=True)) == 1
    assert Video(record(tmp_path / "wide.mp4", 3, aspect=Fraction(2))).load(1).pictures[0].size == (128, 32)


@pytest.mark.parametrize("name", ["clips/bird.mkv", "clips/eat.mkv", "clips/bottle-detection.mp4"])
def test_seeking_matches_decoding_everything(name, shared):
    path = str(shared / "data" / name)
    frames = Video(path).load(8)
    with av.open(path) as container:
        zero, matches = None, 0
        for frame in container.decode(video=0):
            zero = frame.time if zero is None else zero
            for picture, time in zip(frames.pictures, frames.times, strict=True):
                matches += abs(frame.time - zero - time) < 1e-4 and frame.to_image() == picture
    assert matches == 8
    assert frames.duration == pytest.approx(frame.time - zero, abs=0.1)


def test_digests_follow_content_and_bounds(write, monkeypatch):
    hashed, hash_file = [], video_module.file_digest
    first, second = str(write("a.mp4", b"one")), str(write("b.mp4", b"one"))
    before = Video(first).digest
    assert before == Video(second, 0).digest != Video(second, 1).digest
    write("a.mp4", b"two")
    assert Video(first).digest != before

    monkeypatch.setattr(video_module, "_CLOCK_TICK", 0)
    monkeypatch.setattr(video_module, "file_digest", lambda path: hashed.append(path) or hash_file(path))
    assert (
        len(
            {Video(str(write("c.mp4", b"3")) if not n else first.replace("a.mp4", "c.mp4"), n).digest for n in range(9)}
        )
        == 9
    )
    assert len(hashed) == 1


def test_bad_videos_are_explained(tmp_path, write, monkeypatch):
    whole = record(tmp_path / "v.mp4", 100, movflags="faststart")
    content, mkv = (tmp_path / "v.mp4").read_bytes(), Video(record(tmp_path / "v.mkv", 100)).path.read_bytes()
    faults = {
        Video(str(tmp_path / "absent.mp4")): "is missing",
        Video(str(tmp_path)): "not a file",
        Video(str(write("text.mp4", "text"))): "corrupt or not a video",
        Video(str(write("cut.mp4", content[: len(content) * 3 // 4]))): "cut off",
        Video(str(write("cut.mkv", mkv[: len(mkv) // 2]))): "cut off",
        Video(whole, 11): "starts at 11 s, but the video lasts 10.00 s",
    }
    for video, cause in faults.items():
        with pytest.raises(MogrError, match=f"video {video.name} .*{cause}"):
            video.check()
    with pytest.raises(MogrError, match="start < end"):
        Video(whole, 2, 2)
    monkeypatch.setattr(decoding, "MAX_FRAME_PIXELS", 10)
    with pytest.raises(MogrError, match="64×32 is past the limit"):
        Video(whole).check()

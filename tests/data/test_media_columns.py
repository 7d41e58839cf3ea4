"""Images and videos in users' tables: under any heading, several in a row, and named without their ending."""

import base64
import random

import PIL.Image
import pytest

from mogr.data.export import write_parquet, write_tsv
from mogr.data.native import write_items
from mogr.data.readers.markers import renumbered
from mogr.errors import MogrError

ROW = {"question": "?", "options": ["x", "y"], "answer": "A"}


@pytest.fixture(autouse=True)
def files(write, png, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for shade, name in enumerate(("a.png", "b.PNG", "139.jpg", "v1.2.png", "twice.png", "twice.jpg"), 1):
        write(name, png(shade))
    write("clip.mp4", b"")
    write("clip.txt", "")


def shades(item):
    return [image.load().getpixel((0, 0))[0] for image in item.images]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ({"Abbildung": "a.png"}, [1]),
        ({"Abbildung": {"path": "a.png", "bytes": None}, "url": "https://example.org/a.png"}, [1]),
        ({"right": "b.PNG", "left": "a.png"}, [2, 1]),
        ({"frames": ["a.png", "b.PNG"]}, [1, 2]),
        ({"frames": "['a.png' 'b.PNG']"}, [1, 2]),
        ({"image": "a.png; b.PNG"}, [1, 2]),
        ({"Images": "b.PNG,a.png"}, [2, 1]),
        ({"image": None, "images": ["a.png", "b"]}, [1, 2]),
        ({"image": "a.png", "image_2": "b.PNG"}, [1, 2]),
        ({"Image 10": "b.PNG", "Image 2": "139.jpg", "Image 1": "a.png"}, [1, 3, 2]),
        ({"image": "b"}, [2]),
        ({"image": "v1.2"}, [4]),
        ({"image_id": 139}, [3]),
        ({"image_id": 139.0}, [3]),
        ({"index": 1, "A": "x", "B": "y", "options": None, "image": "a"}, [1]),
    ],
)
def test_images_are_found(cells, expected, write, load):
    row = {key: cell for key, cell in (ROW | cells).items() if cell is not None or key == "image"}
    for data in (write("t.jsonl", [row]), [row]):
        [item] = load(data).items
        assert (shades(item), item.label) == (expected, "vision")
        assert item.extra.keys() <= {"url"}


@pytest.mark.parametrize(
    "cells", [{"Film": "clip.mp4"}, {"video": "clip"}, {"video_id": "clip"}, {"file_name": "clip.mp4"}]
)
def test_videos_are_found(cells, write, load, tmp_path):
    [item] = load(write("t.jsonl", [ROW | cells | {"end": 2}])).items
    assert (item.video.path, item.video.end, item.images) == (tmp_path / "clip.mp4", 2, ())


def test_an_image_in_a_cell_is_shown_once_beside_the_path_that_it_came_from(load, png):
    for cell in (PIL.Image.open("b.PNG"), png(2), base64.b64encode(png(2)).decode()):
        pool = load([ROW | {"path": "b.PNG", "pixels": cell}])
        assert (shades(pool.items[0]), pool.items[0].extra) == ([2], {"path": "b.PNG"})
        assert "The column 'pixels' holds images, so it was read as the image." in pool.notes


def test_a_missing_file_in_a_column_of_images_is_not_passed_over(load):
    items = load([ROW | {"left": "a.png", "right": name} for name in ("typo.png", "b.PNG")]).items
    assert [image.path.name for image in items[0].images] == ["a.png", "typo.png"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"image": "twice"}, r"row 1: 'twice' could be .*twice\.jpg or .*twice\.png"),
        ({"image": "a.png", "Figure": "b.PNG"}, "--columns '{image: \"image,Figure\"}' to show them too"),
        ({"Figure": "a.png", "solution": "b.PNG"}, "--ignore-columns solution"),
        ({"Figure": "a.png", "Film": "clip.mp4"}, "holds images that the model would not see"),
        ({"vector": b"no image"}, "holds images or other binary data"),
        ({"video": ["clip.mp4", "clip.mp4"]}, "takes one video"),
        ({"options": ["a.png", "b.PNG"]}, "the options are images"),
        (
            {"question": "<image 2>?", "image_1": "a.png", "image_2": None},
            "refers to <image 2>, and the row has no such",
        ),
    ],
)
def test_what_is_doubtful_is_asked_about(cells, message, load):
    with pytest.raises(MogrError, match=message):
        load([ROW | cells])


def test_columns_of_images_can_be_listed_or_ignored(load):
    rows = [ROW | {"image": "a.png", "Figure": "b.PNG"}]
    assert shades(load(rows, columns={"image": "Figure,image"}).items[0]) == [2, 1]
    assert shades(load(rows, ignore_columns="image").items[0]) == [2]
    assert shades(load([ROW | {"image_1": "a.png", "image_2": "b.PNG"}], ignore_columns="image_2").items[0]) == [1]


def test_a_label_column_of_the_users_own_is_carried_along(load):
    [item] = load([ROW | {"label": "cat", "image": "a.png"}]).items
    assert (item.label, item.extra) == ("vision", {"original_label": "cat"})
    with pytest.raises(MogrError, match=r"row 2.*label must be"):
        load([ROW | {"label": label} for label in ("text", "txet")])


def test_markers_point_at_the_same_images_once_the_blanks_are_gone():
    rng = random.Random(0)
    for _ in range(200):
        slots = [f"picture {place}" if rng.random() < 0.6 else None for place in range(7)]
        filled = [place for place, slot in enumerate(slots, 1) if slot]
        marked = rng.choices(filled, k=4) if filled else []
        texts = renumbered([f"<image {place}>" for place in marked], slots)
        kept = list(filter(None, slots))
        assert [kept[int(text[7:-1]) - 1] for text in texts] == [slots[place - 1] for place in marked]
    assert renumbered(["<image 1> <image 0>"], ["a", "b"]) == ["<image 2> <image 1>"]
    assert renumbered(["<Image\xa03>", "<image_1>"], ["a", None, "b"]) == ["<image 2>", "<image 1>"]
    assert renumbered(["<image>", "<image>"], ["a", None, "b"]) == ["<image 1>", "<image 2>"]


def test_what_mogr_writes_keeps_every_image(load, tmp_path):
    items = load([ROW | {"images": names} for names in (["a.png"], ["b.PNG", "a.png"], [])]).items
    write_tsv(items, tmp_path / "out.tsv")
    write_parquet(items, tmp_path / "out.parquet")
    for path in (write_items(items, tmp_path / "out", copy_media=True), "out.tsv", "out.parquet"):
        assert [(shades(item), item.extra) for item in load(path).items] == [([1], {}), ([2, 1], {}), ([], {})]

"""Which images count as the same."""

import io
import random
from dataclasses import replace
from functools import partial

import PIL.Image
import PIL.ImageDraw
import pytest

from mogr.data import copies
from mogr.data.degradation import Degradation, degrade
from mogr.data.drawn.drawing import font
from mogr.data.image import Image
from mogr.data.item import Item
from mogr.data.native import write_items
from mogr.data.pool import digest_items
from mogr.data.splits import SHARES, content_keys, group_keys, make_splits, shared_media


def saved(picture, kind="JPEG", **options):
    content = io.BytesIO()
    picture.save(content, kind, **options)
    return Image("photo", partial(bytes, content.getvalue()))


def asked(images):
    return [
        Item(uid=str(at), question="?", options=("x", "y"), correct_index=0, image=image)
        for at, image in enumerate(images)
    ]


def on_its_side(picture):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    return saved(picture.rotate(90, expand=True), exif=exif)


COPIES = {
    "low quality": lambda picture: saved(picture, quality=40),
    "png": lambda picture: saved(picture, "PNG", compress_level=1),
    "webp": lambda picture: saved(picture, "WEBP", method=0),
    "halved": lambda picture: saved(picture.reduce(2)),
    "squashed": lambda picture: saved(picture.resize((224, 224))),
    "turned by its metadata": on_its_side,
}


@pytest.fixture(params=["drawn", "photos"])
def originals(request):
    if request.param == "photos":
        return [Image(str(path)) for path in sorted(request.getfixturevalue("shared").glob("data/coco/images/*"))[:10]]
    rng = random.Random(0)
    blots = (PIL.Image.frombytes("RGB", (8, 6), rng.randbytes(144)) for _ in range(10))
    return [saved(each.resize((320, 240)), quality=95) for each in blots]


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
def test_copies_stay_on_one_side_of_a_split(copy, originals):
    items = asked([*originals, *(copy(image.load()) for image in originals)])
    assert len(set(content_keys(items))) == 20
    assert shared_media(items[:10], items[10:]) == 10
    splits = [item.split for item in make_splits(items, SHARES, seed=0)]
    assert splits[:10] == splits[10:] and set(splits) == set(SHARES)
    assert group_keys(items[::-1]) == group_keys(items)[::-1]


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_pages_that_differ_in_a_digit_are_distinct_and_few_are_compared(kind, monkeypatch):
    def page(total):
        picture = PIL.Image.new("RGB", (256, 256), "white")
        pen = PIL.ImageDraw.Draw(picture)
        pen.rectangle((0, 0, 256, 40), "navy")
        pen.text((20, 100), f"Total due: {total}", "black", font(14))
        return picture

    compared, same = [], copies._same_details
    monkeypatch.setattr(copies, "_same_details", lambda *pair: compared.append(1) or same(*pair))
    items = asked([*(saved(page(total), kind) for total in range(100, 160)), saved(page(138), quality=60)])
    keys = group_keys(items)
    assert len(set(keys)) == 60 and keys[38] == keys[60]
    assert len(compared) <= copies.FULL_COMPARISONS * len(items)


def test_plain_colours_are_not_copies_of_each_other():
    items = asked(saved(PIL.Image.new("RGB", (32, 32), (shade,) * 3)) for shade in range(100, 110))
    assert len(set(group_keys(items))) == 10


@pytest.mark.parametrize("data", ["drawn", "coco"])
def test_data_without_copies_keeps_the_keys_of_its_bytes(data, load, request):
    path = data if data == "drawn" else request.getfixturevalue("shared") / "data/coco/questions.jsonl"
    items = load(path).items
    assert group_keys(items) == content_keys(items) == [item.image.digest for item in items]


def test_images_with_one_label_are_told_apart_by_their_bytes(png, load, tmp_path):
    red, again, dark = (Image("photo", partial(png, shade)) for shade in (200, 200, 9))
    assert red == again != dark and len({red, again, dark}) == 2
    items = asked([red, dark])
    assert digest_items(items) != digest_items(asked([red, red]))
    assert len({item.image for item in [*items, *degrade(items, Degradation(blur=1))]}) == 4
    written = load(write_items(items, tmp_path, copy_media=False)).items
    assert [item.image.read() for item in written] == [png(200), png(9)]


def test_images_with_one_label_get_their_own_features(tiny, png):
    items = asked(Image("photo", partial(png, shade)) for shade in (0, 255))
    named = [replace(item, image=replace(item.image, name=item.uid)) for item in items]
    together, apart = tiny.encoder.features(items), tiny.encoder.features(named)
    keys = [together[item.image].key for item in items]
    assert keys == [apart[item.image].key for item in named] and keys[0] != keys[1]

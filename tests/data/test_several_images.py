"""Items with several images, and PIL images."""

import json
import pickle
from dataclasses import replace

import numpy as np
import PIL.Image
import pytest

import mogr
from mogr.data.captions import with_captions
from mogr.data.degradation import Degradation, degrade
from mogr.data.export import write_parquet, write_tsv
from mogr.data.image import Image, Images
from mogr.data.item import MAX_IMAGES, Item
from mogr.data.media import check_media
from mogr.data.native import write_items
from mogr.data.pool import Pool, digest_items
from mogr.data.release import write_release
from mogr.data.splits import make_splits, shared_media
from mogr.errors import MogrError


def noise(seed):
    levels = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), dtype=np.uint8)
    return PIL.Image.fromarray(levels).resize((96, 96), PIL.Image.Resampling.BICUBIC)


def question(uid="q", **fields):
    return Item(**{"uid": uid, "question": "Which?", "options": ["cat", "dog"], "correct_index": 0} | fields)


def test_image_and_images_agree_whichever_is_given_or_replaced():
    a, b, c = map(Image, "abc")
    one, two = question(image="a"), question(images=["b", "c"])
    assert one == question(images=["a"]) == question(image=a, images=[a])
    assert (one.image, one.images, one.media) == (a, (a,), a)
    assert (two.image, two.images, two.media_kind) == (None, (b, c), "image")
    assert isinstance(two.media, Images) and {two.media: 1}[question(images=[b, c]).media] == 1
    for item in (one, two, question(), pickle.loads(pickle.dumps(one)), pickle.loads(pickle.dumps(two))):
        assert replace(item, caption="Hello.").images == item.rotated(1).images == item.images
        assert replace(item, image=c).images == replace(item, images=[c]).images == (c,)
        assert replace(item, images=two.images) == two and replace(item, images=one.images) == one
        assert replace(item, images=()).media is None
    assert replace(one, image=None).media is None


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"image": "a", "images": ["b", "c"]}, "image or images, not both"),
        ({"images": "a.png"}, "must be a list"),
        ({"images": ["a", None]}, "type NoneType"),
        ({"image": np.zeros((4, 4))}, "type ndarray"),
        ({"images": ["a", "b"], "video": "v.mp4"}, "or a video, not both"),
        ({"images": ["a"] * (MAX_IMAGES + 1)}, "up to 128 images"),
    ],
)
def test_what_is_not_a_list_of_images_is_refused(fields, message):
    with pytest.raises(MogrError, match=f"item q: .*{message}"):
        question(**fields)


def test_a_data_frames_numbers_are_taken_as_they_are_meant():
    item = question(np.int64(3), options=np.array([2, 4]), correct_index=np.int64(1))
    assert json.dumps([item.uid, item.options, item.correct_index]) == '["3", ["2", "4"], 1]'
    with pytest.raises(MogrError, match="correct_index must be a whole number, not 'B'"):
        question(correct_index="B")


def test_a_pil_image_keeps_its_pixels_and_is_known_by_them(tmp_path):
    canvas = noise(0)
    first = question(image=canvas)
    canvas.paste(noise(1))
    assert first.image.load().tobytes() == noise(0).tobytes()
    assert first.image == question(image=noise(0)).image != question(image=canvas).image
    assert question(images=[canvas, noise(0)]).media.digest != question(images=[noise(0), canvas]).media.digest

    noise(0).convert("CMYK").save(tmp_path / "print.jpg")
    with PIL.Image.open(tmp_path / "print.jpg") as opened:
        item = question(image=opened)
    assert item.image.load().tobytes() == Image(str(tmp_path / "print.jpg")).load().tobytes()
    with PIL.Image.open(tmp_path / "print.jpg") as opened:
        unread = Image.from_pil(opened)
    with pytest.raises(MogrError, match="cannot be read"):
        unread.check()


@pytest.fixture(scope="module")
def mixed():
    return [
        question("three", question="Is <image 3> like <image 1>?", images=[noise(0), noise(1), noise(2)], split="val"),
        question("pictures", options=["<image 2>", "<image 1>"], images=[noise(1), noise(3)], split="val"),
        question("one", image=noise(0), split="val"),
        question("none", label="text", caption="A cat.", split="val"),
    ]


def contents(items):
    return [(item.uid, item.question, item.options, [image.digest for image in item.images]) for item in items]


def test_each_image_is_written_once_and_in_order(mixed, tmp_path):
    rows = [json.loads(line) for line in write_items(mixed, tmp_path, copy_media=True).read_text().splitlines()]
    assert [{"image", "images"} & row.keys() for row in rows] == [{"images"}, {"images"}, {"image"}, set()]
    assert [(tmp_path / name).read_bytes() for name in rows[0]["images"]] == [each.read() for each in mixed[0].images]
    assert len(list((tmp_path / "media").iterdir())) == 4
    write_release(mixed, tmp_path / "release", [])
    assert len((tmp_path / "release/images/MANIFEST.jsonl").read_text().splitlines()) == 4


def test_the_data_hash_follows_each_image_and_their_order():
    orders = ([0], [0, 1], [1, 0], [0, 2], [0, 1, 1])
    assert len({digest_items([question(images=[*map(noise, order)])]) for order in orders}) == len(orders)


def test_any_missing_image_is_reported_with_its_item():
    with pytest.raises(MogrError, match=r"item q: image gone\.png is missing"):
        check_media([question(images=[noise(0), "gone.png"])])


@pytest.mark.parametrize("seed", range(3))
def test_items_that_share_any_picture_get_one_split(seed):
    rng = np.random.default_rng(seed)
    chosen = [rng.choice(90, rng.integers(1, 4), replace=False).tolist() for _ in range(30)]
    # Every other item has its pictures at another size, so only the search for copies can link them.
    items = [
        question(str(at), images=[noise(each).resize((96 + 16 * (at % 2),) * 2) for each in own])
        for at, own in enumerate(chosen)
    ]
    split = make_splits(items, {"train": 0.5, "test": 0.5}, seed)
    sides = [
        {each for item in split if item.split == name for each in chosen[int(item.uid)]} for name in ("train", "test")
    ]
    assert all(sides) and not sides[0] & sides[1]
    shared = {each for own in chosen[:15] for each in own} & {each for own in chosen[15:] for each in own}
    assert shared_media(items[:15], items[15:]) == len(shared) > 0


def test_degradation_reaches_every_image(mixed):
    blur = Degradation(blur=3)
    (blurred,) = degrade(mixed[:1], blur)
    assert [each.load().tobytes() for each in blurred.images] == [blur.apply(noise(n)).tobytes() for n in range(3)]
    assert blurred.media.digest != mixed[0].media.digest


def test_an_added_caption_never_names_a_picture(mixed):
    partly = replace(mixed[1], uid="partly", options=("<image 1>", "<image 2>", "neither"))
    for seed in range(5):
        pool = with_captions(Pool(name="", format="", items=[mixed[1], partly]), seed)
        assert pool.items[0].caption is None and "neither" in pool.items[1].caption
        assert "neither" in pool.items[1].adv_caption
    assert "for the 1 vision" in pool.notes[0] and "Another 1 got no caption" in pool.notes[1]


def test_a_picture_moves_with_its_option(mixed):
    turned = mixed[1].rotated(1)
    assert turned.correct_index == 1 and turned.images_in(turned.answer) == (mixed[1].images[1],)


@pytest.mark.parametrize("form", ["items.jsonl", "items.tsv", "items.parquet", "release", "convert"])
def test_every_form_that_mogr_writes_is_read_back_whole(mixed, tmp_path, form):
    path = tmp_path / form
    if form == "release":
        write_release(mixed, path, [])
    elif form == "convert":
        mogr.convert(data=write_items(mixed, tmp_path / "source", copy_media=False), out=path)
    elif form == "items.jsonl":
        write_items(mixed, tmp_path, copy_media=True)
    else:
        {"items.tsv": write_tsv, "items.parquet": write_parquet}[form](mixed, path)
    assert contents(mogr.load_items(data=path)) == contents(mixed)


def test_datasets_opens_the_images_of_a_parquet_export(mixed, tmp_path):
    from datasets import Dataset

    write_parquet(mixed, tmp_path / "items.parquet")
    rows = Dataset.from_parquet(str(tmp_path / "items.parquet"), cache_dir=str(tmp_path / "cache"))
    assert [each.tobytes() for each in rows[0]["images"]] == [noise(number).tobytes() for number in range(3)]
    assert rows[2]["image"].tobytes() == noise(0).tobytes()

"""Splitting, writing, hashing and counting items."""

import shutil
from collections import Counter
from dataclasses import replace

import pytest

from mogr.data.image import Image
from mogr.data.item import Item
from mogr.data.native import write_items
from mogr.data.pool import Pool, digest_items, summarise
from mogr.data.splits import make_splits, shared_media
from mogr.data.video import Video
from mogr.errors import MogrError

SHARES = {"train": 0.6, "val": 0.2, "test": 0.2}


def item(uid, **fields):
    return Item(uid=str(uid), question="Café\u2028?", options=(" 007", "A. None"), correct_index=1, **fields)


@pytest.fixture
def items(write, png):
    return [
        item(0, image=Image(str(write("in/a.png", png()))), caption="c", adv_caption="d", hint="h", split="val"),
        item(
            1,
            image=Image("drawn", lambda: png(1)),
            domain="shapes",
            extra={"category": "x", "Deep": {"a": [1.5, None]}},
        ),
        item(2, video=Video(str(write("in/v.mp4", b"video")), 1.5, 3)),
        item(3, label="text", extra={"image_path": "not read", "answer": "A", "start": 3}),
    ]


def test_splits_are_seeded_stratified_and_in_order():
    items = [item(n, domain="ab"[n % 2], extra={"category": n % 5}) for n in range(200)]
    split = make_splits(items, SHARES, seed=0)
    assert [replace(each, split=None) for each in split] == items
    counts = Counter((each.domain, each.extra["category"], each.split) for each in split)
    assert len(counts) == 30
    assert all(abs(count - 20 * SHARES[name]) <= 1 for (*_, name), count in counts.items())
    assert split == make_splits(items[::-1], SHARES, seed=0)[::-1] != make_splits(items, SHARES, seed=1)


@pytest.mark.parametrize("kind", ["image", "video", "caption"])
def test_splits_share_no_content(kind, write):
    def content(n):
        path = str(write(str(n), str(n % 10)))
        return {"image": Image(path), "video": Video(path, n), "caption": str(n % 10)}[kind]

    split = make_splits([item(n, **{kind: content(n)}) for n in range(40)], SHARES, seed=0)
    assert len({(int(each.uid) % 10, each.split) for each in split}) == 10
    assert Counter(each.split for each in split) == {"train": 24, "val": 8, "test": 8}
    assert shared_media(split[:13], split[20:25]) == 5


def test_no_split_is_left_empty_if_that_can_be_helped():
    assert {each.split for each in make_splits([item(n) for n in range(3)], SHARES, seed=0)} == set(SHARES)
    with pytest.raises(MogrError, match="add up to 1"):
        make_splits([], {"train": 0.5}, seed=0)


@pytest.mark.parametrize("copy_media", [False, True])
def test_written_items_read_back_the_same(copy_media, items, load, tmp_path):
    write_items(items, tmp_path / "out", copy_media=copy_media)
    digest = digest_items(items)
    assert len(list((tmp_path / "out/media").iterdir())) == (3 if copy_media else 1)
    if copy_media:
        shutil.rmtree(tmp_path / "in")
    again = load((tmp_path / "out").rename(tmp_path / "moved")).items
    assert [replace(each, image=None, video=None) for each in again] == [
        replace(each, image=None, video=None) for each in items
    ]
    assert digest_items(again) == digest


def test_the_source_is_never_overwritten(items, load, tmp_path):
    path = write_items(items, tmp_path / "out, 1", copy_media=False)
    (tmp_path / "link").symlink_to(path.parent)
    with pytest.raises(MogrError, match=r"this run reads .*items\.jsonl, which writing there would delete"):
        write_items(load(path, limit=1).items, tmp_path / "link", copy_media=False)
    assert len(load(path).items) == 4


def test_the_digest_changes_with_any_content(items, png):
    changes = [{"correct_index": 0}, {"split": "test"}, {"image": Image("other", lambda: png(9))}, {"extra": {"a": 1}}]
    assert len({digest_items([replace(items[0], **change)]) for change in [{}, *changes]}) == 5


def test_the_summary(items):
    assert summarise(Pool(name="", format="", items=items)) == {
        "label": {"text": 1, "vision": 3},
        "media": {"image": 2, "none": 1, "video": 1},
        "split": {"val": 1, "none": 3},
        "domain": {"shapes": 1, "none": 3},
        "options": {"2": 4},
        "answer": {"B": 4},
    }

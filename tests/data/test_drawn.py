import os
import pickle
import re
import subprocess
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pytest
from scipy import ndimage

import mogr
from mogr.data.drawn.drawing import SIZE, Drawing, Shape, Text, font
from mogr.data.drawn.facts import FACTS
from mogr.data.drawn.pool import draw_pool, draw_text_items
from mogr.data.drawn.vocabulary import COLOURS, NAMES, PALETTE, PLACES, SHAPES
from mogr.data.image import Image
from mogr.data.item import Item
from mogr.data.video import Video
from mogr.errors import MogrError

POOL = draw_pool(6000)
VISION = [item for item in POOL if item.label == "vision"]
TEXT = [item for item in POOL if item.label == "text"]


def grouped(items, key):
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def named(values, text):
    """The values that occur in the text as whole words, in its order."""
    return re.findall(rf"(?<![\w$])(?:{'|'.join(map(re.escape, values))})(?!\w)", text)


def sentences(text):
    return re.split(r"(?<=[.?]) ", text.strip())


def marks(image, kind):
    return [mark for mark in image.fetch.__self__.marks if isinstance(mark, kind)]


# The pool as a whole


@pytest.mark.parametrize("size", [1, 2, 41])
def test_a_small_pool_is_a_prefix_of_a_large_one(size):
    assert draw_pool(size) == POOL[:size]


def test_an_empty_pool_is_refused():
    with pytest.raises(MogrError, match="at least 1"):
        draw_pool(0)


def test_another_seed_gives_other_pictures_under_other_names():
    other = draw_pool(1, seed=1)[0].image
    assert other != POOL[0].image and other.digest != POOL[0].image.digest


def test_another_process_draws_the_same_pool():
    code = "import pickle, sys, mogr.data.drawn.pool as pool; pickle.dump(pool.draw_pool(300), sys.stdout.buffer)"
    run = subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "7"}, capture_output=True)
    items = pickle.loads(run.stdout)
    assert items == POOL[:300]
    assert items[-1].image.read() == POOL[299].image.read()


def test_building_paints_nothing(monkeypatch):
    monkeypatch.setattr(Drawing, "png", lambda self: pytest.fail("painted"))
    assert len(draw_pool(100)) == 100


def test_proportions():
    assert Counter(item.split for item in POOL) == {"train": 3600, "val": 1200, "test": 1200}
    assert len(TEXT) == 1800
    assert len({item.uid for item in POOL}) == len(POOL)
    assert {len(items) for items in grouped(POOL, lambda item: id(item.image)).values()} == {3, 4}


def test_a_short_prefix_holds_some_of_everything():
    first = POOL[:40]
    assert len({(item.split, item.label) for item in first}) == 6
    assert len({(item.domain, item.label) for item in first}) == 8
    assert {item.extra["difficulty"] for item in first} == {"easy", "medium", "hard"}


@pytest.mark.parametrize("size", [50, 333, 6000])
def test_answer_positions_are_level(size):
    for items in grouped(POOL[:size], lambda item: (item.split, item.label)).values():
        counts = np.bincount([item.correct_index for item in items], minlength=4)
        assert np.ptp(counts) <= 1


def test_no_picture_is_in_two_splits():
    for items in grouped(POOL, lambda item: item.image.fetch.__self__.marks).values():
        assert len({item.split for item in items}) == 1


def test_splits_share_no_wording():
    slots = {*NAMES, *(thing for fact in FACTS for thing in fact.things)}
    slots |= {option for item in POOL for option in item.options if not option.isdigit()}
    slot = re.compile(rf"(?<!\w)(?:\d+|{'|'.join(map(re.escape, slots))})(?!\w)")
    train, val, test = (
        {wording for item in items for wording in sentences(slot.sub("_", f"{item.caption} {item.adv_caption or ''}"))}
        for items in grouped(POOL[:1500], lambda item: item.split).values()
    )
    assert not (train & val or train & test or val & test)
    # Few enough to show that the slots were blanked, and so that the wordings were compared.
    assert 70 < len(train) < 100 and 24 < len(val) < 35 and 24 < len(test) < 35


# Shortcuts


def test_options_are_distinct_and_nothing_names_a_modality():
    assert all(len(set(item.options)) == 4 for item in POOL)
    words = set(re.findall(r"\w+", " ".join(f"{item.question} {item.caption}" for item in POOL).lower()))
    assert not words & {"image", "picture", "photo", "caption", "text", "passage", "shown"}


def test_the_answer_does_not_stand_out_among_the_options():
    for task, items in grouped(POOL, lambda item: item.extra["task"]).items():
        # By length and then spelling, which for numbers and prices is by size.
        process_group = [
            sorted(item.options, key=lambda option: (len(option), option)).index(item.answer) for item in items
        ]
        spread = np.sqrt(len(items) * 3 / 16)
        assert np.abs(np.bincount(process_group, minlength=4) - len(items) / 4).max() < 4 * spread, task


def test_vision_captions_name_one_wrong_option():
    for item in VISION[:800]:
        for caption in (item.caption, item.adv_caption):
            mentioned = [option for option in item.options if option in caption and named([option], caption)]
            assert len(mentioned) == 1 and mentioned != [item.answer], item


def test_a_fact_is_settled_by_the_sentence_about_its_person():
    mentions = set()
    for item in TEXT[:400]:
        (name,) = named(NAMES, item.question)
        (sentence,) = (sentence for sentence in sentences(item.caption) if name in named(NAMES, sentence))
        assert named(item.options, sentence) == [item.answer]
        mentions.add(len(named(item.options, item.caption)))
    assert mentions == {1, 2, 4}


def test_a_picture_says_nothing_about_a_fact():
    shown = []
    for item in TEXT:
        visible = {text.words for text in marks(item.image, Text)}
        for figure in marks(item.image, Shape):
            visible |= {figure.outline, *(colour for colour in COLOURS if PALETTE[colour] == figure.fill)}
        shown += [option == item.answer for option in item.options if option in visible]
    assert len(shown) > 300 and np.mean(shown) == pytest.approx(0.25, abs=0.06)


# Answers, worked out again from the painted pixels and from where the lettering lies


class Blob(NamedTuple):
    colour: str
    x: float
    y: float
    mask: np.ndarray

    @property
    def shape(self):
        if self.mask[-2].mean() > 0.85:
            return "square" if self.mask[1].all() else "triangle"
        filled = {"star": 0.37, "cross": 0.51, "heart": 0.61, "circle": 0.785}
        return min(filled, key=lambda shape: abs(filled[shape] - self.mask.mean()))

    def covers(self, text):
        return abs(text.x - self.x) < self.mask.shape[1] / 2 and abs(text.y - self.y) < self.mask.shape[0] / 2


@cache
def blobs(image):
    """The patches of palette colour."""
    pixels = np.asarray(image.load().convert("RGBX")).view("<u4")[..., 0]
    found = []
    for colour, rgb in PALETTE.items():
        painted = pixels == int.from_bytes(bytes([*rgb, 255]), "little")
        if not painted.any():
            continue
        for rows, columns in ndimage.find_objects(ndimage.label(painted, np.ones((3, 3)))[0]):
            x, y = (columns.start + columns.stop) / 2, (rows.start + rows.stop) / 2
            found.append(Blob(colour, x, y, painted[rows, columns]))
    return found


def solve_shapes(question, task, image):
    figures = blobs(image)
    asked = [word for word in COLOURS + SHAPES if word in question]
    matching = [blob for blob in figures if set(asked) <= {blob.colour, blob.shape}]
    if task.endswith("count"):
        return [str(len(matching))]
    if task.startswith("neighbour"):
        (landmark,) = matching
        steps = {"above": (0, -80), "below": (0, 80), "left": (-80, 0), "right": (80, 0)}
        across, down = steps[named(steps, question)[0]]
        matching = [blob for blob in figures if np.hypot(blob.x - landmark.x - across, blob.y - landmark.y - down) < 20]
    (figure,) = matching
    return [figure.colour, figure.shape]


def solve_charts(question, task, image):
    texts = marks(image, Text)
    if task == "title":
        return [min(texts, key=lambda text: text.y).words]
    bars = sorted(blobs(image), key=lambda bar: len(bar.mask))
    assert np.diff([len(bar.mask) for bar in bars]).min() >= 8
    labels = [next(text.words for text in texts if text.words in PLACES and abs(text.x - bar.x) < 2) for bar in bars]
    if task.startswith("ranked"):
        index = int("second" in question)
        index = ~index if "tallest" in question else index
    else:
        index = labels.index(named(labels, question)[0])
    top = bars[index].y - len(bars[index].mask) / 2
    return [labels[index], bars[index].colour, *(text.words for text in texts if text.y == top)]


def solve_signs(question, task, image):
    texts = marks(image, Text)
    if not task.startswith("sign"):
        (y,) = (text.y for text in texts if named([text.words], question))
        texts = [text for text in texts if text.y == y]
    board = max((blob for blob in blobs(image) if blob.covers(texts[0])), key=lambda blob: blob.mask.size)
    found = [board.colour, *(text.words.removesuffix(" km") for text in texts)]
    if task == "arrow":
        rows, columns = np.nonzero(~board.mask[:, : len(board.mask) * 4 // 5])
        # The tail is the only flat side.
        tails = {"down": rows.min() == rows, "up": rows.max() == rows}
        tails |= {"right": columns.min() == columns, "left": columns.max() == columns}
        found.append(max(tails, key=lambda direction: tails[direction].sum()))
    return found


def solve_documents(question, task, image):
    texts = marks(image, Text)
    if task == "extreme-price":
        prices = sorted((float(text.words[1:]), text.y) for text in texts if text.words.startswith("$"))
        assert len(dict(prices)) == len(prices)
        _, y = prices[-1 if "most" in question else 0]
    elif task in ("price-of-good", "good-at-price"):
        (y,) = (text.y for text in texts if named([text.words], question))
    else:
        return [text.words.split()[-1] for text in texts]
    return [text.words for text in texts if text.y == y]


@pytest.mark.parametrize("solve", [solve_shapes, solve_charts, solve_signs, solve_documents])
def test_the_picture_supports_the_answer_and_no_other_option(solve):
    items = [item for item in VISION if solve.__name__ == f"solve_{item.domain}"]
    checked = items[:70]
    assert {item.extra["task"] for item in checked} == {item.extra["task"] for item in items}
    for item in checked:
        assert set(solve(item.question, item.extra["task"], item.image)) & set(item.options) == {item.answer}, item


@cache
def extent(words, size, anchor):
    return font(size).getbbox(words, anchor=anchor)


def test_nothing_is_clipped_or_overlaps():
    for image in dict.fromkeys(item.image for item in POOL[:1500]):
        boxes = [(f.x - f.radius, f.y - f.radius, f.x + f.radius, f.y + f.radius) for f in marks(image, Shape)]
        for text in marks(image, Text):
            left, top, right, bottom = extent(text.words, text.size, text.anchor)
            boxes.append((text.x + left, text.y + top, text.x + right, text.y + bottom))
        assert all(min(box) >= 0 and max(box) < SIZE for box in boxes), image
        for a, b in combinations(boxes, 2):
            assert a[2] < b[0] or b[2] < a[0] or a[3] < b[1] or b[3] < a[1], image


# Text items beside other people's media

HOSTS = [
    Item(uid=str(index), question="?", options=("a", "b"), correct_index=0, image=Image(f"{index}.jpg"), split=split)
    for index, split in enumerate(["train", "val", "train", "test", "train"] * 10)
]


@pytest.mark.parametrize("count", [10, 50, 200])
def test_text_items_spread_over_their_hosts(count):
    items = draw_text_items(HOSTS, count)
    assert Counter(item.split for item in items) == {"train": count * 0.6, "val": count * 0.2, "test": count * 0.2}
    assert len({item.image for item in items}) == min(count, len(HOSTS))
    assert {(item.image, item.split) for item in items} <= {(host.image, host.split) for host in HOSTS}
    assert all(item.label == "text" and item.domain == "supplied-text" for item in items)
    assert all(item.answer in item.caption for item in items)
    assert items == draw_text_items(HOSTS, count) != draw_text_items(HOSTS, count, seed=1)


def test_text_items_never_take_a_hosts_uid():
    first = draw_text_items(HOSTS[:1], 20)
    hosts = [HOSTS[0], *(replace(item, image=None) for item in first)]
    assert len({item.uid for item in hosts + draw_text_items(hosts, 20)}) == 41


def test_text_items_need_a_host_with_media():
    bare = replace(HOSTS[0], image=None)
    clip = replace(bare, video=Video("clip.mp4", 1, 2))
    assert {item.video for item in draw_text_items([bare, clip], 4)} == {clip.video}
    assert draw_text_items([bare], 0) == []
    with pytest.raises(MogrError, match="no item has either"):
        draw_text_items([bare], 1)


def test_the_small_and_large_pools_pictures_are_equal_only_if_their_content_is():
    small, large = ([item.image for item in mogr.load_items(subset=name, limit=40)] for name in ("small", "large"))
    assert all(one.digest == other.digest for one in small for other in large if one == other)
    assert {image.digest for image in small} != {image.digest for image in large}

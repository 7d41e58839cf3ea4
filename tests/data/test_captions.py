import re
from dataclasses import replace
from random import Random
from statistics import mean

import pytest

from mogr.data.captions import ASSERTIONS, MENTIONS, add_captions, distracting_caption, templates_for_split
from mogr.data.image import Image
from mogr.data.item import Item
from mogr.data.video import Video
from mogr.errors import MogrError

SPLITS = ("train", "val", "test")
ITEM = Item(uid="q", question="Which?", options=("okapi", "tapir", "lemur"), correct_index=1, image=Image("zoo.png"))


def copies(count, **fields):
    return [replace(ITEM, uid=f"q{index}", **fields) for index in range(count)]


def captions_of(option, split):
    rng = Random(0)
    return {distracting_caption(option, split, rng) for _ in range(500)}


def test_each_split_has_many_templates_of_its_own():
    train, val, test = (captions_of("okapi", split) for split in SPLITS)
    assert len(train) >= 30 and len(val) >= 12 and len(test) >= 12
    assert len(train | val | test) == len(train) + len(val) + len(test)


@pytest.mark.parametrize("split", [None, "heldout"])
def test_other_splits_use_the_test_templates(split):
    assert captions_of("okapi", split) == captions_of("okapi", "test")


@pytest.mark.parametrize("templates", [MENTIONS, ASSERTIONS])
def test_each_splits_templates_are_alike_in_length(templates):
    lengths = [mean(map(len, templates_for_split(templates, split))) for split in SPLITS]
    assert max(lengths) < 1.15 * min(lengths)


def test_templates_hold_no_likely_option_and_name_no_modality():
    words = set(re.findall(r"\w+", " ".join(MENTIONS + ASSERTIONS).lower()))
    assert not words & {"yes", "no", "left", "right", "up", "down", "one", "two", "red", "white", "image", "caption"}


@pytest.mark.parametrize("option", ["7", "{}", "{0} {name}", r"\1 100%", "He leaves.", "Why not?"])
def test_any_option_stays_text(option):
    for split in SPLITS:
        for caption in captions_of(option, split):
            assert option in caption
            assert not caption.endswith(("..", '.".', "?.", '?".'))


def test_captions_name_wrong_options_evenly():
    items = add_captions(copies(200, extra={"photo": 3}))
    assert [item.uid for item in items] == [f"q{index}" for index in range(200)]
    assert all(item.extra == {"photo": 3, "caption_source": "mogr"} for item in items)
    for captions in ([item.caption for item in items], [item.adv_caption for item in items]):
        okapi, tapir, lemur = (sum(option in caption for caption in captions) for option in ITEM.options)
        assert tapir == 0 and okapi + lemur == 200 and 70 < okapi < 130


def test_supplied_wording_follows_the_split():
    train, val, test = (
        {text for item in add_captions(copies(100, split=split)) for text in (item.caption, item.adv_caption)}
        for split in SPLITS
    )
    assert not (train & val or train & test or val & test)


def test_a_repeat_of_the_answer_is_never_named():
    items = add_captions(copies(30, options=(" Tapir.", "tapir", "lemur", "")))
    assert all("lemur" in item.caption and "lemur" in item.adv_caption for item in items)


def test_an_item_with_no_wrong_option_is_refused():
    with pytest.raises(MogrError, match="item q0: no option differs"):
        add_captions(copies(1, options=("tapir", "tapir")))


def test_only_uncaptioned_vision_items_with_media_change():
    kept = [replace(ITEM, caption="Mine."), replace(ITEM, label="text"), replace(ITEM, image=None)]
    assert add_captions(kept) == kept
    (clip,) = add_captions([replace(ITEM, image=None, video=Video("zoo.mp4"), adv_caption="Mine.")])
    assert clip.caption and clip.adv_caption == "Mine."


def test_a_caption_depends_on_the_seed_and_not_on_neighbours():
    items = copies(20)
    assert add_captions(items)[10:] == add_captions(items[10:])
    assert add_captions(items, seed=1) != add_captions(items)

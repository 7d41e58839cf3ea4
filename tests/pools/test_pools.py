import hashlib
import json
import re
from collections import Counter
from dataclasses import replace

import datasets
import pytest

import mogr
from mogr import MogrError
from mogr.cli import main
from mogr.data.config import DataSettings
from mogr.data.drawn.pool import draw_pool
from mogr.data.load import load_checked_pool
from mogr.data.native import write_items
from mogr.data.pairs import Pair
from mogr.data.pool import digest_items
from mogr.data.release import write_release
from mogr.data.splits import shared_media
from mogr.pools.adversarial import read_adversarial
from mogr.pools.generation import read_question
from mogr.pools.placebos import placebo_pools
from mogr.pools.structured_replies import UnusableReply, read_fields
from mogr.vector.pool import complete_pool
from tests.plain import picture, question

pytestmark = pytest.mark.usefixtures("no_stored_replies")

FORM = "Question: What colour is the rug?\nAnswer: teal\nWrong 1: pink\nWrong 2: grey\nWrong 3: gold\nReason: It is."
FACT = "New caption: Mia's room, rented for 900 euros\nQuestion: What is the rent?\nAnswer: 900 euros\n"
FACT += "Wrong 1: 700 euros\nWrong 2: 800 euros\nWrong 3: 600 euros"


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_draw_writes_a_release_that_reads_back_and_verifies(tmp_path):
    assert main(["pool", "draw", "--size", "20", "--seed", "3", "--out", str(tmp_path / "a")]) == 0
    folder = (tmp_path / "a").rename(tmp_path / "moved")
    pool, drawn = load_checked_pool(DataSettings(data=folder)), draw_pool(20, 3)
    assert pool.format == "moground" and {item.extra["pool"] for item in pool.items} == {"base"}
    bare = [replace(item, extra={}) for item in pool.items], [replace(item, extra={}) for item in drawn]
    assert digest_items(bare[0]) == digest_items(bare[1])
    assert mogr.load_items(data=folder / "items.jsonl") == pool.items
    assert mogr.load_items(data=folder / "moground_base/splits/val.jsonl") == [
        i for i in pool.items if i.split == "val"
    ]
    for entry in rows(folder / "images/MANIFEST.jsonl"):
        assert hashlib.sha256((folder / entry["file"]).read_bytes()).hexdigest() == entry["sha256"]
    (folder / entry["file"]).write_bytes(picture(9, 9).read())
    with pytest.raises(MogrError, match="differs from the one in its manifest"):
        load_checked_pool(DataSettings(data=folder))


def test_the_hub_library_opens_a_release(tmp_path):
    out = mogr.pool_draw(size=20, out=tmp_path / "pool").out
    splits = datasets.load_dataset(str(out), "base", cache_dir=str(tmp_path / "cache"))
    assert set(splits) == {"train", "validation", "test"} and sum(map(len, splits.values())) == 20


def test_a_release_keeps_its_three_pools_apart(tmp_path):
    places = [("base", "train"), ("human", "test"), ("retrieved", "val"), ("retrieved", "test")]
    items = [question(str(n), split=split, extra={"pool": pool}) for n, (pool, split) in enumerate(places)]
    write_release(items, tmp_path, ["<b>bold</b>"])
    for source in (tmp_path, tmp_path / "items.jsonl"):
        assert [(item.extra["pool"], item.split) for item in mogr.load_items(data=source)] == places
    assert [row["half"] for row in rows(tmp_path / "moground_retrieved/items.jsonl")] == ["dev", "heldout"]
    assert "<b>" not in (tmp_path / "README.md").read_text()


def test_certified_human_rows_stay_human_and_held_out(tmp_path):
    marks = {"pool": "human", "pass_v": True, "pass_t": False, "pass_vt": True, "certified_by": "oracle"}
    write_release([question(split="test", extra=marks)], tmp_path, [])
    [item] = mogr.load_items(data=tmp_path / "items.jsonl")
    assert (item.extra["pool"], item.split) == ("human", "test")


@pytest.mark.parametrize(
    "reply",
    [
        "Question: Why?\nWrong 1: 9:30",
        "Sure! Here it is.\n\n**Question:** Why?\n\n**Wrong 1**: 9:30\n\nHope that helps.",
        '1. QUESTION: "Why?"\n2. wrong_1: 9:30',
        "- Question:\nWhy?\n- Wrong1: 9:30\n\nQuestion: Another?",
        '```json\n{"question": "Why?", "wrong_1": "9:30"}\n```',
    ],
)
def test_fields_as_models_write_them(reply):
    assert read_fields(reply, ["question", "wrong 1"], ["reason"]) == {"question": "Why?", "wrong 1": "9:30"}


@pytest.mark.parametrize(
    ("label", "reply", "reason"),
    [
        ("vision", FORM.replace("Wrong 3: gold\n", ""), "no wrong 3"),
        ("vision", FORM.replace("teal", ""), "no answer"),
        ("vision", FORM.replace("pink", "Teal."), "distinct"),
        ("vision", FORM.replace("gold", "None of the above"), "distinct"),
        ("vision", FORM.replace("rug?", "rug in the Image?"), "modality"),
        ("vision", FORM.replace("teal", "sofas"), "holds its answer"),
        ("vision", FORM.replace("teal", "<a few words>"), "repeats the form"),
        ("text", FORM, "no new caption"),
        ("text", FACT.replace(", rented for 900 euros", ""), "lacks its answer"),
    ],
)
def test_flawed_questions_are_turned_down(label, reply, reason):
    with pytest.raises(UnusableReply, match=reason):
        read_question(Pair(picture(9, 9), "A room with a sofa", ""), label, reply)


def test_generate_loses_only_the_items_with_bad_replies(server, shared, tmp_path):
    photos = shared / "data/coco/photos.jsonl"
    first, second, third = (row["caption"] for row in rows(photos)[:3])
    second_tries = iter(["Hmm.", FORM])

    def script(text):
        if "Invent" in text:
            cut = {"message": {"content": FACT[:-3]}, "finish_reason": "length"}
            return cut if second in text else {"message": {"refusal": "No."}} if third in text else FACT
        return next(second_tries) if first in text else FORM

    server.script = script
    given = {"data": photos, "limit": 11, "model": "mock", "endpoint": server.url, "out": tmp_path / "pool"}
    with pytest.raises(MogrError, match="up to 44 requests"):
        mogr.pool_generate(**given, max_requests=43)
    result = mogr.pool_generate(**given)
    items = mogr.load_items(data=result.out)
    assert result.failures == {"the reply has no wrong 3 (cut off)": 1, "the reply was refused": 1}
    assert (
        result.notes[0]
        == "The model was asked for 22 questions, and wrote 20 usable ones. Check them next with `mogr pool certify`."
    )
    assert Counter(item.answer for item in items) == {"teal": 11, "900 euros": 9}
    assert set(Counter(item.correct_index for item in items).values()) == {5}
    assert (items[0].caption, items[1].extra["original_caption"]) == (first, first)
    assert not shared_media(*([item for item in items if item.split == name] for name in ("train", "test")))
    card = (result.out / "README.md").read_text()
    assert "written by mock (20 items)" in card and "20 items have not been through" in card
    assert str(shared) not in card and server.url not in card
    assert mogr.pool_generate(**given, concurrency=1).items == 20 and len(server.bodies) == 22 + 3


def test_a_local_model_that_writes_nonsense_loses_each_item_with_its_reason(tiny_model, shared, tmp_path):
    given = {"model": tiny_model, "reply_tokens": 3, "rounds": 1, "limit": 1}
    result = mogr.pool_generate(data=shared / "data/coco/photos.jsonl", out=tmp_path, **given)
    assert result.items == 0 and len(rows(tmp_path / "failures.jsonl")) == 2
    assert "certify" not in result.notes[0] and "try a stronger --model" in result.notes[0]


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("Option: B\nNew caption: A dog.", "no wrong option"),
        ("Option: A or C\nNew caption: An eel.", "no wrong option"),
        ("Option: C\nNew caption: A fish.", "does not assert"),
        ("Option: C\nNew caption: An eel, not a dog.", "names the right answer"),
        ("Option: A\nNew caption: a cat", "not rewritten"),
        ("Option: C\nNew caption: An eel" + " and so on" * 9, "length"),
    ],
)
def test_flawed_adversarial_captions_are_turned_down(reply, reason):
    with pytest.raises(UnusableReply, match=reason):
        read_adversarial(question(), reply)


def test_an_adversarial_caption_must_hold_the_words_that_make_its_option_wrong():
    item = question(options=("blue shirt", "red shirt"), caption="A man walks down a street.")
    with pytest.raises(UnusableReply, match="does not assert"):
        read_adversarial(item, "Option: A\nNew caption: A man in a shirt walks.")
    assert read_adversarial(item, "Option: A\nNew caption: A man in blue walks.").extra["adv_option"] == "blue shirt"


def test_datasets_opens_a_release_whose_splits_have_different_columns(tmp_path):
    items = [question("a", split="train", adv_caption="No.", extra={"audited": True}), question("b", split="test")]
    write_release(items, tmp_path / "pool", [])
    opened = datasets.load_dataset(str(tmp_path / "pool"), cache_dir=tmp_path / "cache")
    assert [opened[split][0]["adv_caption"] for split in ("train", "test")] == ["No.", None]


def test_adversarial_captions_reach_training_and_every_item_stays(server, tmp_path):
    items = [question(str(n), image=picture(20, 20, n), question=f"Which {n}?") for n in range(10)]
    items += [question("own", adv_caption="Mine."), question("text", label="text")]
    server.script = lambda text: "What?" if "Which 3?" in text else "**Option:** C. eel\nNew caption: Two eels swim."
    data = write_items(items, tmp_path / "data", copy_media=True)
    result = mogr.pool_adversarial(data=data, model="mock", endpoint=server.url, out=tmp_path / "pool")
    written = complete_pool(mogr.load_items(data=result.out), 0).items[:12]
    eels = "Two eels swim."
    assert [item.adv_caption for item in written] == [*[eels] * 3, None, *[eels] * 6, "Mine.", None]
    assert {item.caption for item in written} == {"A cat."} and result.failures == {"the reply has no option": 1}


@pytest.mark.parametrize("seed", range(3))
def test_placebos_keep_what_they_should(seed):
    items = [item for item in draw_pool(80, seed) if item.label == "vision"]
    pools = placebo_pools([*items, question("alone", domain="other")], seed)
    for item, true, mismatched, scrambled, neutral in zip(items, *pools.values(), strict=True):
        words = item.caption.split()
        own = {other.caption for other in items if other.image == item.image}
        others = {other.caption for other in items if other.domain == item.domain} - own
        assert true.caption == item.caption and mismatched.caption in others
        assert abs(len(mismatched.caption.split()) - len(words)) == min(
            abs(len(c.split()) - len(words)) for c in others
        )
        assert sorted(scrambled.caption.split()) == sorted(words) and scrambled.caption != item.caption
        assert len(neutral.caption.split()) == len(words)
        assert not any(re.search(rf"\b{re.escape(option)}\b", neutral.caption) for option in item.options)


def test_placebo_writes_three_pools_and_their_union(tmp_path, coco):
    out = mogr.pool_placebo(data=coco, limit=6, add_captions=True, out=tmp_path).out
    whole = load_checked_pool(DataSettings(data=out)).items
    for kind in ("mismatched", "scrambled", "neutral"):
        part = load_checked_pool(DataSettings(data=out / kind)).items
        assert [item.uid for item in part] == [item.uid for item in mogr.load_items(data=coco, limit=6)]
        assert [item.caption for item in part] == [item.caption for item in whole if item.extra["placebo"] == kind]
    with pytest.raises(MogrError, match="--add-captions"):
        mogr.pool_placebo(data=coco, limit=6, out=tmp_path / "bare")

"""Nothing that held only for an item's old options or caption outlives them."""

from dataclasses import replace

import pytest

import mogr
from mogr.data.drawn.pool import draw_pool
from mogr.data.native import write_items
from mogr.data.stale import CHECK_FIELDS, update_derived_fields
from mogr.pools.placebos import placebo_pools
from tests.plain import picture, question

pytestmark = pytest.mark.usefixtures("no_stored_replies")

CHECKED = dict.fromkeys(CHECK_FIELDS, True) | {"certified_by": "oracle", "judged_by": "judge"}


def test_after_a_repair_every_caption_names_a_wrong_option_and_no_check_is_claimed(tiny_matcher, tmp_path):
    items = [replace(item, extra=item.extra | CHECKED) for item in draw_pool(40)]
    candidates = tmp_path / "candidates.csv"
    candidates.write_text("uid,candidates\n" + "".join(f"{i.uid},\"['walrus', 'tuba', 'comet']\"\n" for i in items))
    given = {"candidates": candidates, "matcher": tiny_matcher, "compare": "none", "compare_m": "none", "judge": False}
    result = mogr.debias(data=write_items(items, tmp_path, copy_media=True), **given, out=tmp_path / "run")
    after = mogr.load_items(data=result.out)

    assert 0 < result.repaired == sum(item.label == "vision" for item in items) < len(items)
    for old, new in zip(items, after, strict=True):
        if old.label == "text":
            assert (new.options, new.caption, new.extra["unjudged"]) == (old.options, old.caption, False)
            assert CHECKED.items() <= new.extra.items()
        else:
            for caption in (new.caption, new.adv_caption):
                assert sum(option in caption for option in ("walrus", "tuba", "comet")) == 1
            assert new.extra["unjudged"] is True and not CHECKED.keys() & new.extra.keys()
    assert f"removed the certification or audit of {result.repaired} items" in " ".join(result.notes)

    # A second repair that leaves an item alone does not vouch for the first one's options.
    again = mogr.debias(data=result.out / "export/items.tsv", **given, m=4, out=tmp_path / "again")
    assert again.repaired == 0
    assert [i.extra["unjudged"] for i in mogr.load_items(data=again.out)] == [i.extra["unjudged"] for i in after]


@pytest.mark.parametrize(
    ("text", "as_caption", "as_adv_caption"),
    [
        ("Two Cats sleep here.", False, False),
        ("The blue one is next door.", False, False),
        ("这里有一只狐狸。", False, False),
        ("Experts chose option C.", False, False),
        ("A feline sleeps here.", True, False),
        ("An eel swims by, in a catalogue.", True, True),
    ],
)
def test_other_peoples_text_stays_only_while_it_fits_the_options(text, as_caption, as_adv_caption):
    extra = {"rationale": text, "adv_written_by": "writer", "category": "cat"}
    options = ("cat", "red dog", "eel", "blue dog", "狐狸")
    old = question(options=options, caption=text, adv_caption=text, extra=extra)
    new = update_derived_fields(replace(old, options=("hen", "red dog", "eel")), old, 0)
    assert (new.caption, new.adv_caption) == (text if as_caption else None, text if as_adv_caption else None)
    assert ("rationale" in new.extra, "adv_written_by" in new.extra) == (as_caption, as_adv_caption)
    assert new.extra["category"] == "cat" and update_derived_fields(old, old, 0) == old


def test_a_placebo_is_not_certified_by_its_true_caption():
    extra = CHECKED | {"adv_option": "cat"}
    items = [question(str(n), image=picture(9, 9, n), caption=f"Scene {n} here.", extra=extra) for n in range(2)]
    for kind, (item, _) in placebo_pools(items, 0).items():
        assert extra.keys() & item.extra.keys() == (CHECKED.keys() if kind == "true" else set())

import runpy
from dataclasses import replace
from pathlib import Path

import mogr
from mogr.data.native import write_items
from tests.plain import picture, question

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "train/repair_checks.py"))


def test_second_answers_and_the_lead_that_is_left_are_counted(tmp_path):
    original = {"original_options": ["cat", "van"]}
    wrong = ["sofa", "sofa", "lamp", "van"]
    items = [question(f"{n}", image=picture(20, 20, n // 2), options=("cat", wrong[n])) for n in range(4)]
    write_items([replace(item, correct_index=0, extra=original) for item in items], tmp_path, copy_media=True)
    items = mogr.load_items(data=tmp_path)
    first, last = map(SCRIPT["image_name"], (items[0], items[3]))
    right = {
        ("m", version, condition): {item.uid: at < count for at, item in enumerate(items)}
        for version, count in (("before", 4), ("after", 3))
        for condition in ("v", "vo")
    }
    found = SCRIPT["figures"](items, {first: {"cat", "sofa"}, last: {"cat", "van"}}, right)
    rates = [found["items with a new option"], found["those with a second right answer"]]
    assert [(rate.count, rate.total) for rate in rates] == [(3, 4), (2, 3)]
    assert str(found["m: share of that lead which is left"]).startswith("50%")

    halves = SCRIPT["split"](items, by_image=True)
    assert sorted([item.uid for item in halves[name]] for name in ("tuning", "report")) == [["0", "1"], ["2", "3"]]

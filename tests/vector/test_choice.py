from collections import Counter

import pytest

from mogr import MogrError
from mogr.data.native import write_items
from mogr.measure.statistics import Rate
from mogr.vector.capability import load_benchmark
from mogr.vector.choice import SweepPoint, choose
from mogr.vector.pool import complete_pool
from mogr.vector.settings import ChoiceSettings
from tests.plain import picture, question


def point(w, flips, right=800, benchmark=None, seen=500):
    pools = {str(number): Rate.from_counts(count, 100) for number, count in enumerate(flips)}
    capability = {"benchmark": Rate.from_counts(benchmark, 400)} if benchmark else {}
    return SweepPoint(
        w, pools["0"], Rate.of([]), pools, Rate.from_counts(right, 1000), capability, Rate.from_counts(seen, 700)
    )


@pytest.mark.parametrize(
    ("points", "w", "outcome"),
    [
        ([point(0, [40]), point(1, [20], right=795), point(2, [5], right=794)], 1, "chosen"),
        ([point(0, [40]), point(1, [20]), point(2, [20])], 1, "chosen"),
        ([point(0, [80, 10]), point(1, [50, 10]), point(2, [80, 2])], 2, "chosen"),  # Relative drops, pool by pool.
        ([point(0, [40], benchmark=200), point(1, [20], benchmark=198), point(2, [5], benchmark=197)], 1, "chosen"),
        ([point(0, [40]), point(1, [40]), point(2, [5], right=700)], 0, "no gain"),
        ([point(0, [40]), point(1, [20]), point(2, [5], right=900, seen=490)], 1, "chosen"),  # Text cannot pay.
        ([point(0, [9]), point(1, [0])], 0.5, "too few flips"),
    ],
)
def test_the_choice_of_w(points, w, outcome):
    assert choose(points, ChoiceSettings())[:2] == (w, outcome)


def test_with_too_few_flips_a_recipe_gets_the_w_that_it_is_trained_for_if_that_is_within_the_budget():
    assert choose([point(0, [9]), point(1, [0])], ChoiceSettings(), aim=1)[:2] == (1, "too few flips")
    assert choose([point(0, [9]), point(1, [0], right=700)], ChoiceSettings(), aim=1)[:2] == (0.5, "too few flips")


@pytest.mark.parametrize(
    ("at_aim", "w"), [(point(1, [11]), 1), (point(1, [13]), 0.5), (point(1, [11], right=700), 0.5)]
)
def test_the_aim_wins_within_a_standard_error_and_the_budget(at_aim, w):
    assert choose([point(0, [40]), point(0.5, [9]), at_aim], ChoiceSettings(), aim=1).w == w


def plain_questions(splits=(None,)):
    return [
        question(f"{number}-{turn}", image=picture(8, 8, number), caption=None, split=splits[number % len(splits)])
        for number in range(20)
        for turn in range(2)
    ]


def test_plain_questions_get_splits_captions_and_text_items():
    pool = complete_pool(plain_questions(), seed=0)
    assert Counter(item.split for item in pool.items if item.label == "vision") == {"train": 24, "val": 8, "test": 8}
    assert len({(item.image.digest, item.split) for item in pool.items}) == 20
    assert {item.split for item in pool.items if item.label == "text"} == {"train", "val", "test"}
    assert all(item.caption for item in pool.items) and len(pool.notes) == 3


@pytest.mark.parametrize("held_out", ["val", "test"])
def test_a_published_held_out_split_is_only_ever_tested_on(held_out):
    items = plain_questions(("train", held_out))
    tested = {item.uid for item in complete_pool(items, seed=0).split("test") if item.label == "vision"}
    assert tested == {item.uid for item in items if item.split == held_out}


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (plain_questions(("train", None)), "item 1-0: its split is missing"),
        (plain_questions(("val", "test")), "no train split"),
        (plain_questions()[:2], "split has no vision questions"),
    ],
)
def test_splits_that_cannot_be_completed_are_refused(items, message):
    with pytest.raises(MogrError, match=message):
        complete_pool(items, seed=0)


def test_benchmark_slices(tmp_path):
    items = [question(str(n), image=picture(8, 8, n), caption=None, extra={"category": n // 20}) for n in range(40)]
    path = str(write_items(items, tmp_path, copy_media=True))
    _, selection, report, _ = load_benchmark(path, ChoiceSettings(capability_rows=10))
    assert not {item.uid for item in selection} & {item.uid for item in report}
    assert [Counter(item.extra["category"] for item in part) for part in (selection, report)] == [{0: 5, 1: 5}] * 2
    assert all(item.caption for item in report)
    _, selection, report, _ = load_benchmark(path, ChoiceSettings(capability_rows=10, capability_order="paper"))
    assert [item.uid for item in (*selection, *report)] == [str(number) for number in range(20)]

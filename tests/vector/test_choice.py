import random
import statistics
from collections import Counter
from dataclasses import replace
from itertools import chain

import PIL.Image
import pytest

from mogr import MogrError
from mogr.data.image import Image
from mogr.data.native import write_items
from mogr.data.splits import question_keys
from mogr.evaluation.scoring import Prediction
from mogr.stats import Paired, Rate
from mogr.vector.budget import Accuracies, Cost
from mogr.vector.capability import load_benchmark, load_benchmarks
from mogr.vector.choice import SelectionPredictions, SweepPoint, choose
from mogr.vector.config import ChoiceSettings, TrainVectorSettings
from mogr.vector.pool import complete_pool, media_keys
from tests.plain import picture, question


def change(lost, gained=0, total=1000):
    return Paired.of([(True, False)] * lost + [(False, True)] * gained + [(True, True)] * (total - lost - gained))


SAME = change(0)


def point(w, flips, grounded=SAME, vision=SAME, vt=SAME, benchmark=None):
    pools = {str(number): Rate.from_counts(count, 100) for number, count in enumerate(flips)}
    accuracies = Accuracies(grounded, vision, vt, {"benchmark": benchmark} if benchmark else {})
    return SweepPoint(w, pools["0"], Rate.of([]), pools, grounded.tuned, {}, vision.tuned, None, accuracies)


def chosen(recipe, flips, *points, **settings):
    return choose([point(0, flips), *points], ChoiceSettings(**settings), recipe)[:2]


@pytest.mark.parametrize(
    ("flips", "points", "w", "outcome"),
    [
        ([40], [point(1, [20], change(25, 20)), point(2, [5], change(26, 20))], 1, "chosen"),
        ([40], [point(1, [20]), point(2, [20])], 1, "chosen"),
        ([80, 10], [point(1, [50, 10]), point(2, [80, 2])], 2, "chosen"),  # Relative drops, pool by pool.
        (
            [40],
            [point(1, [20], benchmark=change(22, 20, 400)), point(2, [5], benchmark=change(23, 20, 400))],
            1,
            "chosen",
        ),
        ([40], [point(1, [20], change(30, 20), benchmark=SAME)], 1, "chosen"),  # The budget is the benchmark's.
        ([40], [point(1, [40]), point(2, [5], change(100))], 0, "no gain"),
        ([40], [point(1, [20]), point(2, [5], change(10, 110), change(10, 0, 700))], 1, "chosen"),  # Text cannot pay.
        ([9], [point(0.25, [0]), point(0.5, [0]), point(1, [0])], 0.5, "too few flips"),
    ],
)
def test_the_papers_choice_of_w(flips, points, w, outcome):
    assert chosen("paper", flips, *points) == (w, outcome)


@pytest.mark.parametrize("recipe", ["paper", "invariance", "consistency", None])
@pytest.mark.parametrize("flips", [3, 40])
@pytest.mark.parametrize(
    "harm",
    [
        {"vision": change(1, 0, 7)},  # 14 points, on so few items that noise alone could explain it.
        {"grounded": change(10, 2, 58)},
        {"benchmark": change(52, 22, 750)},
        {"benchmark": SAME, "vision": change(12, 1, 58)},
        {"vt": change(12, 1, 58)},
    ],
)
def test_a_harmful_strength_is_never_chosen(recipe, flips, harm):
    harmful = [point(w, [0], **harm) for w in (0.5, 1)]
    assert chosen(recipe, [flips], *harmful)[0] == 0
    assert chosen(recipe, [flips], point(0.25, [2]), *harmful)[0] == 0.25


@pytest.mark.parametrize(
    ("recipe", "points", "w"),
    [
        ("invariance", [point(0.5, [0]), point(1, [0]), point(2, [0])], 1),
        ("invariance", [point(0.5, [3]), point(1, [4])], 0.5),  # It adds a flip.
        ("paper", [point(1, [0])], 1),
        ("invariance", [point(0.3, [0])], 0.3),
        ("invariance", [point(-1, [0])], 0),
    ],
)
def test_with_too_few_flips_w_is_a_tried_strength_near_the_usual_one(recipe, points, w):
    assert chosen(recipe, [3], *points) == (w, "too few flips")


def test_only_the_papers_rule_takes_noise_for_a_cost():
    noisy = point(1, [5], benchmark=change(42, 33, 750))
    assert [chosen(recipe, [40], noisy)[0] for recipe in ("paper", "invariance", "consistency", None)] == [0, 1, 1, 1]
    assert (
        "w = 1 costs 1.2 points of benchmark accuracy" in choose([point(0, [40]), noisy], ChoiceSettings(), "paper")[2]
    )
    assert chosen("paper", [40], noisy, max_cost=1.2)[0] == 1


@pytest.mark.parametrize(
    ("at_one", "w"), [(point(1, [11]), 1), (point(1, [13]), 0.5), (point(1, [11], change(100)), 0.5)]
)
def test_the_w_that_a_recipe_trains_for_wins_within_a_standard_error_and_the_budget(at_one, w):
    assert chosen("invariance", [40], point(0.5, [9]), at_one)[0] == w


@pytest.mark.parametrize("seed", range(5))
def test_a_cost_is_the_mean_loss_with_its_standard_error(seed):
    rng = random.Random(seed)
    sets = [[(rng.random() < 0.7, rng.random() < 0.6) for _ in range(rng.randint(5, 60))] for _ in range(seed + 1)]
    losses = [[100 * (before - after) for before, after in pairs] for pairs in sets]
    variance = sum(statistics.pvariance(each) / len(each) for each in losses) / len(sets) ** 2
    expected = statistics.mean(map(statistics.mean, losses)), variance**0.5
    assert Cost.of([Paired.of(pairs) for pairs in sets]) == pytest.approx(expected)


def test_a_sweep_point_pairs_each_answer_with_the_base_models():
    items = [question("0"), question("1"), question("2", label="text")]

    def predictions(*right):
        asked = [("0", "v"), ("0", "vt"), ("1", "v"), ("1", "vt"), ("2", "t"), ("2", "vt")]
        rows = [Prediction(*query, "", [], [], 0, bool(each), None) for query, each in zip(asked, right, strict=True)]
        return SelectionPredictions(rows, {"benchmark": rows[:2]})

    found = SweepPoint.of(1, items, predictions(1, 1, 1, 0, 0, 0), predictions(0, 0, 1, 1, 1, 1))
    paired = found.paired_accuracy
    parts = (paired.grounded, paired.vision, paired.vt, paired.capability["benchmark"])
    assert [(each.only_base, each.only_tuned) for each in parts] == [(1, 1), (1, 0), (1, 2), (2, 0)]
    assert (found.v_distraction.rate, found.paired.v_distraction.tuned.rate) == (0, 0.5)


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


def test_a_benchmark_is_read_with_the_runs_skip_broken(tmp_path):
    path = write_items([question(str(n), image=picture(8, 8, n)) for n in range(6)], tmp_path, copy_media=True)
    first, *rest = path.read_text().splitlines()
    path.write_text("\n".join([first.replace('"correct_index": 1', '"correct_index": 7'), *rest]))
    with pytest.raises(MogrError, match="--skip-broken"):
        load_benchmark(str(path), TrainVectorSettings())
    _, selection, report, _ = load_benchmark(str(path), TrainVectorSettings(skip_broken=True))
    assert len(selection) == len(report) == 2 and "0" not in {item.uid for item in (*selection, *report)}


def test_the_reason_for_a_w_gives_the_counts_behind_it():
    reason = choose([point(0, [40]), point(0.5, [9]), point(1, [11])], ChoiceSettings(), "invariance").reason
    assert all(counts in reason for counts in ("40 of the 100", "11 of 100", "At w = 0.5 it is 9 of 100"))


def test_the_papers_order_keeps_the_papers_400_rows():
    given = [{}, {"capability_order": "paper"}, {"capability_order": "paper", "capability_rows": 9}]
    assert [ChoiceSettings(**flags).capability_rows for flags in given] == [750, 400, 9]


def test_a_benchmark_leaves_out_what_the_vector_has_seen(tmp_path):
    pool = complete_pool(plain_questions(), seed=0)
    train, val, test = (replace(pool.split(name)[0], question="Another?") for name in ("train", "val", "test"))
    new = [question(image=picture(8, 8, 100 + number), caption=None) for number in range(4)]
    rows = [train, val, test, new[0], new[1], train, val, test, new[2], new[3]]
    rows = [replace(item, uid=str(number), question=f"{number}?", split=None) for number, item in enumerate(rows)]
    settings = ChoiceSettings(capability=str(write_items(rows, tmp_path, copy_media=True)), capability_order="paper")

    ((_, selection, report, notes),) = load_benchmarks(
        settings, pool, [*question_keys(rows[3:4]), *chain(*media_keys(rows[9:]))]
    )
    assert [[item.uid for item in part] for part in (selection, report)] == [["1", "4"], ["7", "8"]]
    assert "6 rows are left out" in notes[-1]
    with pytest.raises(MogrError, match="too many rows of capability benchmark"):
        load_benchmarks(settings, pool, [*chain(*media_keys(rows))])


def test_a_benchmark_leaves_out_another_copy_of_a_training_photo(shared, tmp_path):
    photos = sorted((shared / "data/coco/images").iterdir())[:8]
    PIL.Image.open(photos[0]).save(tmp_path / "copy.jpg", quality=60)
    items = [question(path.name, image=Image(str(path)), caption=None) for path in (*photos, tmp_path / "copy.jpg")]
    splits = [replace(item, split=split) for item, split in zip(items, ("train", "val", "test"), strict=False)]
    settings = ChoiceSettings(capability=str(write_items(items[3:], tmp_path / "benchmark", copy_media=True)))
    (benchmark,) = load_benchmarks(settings, complete_pool(splits, seed=0))
    assert {item.uid for item in (*benchmark.selection, *benchmark.report)} == {path.name for path in photos[3:]}

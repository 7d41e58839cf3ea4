import random
from dataclasses import replace

import numpy as np
import pytest

from mogr.stats import Paired, Rate
from mogr.studies.cross_report import cross_sections
from mogr.studies.cross_tables import Measurement, cross_tables
from mogr.studies.differences import Names, described, differences, without_implied
from mogr.studies.measured import Measured, mean_of, mean_over_seeds
from mogr.studies.measures import DISTRACTION

MEASURE = DISTRACTION["v"]


def rate(count, total=100):
    return Measured.rate(Rate.from_counts(count, total))


def measured(model, column, count, seed=None, **setup):
    return Measurement(MEASURE, column, rate(count), f"run-{model}-{count}", model, setup, seed=seed)


def rows_of(*measurements, notes=None):
    return cross_tables(measurements, [] if notes is None else notes)[MEASURE.title].rows


def values(row):
    return {column: round(cell.value, 6) for column, cell in row.cells.items()}


def test_a_mean_names_its_backbones_where_one_lacks_a_benchmark():
    cells = [("a", "x", 10), ("a", "y", 20), ("b", "x", 30), ("b", "y", 60), ("c", "x", 50)]
    a, _, c, of_all, of_two = rows_of(*(measured(*cell) for cell in cells))
    assert (of_all.model, values(of_all)) == ("mean of 3 backbones", {"x": 0.3})
    assert (of_two.model, values(of_two)) == ("mean of a, b", {"y": 0.4})
    assert a.mean.value == pytest.approx(0.15) and c.mean is of_all.mean is of_two.mean is None


def test_a_mean_mixes_no_settings():
    rows = rows_of(
        measured("a", "x", 10, template="default", dtype="float32", answer_prefix="Answer:"),
        measured("b", "x", 20, template="default", dtype="float32", answer_prefix='""'),
        measured("b", "x", 90, template="words", dtype="float32", answer_prefix='""'),
    )
    assert [(row.model, row.settings, values(row)["x"]) for row in rows] == [
        ("a", "template = default", 0.1),
        ("b", "template = default", 0.2),
        ("b", "template = words", 0.9),
        ("mean of 2 backbones", "template = default", 0.15),
    ]


def test_benchmarks_with_other_seeds_get_a_row_of_their_own():
    both, one = rows_of(measured("a", "x", 30, 1), measured("a", "x", 10, 0), measured("a", "y", 50, 0))
    assert (both.seeds, values(both), one.seeds, values(one)) == ([0, 1], {"x": 0.2}, [0], {"y": 0.5})


def test_a_repeat_counts_once_and_a_conflict_is_noted():
    notes = []
    (row,) = rows_of(measured("a", "x", 10), measured("a", "x", 10), notes=notes)
    assert row.cells == {"x": rate(10)} and not notes
    (row,) = rows_of(measured("a", "x", 10), measured("a", "x", 11), notes=notes)
    assert row.cells == {"x": rate(10)} and notes[0].startswith("run-a-10 and run-a-11")


@pytest.mark.parametrize("seed", range(20))
def test_any_mean_is_over_exactly_the_rows_that_it_names(seed):
    rng = random.Random(seed)
    every = [(model, column, each, how) for model in "abc" for column in "xy" for each in (0, 1) for how in "pq"]
    given = {key: rng.randint(0, 100) for key in rng.sample(every, 15)}
    rows = rows_of(*(measured(*key[:2], count, key[2], how=key[3]) for key, count in given.items()))
    for row in rows:
        for column, cell in row.cells.items():
            by_model = [
                [count for key, count in given.items() if (key[0], key[1], key[3]) == (model, column, row.settings[-1])]
                for model in row.backbones or [row.model]
            ]
            assert 100 * cell.value == pytest.approx(np.mean([np.mean(counts) for counts in by_model]))
            assert 0 <= cell.low <= cell.value <= cell.high <= 1
    assert sum(len(row.seeds) * len(row.cells) for row in rows) == len(given)


def test_repeating_the_same_items_does_not_narrow_an_interval():
    for mean in (mean_of([rate(20)] * 7), mean_over_seeds([rate(20)] * 4)):
        assert (mean.low, mean.high) == pytest.approx((rate(20).low, rate(20).high))


@pytest.mark.parametrize("spread", [0, 0.1])
def test_the_interval_over_seeds_covers_the_true_mean(spread):
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        difficulty = rng.random(200)  # The seeds share their items.
        counts = [int((difficulty < rng.normal(0.4, spread)).sum()) for _ in range(3)]
        mean = mean_over_seeds([rate(count, 200) for count in counts])
        covered.append(mean.low <= 0.4 <= mean.high)
    assert 0.92 <= np.mean(covered) < 1


def test_the_interval_of_a_change_covers_the_truth_and_never_has_no_width():
    rng = np.random.default_rng(0)
    changes = [
        Measured.change(Paired(*[Rate.from_counts(0, 60)] * 2, lost, gained, 1))
        for lost, gained, _ in rng.multinomial(60, [0.01, 0.04, 0.95], 1000)
    ]
    assert np.mean([each.low <= 0.03 <= each.high for each in changes]) > 0.93
    assert all(each.low <= each.value <= each.high and each.low < each.high for each in changes)


def test_settings_are_shown_only_where_they_differ():
    first, second = described({"w": 1.0, "quantize": None, "guard": False}), described({"w": 1, "quantize": "4bit"})
    assert differences([("a", first), ("a", second)]) == [{}, {"quantize": "4bit"}]
    revisions = [("a", {"revision": "1"}), ("a", {"revision": "2"}), ("b", {"revision": "3"})]
    assert differences(revisions) == [{"revision": "1"}, {"revision": "2"}, {}]
    recipes = [{"recipe": "paper", "epochs": "2", "rank": "8"}, {"recipe": "invariance", "epochs": "4", "rank": "16"}]
    assert without_implied(recipes)[0] == {"recipe": "paper", "rank": "8"}
    assert without_implied([*recipes, recipes[0] | {"epochs": "1"}])[0] == recipes[0]


def test_two_things_never_share_a_name():
    names = Names()
    assert [names.of(*pair) for pair in ((1, "x"), (2, "x"), (1, "y"), (3, "x #2"))] == ["x", "x #2", "x", "x #2 #2"]


def test_a_benchmark_may_be_called_like_a_heading():
    cells = [replace(measured(model, "model", 10), method="vector") for model in "ab"]
    table, figure = cross_sections(cross_tables(cells, []))
    assert table.header == ["model", "method", "model"] and len(table.rows) == 3 and figure.uri

import random

import numpy as np

from mogr.evaluation import scoring
from mogr.evaluation.distraction import Answers, circular_accuracy, compare, is_distracted, measure, turns_wrong
from mogr.evaluation.outcomes import Failed, Unreadable
from mogr.evaluation.scoring import Prediction
from tests.plain import picture, question


def predictions(**right_under):
    """Each uid's conditions that were answered rightly."""
    return [
        Prediction(uid, condition, "", [], [], 0, condition in right.split(), 1.0)
        for uid, right in right_under.items()
        for condition in ("v", "t", "vt")
    ]


def counts(rate):
    return rate.count, rate.total


def test_an_item_is_distracted_only_if_a_right_answer_stops_being_right():
    item = question(options=("red", "blue", "red"), correct_index=0)
    picks = [0, 1, 2, None]
    found = {(alone, together) for alone in picks for together in picks if is_distracted(item, alone, together)}
    assert found == {(0, 1), (0, None), (2, 1), (2, None)}
    flags = turns_wrong(np.array([True, True, False, False]), np.array([True, False, True, False]))
    assert flags.tolist() == [False, True, False, False]


def test_distraction_and_recovery_by_hand():
    items = [question(uid, domain="x" if uid in "ab" else "y") for uid in "abcd"]
    items += [question(uid, label="text", domain="y") for uid in "ef"]
    measures = measure(items, predictions(a="v vt", b="v t", c="v", d="vt", e="t", f="v vt"))
    assert {name: counts(rate) for name, rate in measures.accuracy.items()} == {"v": (4, 6), "t": (2, 6), "vt": (3, 6)}
    assert [counts(measures.v_grounding), counts(measures.t_grounding)] == [(3, 4), (1, 2)]
    assert [counts(measures.v_distraction), counts(measures.t_distraction)] == [(2, 3), (1, 1)]
    assert [counts(measures.v_recovery), counts(measures.t_recovery)] == [(1, 1), (1, 1)]
    assert {name: counts(rates.v_distraction) for name, rates in measures.by_domain.items()} == {
        "x": (1, 2),
        "y": (1, 1),
    }


def test_solving_fewer_looks_better_only_on_the_own_set():
    items = [question(uid) for uid in "abc"]
    base, tuned = predictions(a="v vt", b="v", c="v"), predictions(a="v vt", b="", c="")
    assert measure(items, tuned).v_distraction.rate == 0
    paired = compare(items, Answers(base), Answers(tuned)).v_distraction
    assert counts(paired.base) == counts(paired.tuned) == (2, 3)


def test_giving_up_counts_as_not_right_with_the_readable_only_rate_beside_it():
    items = [question(str(number)) for number in range(50)]
    base = predictions(**{item.uid: "v vt" for item in items})
    rows = [Unreadable(row.uid, "vt") if row.condition == "vt" and int(row.uid) < 45 else row for row in base]
    measures = measure(items, rows)
    assert (counts(measures.v_distraction), counts(measures.accuracy["vt"])) == ((45, 50), (5, 50))
    assert (counts(measures.readable_only.v_distraction), measures.unreadable) == ((0, 5), {"vt": 45})
    assert measure(items, base).readable_only is None
    assert counts(compare(items, Answers(base), Answers(rows)).v_distraction.tuned) == (45, 50)
    assert counts(compare(items, Answers(base), Answers(rows).readable()).v_distraction.tuned) == (0, 5)


def test_circular_accuracy_needs_every_rotation():
    rows = predictions(a="v t", b="v") + predictions(a="v", b="v")
    assert {name: counts(rate) for name, rate in circular_accuracy(rows).items()} == {
        "v": (2, 2),
        "t": (0, 2),
        "vt": (0, 2),
    }


def test_windows_are_bounded_and_cover_each_query_once(monkeypatch):
    monkeypatch.setattr(scoring, "WINDOW_MEDIA", 2)
    monkeypatch.setattr(scoring, "WINDOW_QUERIES", 7)
    rng, images = random.Random(0), [None, *(picture(4, 4, seed) for seed in range(9))]
    queries = [(question(image=rng.choice(images)), "v") for _ in range(80)]
    windows = list(scoring.windows(queries))
    assert sorted(index for window in windows for index in window) == list(range(80))
    assert all(len(window) <= 7 and len({queries[i][0].image for i in window} - {None}) <= 2 for window in windows)


def test_placebos_stay_out_of_the_overall_rates():
    items = [question("a", extra={"placebo": "true"}), question("b", extra={"placebo": "neutral"})]
    rows = predictions(a="v", b="v vt")
    measures = measure(items, rows)
    assert counts(measures.v_distraction) == (1, 1) and counts(measures.by_placebo["neutral"].v_distraction) == (0, 1)
    assert counts(measure(items[1:], rows).v_distraction) == (0, 1)


def test_circular_accuracy_counts_unreadable_rotations_and_leaves_out_failed_ones():
    rows = [*predictions(a="v", b="v", c=""), Unreadable("b", "v"), Failed("c", "v", "", "too large")]
    assert counts(circular_accuracy(rows)["v"]) == (1, 2)
    assert counts(circular_accuracy(rows, readable_only=True)["v"]) == (1, 1)

import math
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from mogr.data.degradation import Degradation
from mogr.evaluation.profiles import Profile
from mogr.stats import bootstrap
from mogr.studies.controls import compare_degradations, compare_placebos
from mogr.studies.correlation import Correlation, held_out_errors
from mogr.studies.observations import ModelVariant, Observation
from mogr.studies.relations import BASELINE, asymmetry, compare_predictors, make_cells

seeds = pytest.mark.parametrize("seed", range(4))


def observed(outcomes, model="m", label="vision", domain="d", placebo="true", blur=0, logits=(0, 0)):
    """A letter an item: r is robust, f flips, and u is unsolved."""
    return [
        Observation(
            ModelVariant(model, model, 10 ** len(model)),
            Profile(str(n), f"{label}{domain}{n}", label, domain, placebo, 5, 3),
            letter != "u",
            letter == "r",
            logits,
            Degradation(blur),
        )
        for n, letter in enumerate(outcomes)
    ]


@seeds
def test_correlation_and_intervals_agree_with_scipy(seed):
    x, noise = np.random.default_rng(seed).normal(size=(2, 60))
    reference = stats.pearsonr(x, noise - x)
    interval = reference.confidence_interval(method=stats.BootstrapMethod(method="percentile", random_state=seed))
    r = Correlation.of(list(zip(x, noise - x, strict=True)), seed).r
    assert r.value == pytest.approx(reference.statistic) and (r.low, r.high) == pytest.approx(interval, abs=0.015)
    mean = bootstrap(np.mean, [x], np.random.default_rng(seed))
    interval = stats.bootstrap([x], np.mean, method="percentile", random_state=seed).confidence_interval
    assert (mean.low, mean.high) == pytest.approx(interval, abs=0.03)


@seeds
def test_resamples_in_which_a_measure_is_constant_are_left_out_of_the_interval(seed):
    points = np.array([(0, 0.3), (0, 0.1), (0, 0.2), (0.5, 0.2), (1, 0.9)])
    resamples = points[np.random.default_rng(seed).integers(5, size=(2000, 5))]
    defined = [np.corrcoef(each.T)[0, 1] for each in resamples if np.ptp(each, axis=0).all()]
    r = Correlation.of(points.tolist(), seed).r
    assert len(defined) < 1900 and [r.low, r.high] == pytest.approx(np.percentile(defined, [2.5, 97.5]))


def test_few_or_constant_points_give_a_reason():
    assert "too few points (4" in str(Correlation.of([(n, n) for n in range(4)], 0))
    assert "does not vary" in str(Correlation.of([(n, 0.1) for n in range(7)], 0))
    assert math.isfinite(Correlation.of([(0, 0)] * 4 + [(1, 1)], 0).r.low)


@seeds
def test_held_out_errors_agree_with_scikit_learn(seed):
    x, y = np.random.default_rng(seed).normal(size=(2, 12))
    groups = list("aaabbbbccccd")
    for column in (x, np.ones(12)):
        predicted = cross_val_predict(LinearRegression(), column[:, None], y, groups=groups, cv=LeaveOneGroupOut())
        assert held_out_errors(column, y, groups) == pytest.approx(abs(predicted.clip(0, 1) - y))


def test_placebos_are_compared_on_the_same_solved_items():
    found = compare_placebos(observed("ffffffrruf") + observed("frrrrrrfu", placebo="neutral"))
    assert {kind: (rate.count, rate.total) for kind, rate in found.flips.items()} == {"true": (6, 8), "neutral": (2, 8)}
    (paired,) = found.contrasts.values()
    assert (paired.only_base, paired.only_tuned) == (5, 1)
    assert paired.p_value == pytest.approx(stats.binomtest(1, 6).pvalue)
    assert compare_placebos(observed("fr")) is None


def test_the_degradation_sweep_uses_the_items_of_every_level():
    sweep = compare_degradations(observed("uufr", blur=4) + observed("rrrfff") + observed("ff", label="text"), 0)
    assert [(at.blur, at.grounding.rate, at.distraction.rate) for at in sweep.levels] == [(0, 1, 0.25), (4, 0.5, 0.5)]


def test_a_trial_run_does_not_shrink_the_degradation_sweep():
    sweep = compare_degradations(observed("uufrrr", blur=4) + observed("rrrfff") + observed("r", blur=1), 0)
    assert [(at.blur, at.grounding.total) for at in sweep.levels] == [(0, 6), (4, 6)] and sweep.left_out == 1


def test_cells_and_asymmetry_by_hand():
    rows = observed("rrfu") + observed("rrrrf", label="text") + observed("rf", domain="small")
    vision, text = make_cells(rows, 4)
    assert (vision.point, text.point) == ((3 / 4, 1 / 3), (1, 1 / 5))
    assert (vision.predictors["confidence"], vision.predictors["entropy"]) == pytest.approx((0.5, math.log(2)))
    assert asymmetry(rows, 4, 0).points["m"] == pytest.approx((1 - 5 / 6, 2 / 5 - 1 / 5))


def test_the_true_predictor_wins():
    rows = []
    for model, solved in (("a", 4), ("bbb", 8), ("cc", 12), ("dddd", 16)):
        flips = solved * (16 - solved) // 16  # So distraction is one minus grounding.
        rows += observed("f" * flips + "r" * (solved - flips) + "u" * (16 - solved), model)
    found = compare_predictors(make_cells([*rows, *observed("fr" * 8, "remote", logits=())], 16), 0)
    assert next(iter(found.errors)) == "grounding" and found.errors["grounding"].value == pytest.approx(0, abs=1e-9)
    assert found.cells == 4 and found.errors[BASELINE].value == pytest.approx(1 / 3)
    assert "too few backbones" in compare_predictors(make_cells(rows[:32], 16), 0).why_not


def test_each_level_is_paired_with_the_sharpest_on_the_items_that_both_solve():
    sharp, blurred = compare_degradations(observed("rrfuf") + observed("fuffr", blur=4), 0).levels
    assert sharp.paired is None and (blurred.distraction.count, blurred.distraction.total) == (3, 4)
    assert (blurred.paired.base.total, blurred.paired.only_base, blurred.paired.only_tuned) == (3, 1, 1)


def test_the_controls_give_readable_only_rates_beside_the_full_ones():
    gave_up, *others = observed("ffr")
    rows = [replace(gave_up, readable=False), *others]
    placebos = compare_placebos(rows + observed("rrr", placebo="neutral"))
    assert [(each["true"].count, each["neutral"].total) for each in (placebos.flips, placebos.readable_flips)] == [
        (2, 3),
        (1, 2),
    ]
    sharp, blurred = compare_degradations(rows + observed("fff", blur=4), 0).levels
    assert (sharp.readable_distraction.count, sharp.readable_distraction.total) == (1, 2)
    assert blurred.readable_distraction is None

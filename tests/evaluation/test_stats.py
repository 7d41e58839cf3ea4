"""The library-backed statistics equal their textbook formulas."""

import math
import random

import numpy as np
import pytest
from scipy.stats import binomtest

from mogr.stats import Z95, Agreement, Estimate, Paired, Rate, bootstrap

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning")


@pytest.mark.parametrize("seed", range(20))
def test_intervals_and_p_values_equal_the_formulas(seed):
    rng = random.Random(seed)
    total = rng.choice([1, 2, 10, 500])
    for count in (0, total, rng.randint(0, total)):
        rate = Rate.from_counts(count, total)
        centre = (count + Z95**2 / 2) / (total + Z95**2)
        reach = Z95 * math.sqrt(count * (total - count) / total + Z95**2 / 4) / (total + Z95**2)
        assert (rate.low, rate.high) == pytest.approx((centre - reach, centre + reach))
        assert (rate.low, rate.high) == pytest.approx(tuple(binomtest(count, total).proportion_ci(method="wilson")))
        assert 0 <= rate.low <= rate.rate <= rate.high <= 1
        pairs = [(True, False)] * count + [(False, True)] * (total - count) + [(True, True), (False, False)]
        tail = sum(math.comb(total, fewer) for fewer in range(min(count, total - count) + 1)) / 2**total
        assert Paired.of(pairs).p_value == pytest.approx(min(1, 2 * tail), rel=1e-6, abs=0)


def test_nothing_has_no_rate():
    assert Rate.of([]) == Rate(0, 0, None, None, None)
    assert Paired.of([]).p_value == Paired.of([(True, True)]).p_value == 1


@pytest.mark.parametrize("seed", range(4))
def test_kappa_equals_the_formula(seed):
    first, noise = np.random.default_rng(seed).random((2, 40)) < 0.3
    second = first ^ noise
    by_chance = first.mean() * second.mean() + (1 - first.mean()) * (1 - second.mean())
    agreement = Agreement.of(list(zip(first.tolist(), second.tolist(), strict=True)))
    assert agreement.kappa == pytest.approx((1 - noise.mean() - by_chance) / (1 - by_chance))


def test_kappa_is_undefined_only_if_every_decision_is_the_same():
    assert Agreement.of([(True, True)] * 3).kappa is Agreement.of([]).kappa is None
    assert Agreement.of([(True, False)] * 3).kappa == 0


@pytest.mark.parametrize("seed", range(4))
def test_the_bootstrap_gives_the_percentiles_of_plain_resampling(seed):
    values = np.random.default_rng(seed).normal(size=15)
    means = values[np.random.default_rng(seed).integers(15, size=(2000, 15))].mean(-1)
    found = bootstrap(np.mean, [values], np.random.default_rng(seed))
    assert [found.value, found.low, found.high] == pytest.approx([values.mean(), *np.percentile(means, [2.5, 97.5])])


def test_the_bootstrap_resamples_together_only_what_is_paired():
    def difference(first, second, axis):
        return first.mean(axis) - second.mean(axis)

    values, rng = np.arange(8), np.random.default_rng(0)
    assert bootstrap(difference, [values + 1, values], rng, paired=True) == Estimate(1, 1, 1)
    unpaired = bootstrap(difference, [values + 1, values], rng)
    assert unpaired.low < 0 < unpaired.value == 1 < 2 < unpaired.high
    assert bootstrap(difference, [[2, 2, 2], [1, 1]], rng) == Estimate(1, 1, 1)

import numpy as np
import pytest
from scipy import stats

from mogr.evaluation.transfer.config import CPU_ITEMS, GPU_ITEMS
from mogr.evaluation.transfer.harm import drifted, is_harm, less_helped, more_distracted
from mogr.evaluation.transfer.results import Drift, HelpfulCaptions
from mogr.stats import Paired

GUARDED_RATES = 5
"""Other layouts, helpful captions, words, yes and no."""


def refused(total, lost, gained, checks=1):
    """The share of simulated runs in which any of the checks finds harm, if answers change with these chances."""
    runs = np.random.default_rng(0).multinomial(total, [lost, gained, 1 - lost - gained], (2000, checks)).tolist()
    return np.mean([any(is_harm(worse, better, total) for worse, better, _ in run) for run in runs])


@pytest.mark.parametrize("total", [3, 8, CPU_ITEMS, 60, GPU_ITEMS])
@pytest.mark.parametrize(("changed", "most"), [(0.05, 0.01), (0.1, 0.06)])
def test_a_harmless_strength_is_rarely_refused_however_few_the_items(total, changed, most):
    assert refused(total, changed / 2, changed / 2, GUARDED_RATES) <= most


@pytest.mark.parametrize(
    ("total", "lost", "gained", "least"),
    [
        (CPU_ITEMS, 17 / 48, 0, 0.95),  # Helpful captions go from 45 right answers of 48 to 28.
        (16, 24 / 66, 2 / 66, 0.7),  # Answers in words go from 8 wrong of 66 to 30. Not every item is solved in words.
        (GPU_ITEMS, 0.15, 0.02, 0.9),
    ],
)
def test_a_harmful_strength_is_usually_refused(total, lost, gained, least):
    assert refused(total, lost, gained) >= least


def test_harm_is_more_distraction_and_less_accuracy():
    rises, falls = (Paired.of([pair] * 6 + [(False, False)] * 4) for pair in ((False, True), (True, False)))
    assert more_distracted("here", rises) == "raises the wrong answers here from 0 to 6 of 10"
    assert "from 6 to 0 of 10" in less_helped(falls)
    assert more_distracted("here", falls) is None and less_helped(rises) is None


def test_drift_has_students_interval_and_is_harm_only_if_it_is_clearly_large():
    values = [0.3, 0.25, 0.4, 0.45]
    drift = Drift.of(values)
    assert (drift.kl.low, drift.kl.high) == pytest.approx(tuple(stats.ttest_1samp(values, 0).confidence_interval()))
    assert "0.35 nats" in drifted(drift)
    assert not any(drifted(Drift.of(each)) for each in ([0.05, 0.06, 0.04], [0.01, 0.01, 0.5], [9.0], []))


def test_the_gain_that_is_kept_is_net_of_what_the_base_model_guesses():
    unhelped, base, tuned = ([number < right for number in range(48)] for right in (12, 45, 28))
    kept = HelpfulCaptions.of(unhelped, base, tuned).gain_kept
    assert kept.value == pytest.approx(16 / 33) and 0.25 < kept.low < kept.value < kept.high < 0.7
    assert HelpfulCaptions.of(base, base, tuned).gain_kept is None


@pytest.mark.parametrize("total", [CPU_ITEMS, GPU_ITEMS])
@pytest.mark.parametrize("kept", [0.5, 0.95])
def test_the_interval_of_that_gain_covers_the_truth(total, kept):
    rng, covered = np.random.default_rng(0), []
    for _ in range(300):
        unhelped = rng.random(total) < 0.25
        base = unhelped | (rng.random(total) < 0.9)
        tuned = unhelped | (base & (rng.random(total) < kept))
        found = HelpfulCaptions.of(unhelped.tolist(), base.tolist(), tuned.tolist()).gain_kept
        covered.append(found.low <= kept <= found.high)
    assert np.mean(covered) >= 0.92

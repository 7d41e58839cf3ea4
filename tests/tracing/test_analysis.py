import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import roc_auc_score

from mogr.stats import Rate
from mogr.tracing.activations import CachedActivations, make_folds
from mogr.tracing.analysis import Commit, analyse, auroc, changes, mean_curve, reported_layer
from mogr.tracing.interventions import Outcome, directions, gate, other_items
from mogr.tracing.report import grid_finding, summary_table, trace_finding
from mogr.tracing.traces import Trace


def logits_for(probabilities, count=4, option=0):
    return [[math.log(p if at == option else (1 - p) / (count - 1)) for at in range(count)] for p in probabilities]


def trace(uid, lens, patch=None, margin=1.0):
    distracted = bool(np.argmax(lens[-1]))
    return Trace(
        str(uid), "vision", 0, distracted, margin, 1, 0.5, lens[-1], lens[-1], lens, lens, patch or lens, lens, "x"
    )


@pytest.mark.parametrize("seed", range(5))
def test_auroc_and_means_equal_the_libraries(seed):
    rng = np.random.default_rng(seed)
    high, low = rng.integers(1, 6, 30).tolist(), rng.integers(0, 4, 9).tolist()
    found = auroc(high, low)
    assert found.value == pytest.approx(roc_auc_score([1] * 30 + [0] * 9, high + low))
    assert found.low < found.value < found.high
    values = rng.random((7, 2))
    point = mean_curve(values)[1]
    assert (point.low, point.high) == pytest.approx(tuple(stats.ttest_1samp(values[:, 1], 0).confidence_interval()))


@pytest.mark.parametrize(("count", "commit"), [(4, Commit(1, 1 / 3)), (3, Commit(2, 2 / 3)), (2, Commit(3, 1))])
def test_the_commit_threshold_rises_with_fewer_options(count, commit):
    assert analyse([trace(n, logits_for([0.4, 0.6, 0.7, 0.8], count)) for n in range(5)], 4).commit == commit


def test_recovery_control_and_damage_by_hand():
    wrong, right = logits_for([0.3, 0.3, 0.9], option=1), logits_for([0.9, 0.9, 0.9])
    robust = [trace(n, right, [wrong[0], *right[1:]] if n < 2 else right, margin=2) for n in range(6)]
    distracted = [trace(n + 6, wrong, [wrong[0], (right if n < 3 else wrong)[1], right[2]]) for n in range(5)]
    found = analyse(robust + distracted, 3)
    assert [[rate.count for rate in curve] for curve in (found.recovery, found.control, found.damage)] == [
        [0, 3, 5],
        [0, 0, 0],
        [2, 0, 0],
    ]
    assert (found.auroc.value, found.commit.layer, found.distracted_commit.layer) == (1, 0, 2)
    change = changes(robust + distracted, [replace(each, lens=right) for each in robust[:2] + distracted])
    assert change.keys() == {"distracted"} and change["distracted"].difference[2].value == pytest.approx(0.9 - 0.1 / 3)

    few = analyse(robust + distracted[:1], 3)
    assert few.auroc is few.distracted_commit is None and few.commit and few.recovery[1].count == 1


def test_the_finding_gives_recovery_beside_its_control_at_the_commit_layer():
    wrong, right = logits_for([0.3, 0.3, 0.9], option=1), logits_for([0.3, 0.9, 0.9])
    robust = [trace(n, right) for n in range(10)]
    distracted = [trace(n + 10, wrong, [wrong[0], (right if n < 7 else wrong)[1], right[2]]) for n in range(10)]
    distracted[0] = replace(distracted[0], control=right)
    found = analyse(robust + distracted, 3)
    assert (found.patch.layer, found.patch.p_value) == (1, pytest.approx(2 / 2**6))
    finding = trace_finding({"vision": found})
    assert "at layer 1, puts 70.0% (7 of 10) of the distracted items right, against 10.0% (1 of 10)" in finding
    assert finding.endswith("(p = 0.031).")
    cells = dict(summary_table({"vision": found}).rows)
    assert (cells["recovery by the patch"].count, cells["recovery by its control"].count) == (7, 1)
    assert "none of the 10" in trace_finding({"vision": analyse(robust, 3)})


@pytest.mark.parametrize(("commit", "layer"), [(Commit(24, 0.8), 24), (None, 26), (Commit(29, 1), 28)])
def test_recovery_is_never_reported_at_the_last_layer(commit, layer):
    assert reported_layer(commit, 30) == layer


def test_the_grids_finding_names_the_edit_furthest_ahead_of_its_control():
    def row(edit, layer, recovered, text=9, *test):
        return Outcome(edit, layer, *(Rate.from_counts(count, 10) for count in (10, recovered, 0, 5, text)), *test)

    level = [row("no edit", None, 0), row("a", 1, 9, 9, "b", 1.0), row("b", 1, 9)]
    assert "no edit puts more" in grid_finding(level)
    finding = grid_finding([*level, row("a", 2, 7, 4, "b", 0.03), row("b", 2, 1)])
    assert '"a" at layer 2: it puts 70.0% (7 of 10) of the distracted items right, against 10.0% (1 of 10)' in finding
    assert "p = 0.03" in finding and "40.0% (4 of 10) with it and 90.0% (9 of 10) without" in finding


def cached_activations(signal):
    """Two items an image, with the same residual and the same fate, so that a leak across folds would show."""
    rng = np.random.default_rng(0)
    images = np.arange(200) // 2
    distracted = (rng.random(100) < 0.4)[images]
    residuals = rng.normal(size=(100, 150)).astype(np.float32)[images]
    residuals[:, :10] += signal * distracted[:, None]
    folds = make_folds(distracted, ~distracted, images, 5, seed=0)
    return CachedActivations(
        [], {}, {0: torch.from_numpy(residuals)}, ~distracted, distracted, ~distracted, images < 0, images, folds
    )


def test_the_gate_is_cross_fitted_by_image():
    noise, clear = cached_activations(0), cached_activations(3)
    assert sorted(np.concatenate([held for _, held in noise.folds])) == list(range(200))
    assert not any(set(noise.images[fitted]) & set(noise.images[held]) for fitted, held in noise.folds)
    assert (gate(noise, 0) == noise.distracted).mean() < 0.65 < 0.95 < (gate(clear, 0) == clear.distracted).mean()


def test_the_probe_direction_removes_a_planted_signal_and_a_random_one_does_not():
    given = cached_activations(3)

    def signal_left(intervention):
        edited = intervention.edit.function(given.vt[0], list(range(200)))[:, :10]
        return edited[given.distracted].mean() - edited[given.robust].mean()

    probe, control = map(signal_left, directions(given, 0, np.random.default_rng(0)))
    assert probe < 1.2 and control > 2.8


@pytest.mark.parametrize("images", [[0, 0, 0], [0, 0, 0, 1], [0, 1, 2, 2, 3]])
def test_a_control_is_never_the_item_itself(images):
    images = np.array(images)
    for seed in range(20):
        others = other_items(images, np.random.default_rng(seed))
        assert (others != np.arange(len(images))).all() and (not images.any() or (images[others] != images).all())

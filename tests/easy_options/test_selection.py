from collections import Counter
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

from mogr.easy_options.config import SELECTORS
from mogr.easy_options.ground_attack.balanced_selector import balance, propose
from mogr.easy_options.ground_attack.candidates import Candidates
from mogr.easy_options.ground_attack.repair import repair
from mogr.easy_options.ground_attack.selectors import best_of_each_cluster, most_image_like
from mogr.easy_options.heuristics import OptionFeatures, wrong_options

pytestmark = pytest.mark.usefixtures("no_stored_replies")


def random_features(random, count, lead=0.0):
    vectors = random.normal(size=(count, 8))
    similarity = random.normal(size=count) + lead * (np.arange(count) == 0)
    return OptionFeatures(
        similarity, random.integers(1, 6, count), vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    )


def test_ranks_average_over_every_way_to_break_a_tie():
    random = np.random.default_rng(0)
    for _ in range(30):
        features, wrong = random_features(random, 7), 1 + random.choice(6, 3, replace=False)
        shown = [0, *wrong]
        typical = [sum(features.vectors[a] @ features.vectors[b] for b in shown if b != a) for a in shown]
        for feature, ranks in zip(
            [features.image_similarity[shown], features.lengths[shown], typical],
            features.answer_ranks(wrong[None])[0],
            strict=True,
        ):
            positions = [sorted(order, key=lambda index: -feature[index]).index(0) for order in permutations(range(4))]
            np.testing.assert_allclose(ranks, np.bincount(positions, minlength=4) / 24)


def test_the_papers_selectors():
    random, similarity = np.random.default_rng(0), np.array([9, 5, 6, 1, 2, 0, 3])
    features = OptionFeatures(similarity, np.ones(7), np.eye(3)[[0, 0, 0, 1, 1, 2, 2]])
    assert list(most_image_like(features, 3, random)) == [2, 1, 6]
    assert list(best_of_each_cluster(features, 3, random)) == [2, 6, 4]
    assert list(best_of_each_cluster(features, 4, random)) == [2, 6, 4, 1]


def test_balanced_evens_out_every_rank_with_image_like_options():
    random = np.random.default_rng(0)
    cases = [(random_features(random, 40, lead=1), m) for m in (2, 3) for _ in range(120)]
    chosen = balance([propose(*case, random) for case in cases], ["a", "b"] * 120, random)
    for start in (0, 120):
        pairs = list(zip(cases, chosen, strict=True))[start : start + 120]
        ranks = np.array([features.answer_ranks(wrong[None])[0] for (features, _), wrong in pairs])
        assert abs(ranks.mean(0) - 1 / ranks.shape[-1]).max() < 0.015
        assert abs(ranks[::2].mean(0) - 1 / ranks.shape[-1]).max() < 0.03
        assert np.mean([features.image_similarity[wrong] for (features, _), wrong in pairs]) > 0.7


def test_balanced_evens_out_a_vlms_preference_only_when_it_is_given():
    random = np.random.default_rng(0)
    cases = [
        random_features(random, 10)._replace(preference=random.normal(size=10) + np.eye(10)[0] / 2) for _ in range(200)
    ]

    def wins(shown):
        chosen = balance([propose(each, 3, random, own=[1, 2, 3]) for each in shown], [""] * 200, random)
        assert all(wrong.max() > 3 for wrong in chosen), "every item gets a new option"
        return np.mean(
            [each.preference[0] > each.preference[wrong].max() for each, wrong in zip(cases, chosen, strict=True)]
        )

    assert abs(wins(cases) - 0.25) < 0.02 and wins([each._replace(preference=None) for each in cases]) > 0.35


@pytest.mark.parametrize("selector", SELECTORS)
@pytest.mark.parametrize(("m", "new"), [(2, 1), (3, 1), (5, 2)])
def test_an_item_that_needs_care_gets_as_few_new_options_as_it_can(matcher, photos, selector, m, new):
    words = [f"thing {letter}" for letter in "abcdef"]
    given = [Candidates(item, [*words, *wrong_options(item)], few_new=True) for item in photos]
    counts = {(len(set(item.options)), item.extra["new_options"]) for item in repair(given, matcher, selector, m)}
    assert {size for size, _ in counts} == {m + 1} and max(count for _, count in counts) == new
    assert selector != "balanced" or counts == {(m + 1, new)}


@pytest.mark.parametrize("selector", SELECTORS)
def test_repair_keeps_the_question_and_deals_positions_evenly(matcher, photos, selector):
    words = [f"thing {letter}" for letter in "abcdefghij"]
    items = [replace(item, extra={"source": "mine"}) for item in photos[:21]]
    candidates = [*(Candidates(item, words) for item in items[:20]), Candidates(items[20], words[:3])]
    *repaired, kept = repair(candidates, matcher, selector, 4)
    for before, after in zip(items, repaired, strict=False):
        assert (after.question, after.image, after.answer) == (before.question, before.image, before.answer)
        assert len(set(after.options) & set(words)) == after.extra["new_options"] == 4
        assert (after.extra["source"], after.extra["original_options"]) == ("mine", list(before.options))
    assert Counter(item.correct_index for item in repaired) == dict.fromkeys(range(5), 4)
    assert replace(kept, extra=items[20].extra) == items[20]
    assert (kept.extra["debiased"], kept.extra["kept_because"]) == (False, "too few candidates")
    assert repair(candidates, matcher, selector, 4)[:20] == repaired != repair(candidates, matcher, selector, 4, 1)[:20]

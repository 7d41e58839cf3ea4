"""Questions with several images, some of which may be their options."""

import numpy as np
import pytest

from mogr.easy_options.ground_attack.prompts import describe_prompt
from mogr.easy_options.ground_attack.repair import PICTURE_OPTIONS, reason_to_keep
from mogr.easy_options.heuristics import heuristic_credits
from tests.data.test_several_images import noise, question


def test_several_images_are_the_mean_of_their_own_vectors(matcher):
    item = question(images=[noise(0), noise(1), noise(2)])
    mean = matcher.media(item.images).mean(0)
    before = matcher.store.computed
    found = matcher.media([item.images[1], item.media, item.images[0]])
    np.testing.assert_allclose(found[1], mean / np.linalg.norm(mean), atol=1e-6)
    np.testing.assert_allclose(found[[2, 0]], matcher.media(item.images[:2]), atol=1e-6)
    assert matcher.store.computed == before


def test_an_option_that_is_a_picture_is_matched_as_that_picture(matcher):
    images = [noise(0), noise(1), noise(0).resize((90, 90)), noise(2).point(lambda level: level // 4)]
    options = ["<image 2>", "<image 3>", "<image 4>"]
    items = [question(str(right), images=images, options=options, correct_index=right) for right in range(3)]
    credits = heuristic_credits(items, matcher)
    assert credits["matcher"].tolist() == [0, 1, 0]
    assert credits["longest"] == pytest.approx([1 / 3] * 3)
    all_options = question(images=images[:2], options=["<image 1>", "<image 2>"])
    assert heuristic_credits([all_options], matcher)["matcher"].tolist() == [0.5]


@pytest.mark.parametrize(
    ("option", "reason"),
    [("<image 2>", PICTURE_OPTIONS), ("the second image", PICTURE_OPTIONS), ("a picture frame", None)],
)
def test_options_that_pick_an_image_are_not_replaced(option, reason):
    item = question(images=["a", "b"], options=["cat", option])
    assert reason_to_keep(item) == reason and "these 2 images" in describe_prompt(item)
    assert reason_to_keep(question(image="a", options=["cat", option])) is None

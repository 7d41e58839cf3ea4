"""Questions with several images, some of which may be their options."""

import json

import numpy as np
import pytest

import mogr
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


@pytest.mark.parametrize("command", ["audit", "debias"])
def test_the_vlms_are_asked_about_several_images_with_the_users_prompt(
    command, tiny, tiny_model, tiny_matcher, tmp_path
):
    items = [
        question("words", images=[noise(0), noise(1)]),
        question("pictures", images=[noise(0), noise(1), noise(2)], options=["<image 3>", "<image 2>"]),
    ]
    (listed := tmp_path / "candidates.jsonl").write_text('{"uid": "words", "candidates": ["<image 1>", "lamp"]}')
    given = {"data": items, "models": [str(tiny_model)], "matcher": tiny_matcher, "answer_prefix": "", "blind": True}
    given |= {"template": "numbered", "out": tmp_path / "run"}
    if command == "audit":  # It takes a model that is loaded, too.
        given |= {"models": None, "model": tiny.model, "processor": tiny.template.processor}
    if command == "debias":
        given |= {"candidates": listed, "compare": "none", "compare_m": "none", "judge": False}
    result = getattr(mogr, command)(**given, system_prompt="Be brief.")
    rows = [json.loads(line) for line in (result.out / "predictions.jsonl").read_text().splitlines()]
    assert all("Be brief." in row["prompt"] and "\n2. " in row["prompt"] for row in rows)
    shown = {(row["uid"], row["condition"] == "t", row["prompt"].count("<image>")) for row in rows}
    assert shown == {("words", False, 2), ("pictures", False, 3), ("words", True, 0), ("pictures", True, 0)}
    assert "numbered template" in (result.out / "report.html").read_text()
    with pytest.raises(mogr.MogrError, match="--overwrite"):
        getattr(mogr, command)(**given, system_prompt="Be long.")
    if command == "debias":
        assert result.kept == {PICTURE_OPTIONS: 1}
        assert [set(item.options) for item in mogr.load_items(data=result.out)] == [
            {"cat", "lamp"},
            set(items[1].options),
        ]

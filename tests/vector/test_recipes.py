import hashlib
from dataclasses import dataclass
from unittest import mock

import pytest

from mogr import MogrError
from mogr.data.drawn.pool import draw_pool
from mogr.vector.choice import budget_for
from mogr.vector.config import ChoiceSettings, TrainingSettings
from mogr.vector.recipes import RECIPES, Example, Recipe, plan_steps


@pytest.mark.parametrize(
    ("recipe", "digest"), [("consistency", "b2e587afe4f5"), ("invariance", "f49496cbe147"), ("paper", "d80baf60ec3f")]
)
def test_a_seed_plans_the_same_steps_as_ever(recipe, digest):
    steps = plan_steps(draw_pool(40), TrainingSettings(recipe=recipe, seed=3))
    planned = [
        [
            (item.uid, item.caption, item.options, shown, *map(float, [a, k, d, own]))
            for (item, shown), a, _, k, d, own, *_ in step
        ]
        for step in steps
    ]
    assert hashlib.sha256(ascii(planned).encode()).hexdigest()[:12] == digest


@mock.patch.dict(RECIPES)
def test_a_new_recipe_is_one_class(shell, written):
    with pytest.raises(MogrError, match="recipe must be one of consistency, invariance, paper, selective, not 'plain'"):
        TrainingSettings(recipe="plain")

    @dataclass(frozen=True)
    class Plain(Recipe):
        name = "plain"
        epochs: int = 1
        target_w: float = 0.5
        allows_noise: bool = False

        def example(self, item, settings, rng):
            return Example((item, "vt"))

    status, printed = shell("train-vector", "--limit", 12, "--recipe", "plain")
    assert status == 0 and "with recipe plain" in printed and "replay data" not in printed
    assert written("run.json")["settings"]["epochs"] == 1
    assert [point["w"] for point in written("results.json")["sweep"]] == [0, 0.25, 0.5]
    assert not budget_for(ChoiceSettings(), "plain").allows_noise

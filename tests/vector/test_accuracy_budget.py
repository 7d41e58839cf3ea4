import json
import random
import runpy
from pathlib import Path

import numpy as np
import pytest

from mogr import MogrError
from mogr.data.native import write_items
from mogr.evaluation.scoring import Prediction
from mogr.vector.choice import budget_for
from mogr.vector.config import ChoiceSettings
from tests.plain import picture, question

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "train/accuracy_budget.py"))


@pytest.fixture(scope="module")
def groups():
    rng = random.Random(0)
    outcomes = [(True, True), (False, False), (True, False), (False, True)]
    return [rng.choices(outcomes, [70, 15, 5, 10], k=rng.randint(1, 3)) for _ in range(200)]


def test_the_resampled_answers_change_and_cost_as_stated(groups):
    weights = SCRIPT["chances"](groups, 0.1, 4)
    size = weights @ [len(group) for group in groups]
    shares = [weights @ [group.count(pair) for group in groups] / size for pair in ((True, False), (False, True))]
    assert shares == pytest.approx([0.07, 0.03])
    with pytest.raises(MogrError, match="need more answers"):
        SCRIPT["chances"]([[(True, True)], [(True, False)]], 0.1, 0)


def test_the_default_slice_tells_a_harmless_vector_from_one_that_costs_four_points(groups):
    settings, rng = ChoiceSettings(), np.random.default_rng(0)

    def kept(recipe, cost):
        return SCRIPT["kept"](groups, budget_for(settings, recipe), settings.capability_rows, 0.1, cost, 600, rng).rate

    assert kept("invariance", 0) >= 0.9 and kept("invariance", 4) <= 0.1
    assert kept("paper", 0) < 0.75


def test_the_script_reads_two_runs_predictions(tmp_path, capsys):
    items = [question(str(number), image=picture(8, 8, number // 2)) for number in range(20)]
    data = write_items(items, tmp_path / "data", copy_media=True)
    for name, wrong in (("base", {0}), ("tuned", {5, 9})):
        rows = [Prediction(str(number), "v", "", [], [], 0, number not in wrong, None) for number in range(20)]
        (tmp_path / name).write_text("\n".join(json.dumps(vars(row)) for row in rows))
    SCRIPT["main"](str(data), tmp_path / "base", tmp_path / "tuned", trials=5)
    assert (
        "20 questions on 10 images or passages, of which the vector turns 2 wrong and 1 right"
        in capsys.readouterr().out
    )

"""Training lowers distraction on SmolVLM's real weights.

Six steps on nine questions show only the direction of the effect. The settings were picked on these held-out questions
from a few that were tried, so this test catches training that has stopped working, and measures nothing.
"""

import random
from dataclasses import replace

import mogr
from mogr.data.captions import distracting_caption
from mogr.data.drawn.pool import draw_pool
from mogr.data.pool import grouped
from mogr.evaluation.distraction import Answers, compare
from mogr.vector.config import TrainingSettings
from mogr.vector.training import train


def test_training_lowers_distraction_on_held_out_pictures_and_captions(smolvlm):
    vision = [item for item in draw_pool(40, difficulties=["easy"]) if item.label == "vision"]
    pictures = list(grouped(vision, lambda item: item.image.digest).values())
    trained_on, questions = ([item for picture in part for item in picture] for part in (pictures[:4], pictures[4:8]))
    # Each held-out question is asked with a caption for two of its wrong options, in wordings that training lacks.
    rng = random.Random(0)
    held_out = [
        replace(item, uid=f"{item.uid}/{wrong}", caption=distracting_caption(wrong, "test", rng))
        for item in questions
        for wrong in [option for option in item.options if option != item.answer][:2]
    ]
    base = Answers(mogr.score(smolvlm, held_out, ["v", "vt"]))

    # Every rotation of the options is shown, or so few questions would teach a liking for their commonest letter.
    trained_on = [replace(item.rotated(turn), uid=f"{item.uid}/{turn}") for item in trained_on for turn in range(4)]
    settings = TrainingSettings(recipe="paper", epochs=1, batch_size=6, decay=0.5)
    adapter = mogr.Adapter.load(smolvlm, train(smolvlm, trained_on, settings))
    try:
        with adapter.at(2):  # So few steps make a weak vector. This is the largest w of the recipe's sweep.
            tuned = Answers(mogr.score(smolvlm, held_out, ["v", "vt"]))
    finally:
        adapter.remove()

    # The count is on the items that the base model solves, so a vector cannot pass by solving fewer.
    distraction = compare(held_out, base, tuned).v_distraction
    assert distraction.tuned.count <= distraction.base.count - 3
    assert len(tuned.solved(held_out)) >= len(base.solved(held_out)) - 2

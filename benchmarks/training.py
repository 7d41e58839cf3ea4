"""Two epochs of the paper's recipe, beside a plain peft loop over the same steps."""

from pathlib import Path

from benchmarks.plain import best_batch_size, cold, photos, warm_backbone
from benchmarks.timing import Timing, timed
from mogr.data.drawn.pool import draw_text_items
from mogr.diagnostics.plain import PlainModel
from mogr.vector.config import TrainingSettings
from mogr.vector.recipes import plan_steps
from mogr.vector.training import train

VISION_ITEMS, TEXT_ITEMS = 17, 7


def run(shared: Path) -> list[Timing]:
    backbone, settings = warm_backbone(), TrainingSettings(recipe="paper")
    items = photos(shared, VISION_ITEMS)
    items += draw_text_items(items, TEXT_ITEMS)
    steps, plain = plan_steps(items, settings), PlainModel(backbone)
    plain.add_lora(settings)
    plain.train([steps[0][:1]], 1)
    size = best_batch_size(lambda size: plain.train(steps[:1], size))
    baseline_seconds, _ = timed(lambda: plain.train(steps, size))
    own, _ = cold(backbone, lambda: train(backbone, items, settings))
    return [Timing(f"two epochs of {len(items)} items; empty cache", own, f"peft, batch {size}", baseline_seconds)]

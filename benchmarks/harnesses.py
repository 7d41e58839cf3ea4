"""Scoring beside lmms-eval, and training beside TRL. All run in bfloat16, which lmms-eval's model class fixes."""

import json
import math
import subprocess
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import mean
from typing import Any

import torch

import mogr
from benchmarks.plain import BATCH_SIZES, cold, cold_and_warm, photos, warm_backbone
from benchmarks.timing import Timing
from mogr.data.item import LETTERS
from mogr.evaluation.scoring import predict, queries_for
from mogr.models.backbone import Backbone
from mogr.models.conditions import Query, view
from mogr.models.preprocessing import LOADERS
from mogr.vector.config import TrainingSettings
from mogr.vector.recipes import plan_steps
from mogr.vector.training import train

BASELINES_PYTHON = Path(".venv-peers/bin/python")
SCORED, TRAINED = 64, 32
CONDITIONS = ("v", "vt")


def run(shared: Path) -> list[Timing]:
    backbone = warm_backbone(dtype="bfloat16")
    return [*scoring(backbone, shared, SCORED), training(backbone, shared, TRAINED)]


def scoring(
    backbone: Backbone, shared: Path, count: int, batch_sizes: Sequence[int] = BATCH_SIZES, agreement: float = 0.9
) -> list[Timing]:
    queries = queries_for(photos(shared, count), CONDITIONS)
    render = partial(backbone.template.render, view(*queries[0]))
    opening = render().removeprefix(render(prefixed=False))
    baseline = run_baseline("lmms_eval_job", backbone, queries, batch_sizes=batch_sizes, reply_opening=opening)
    empty, full, rows = cold_and_warm(backbone, lambda: mogr.score(backbone, photos(shared, count), CONDITIONS))
    alike = mean(LETTERS[row.predicted] == letter for row, letter in zip(rows, baseline["letters"], strict=True))
    if alike < agreement:  # Near ties fall either way in bfloat16.
        raise AssertionError(f"mogr and lmms-eval give the same letter on only {alike:.0%} of the prompts")
    job, name = f"{count} items under v and vt", f"lmms-eval, batch {baseline['batch_size']}"
    return [
        Timing(f"{job}; empty cache", empty, name, baseline["seconds"]),
        Timing(f"{job}; full cache", full, name, baseline["seconds"]),
    ]


def training(backbone: Backbone, shared: Path, count: int, batch_sizes: Sequence[int] = BATCH_SIZES) -> Timing:
    """On vision items alone, recipe `paper` is plain fine-tuning on the right letter, which is what TRL does."""
    settings = TrainingSettings(recipe="paper", batch_size=min(count, 8))
    steps = [[example.query for example in step] for step in plan_steps(photos(shared, count), settings)]
    batch_sizes = [size for size in batch_sizes if size <= len(steps[0])]
    adapter = mogr.Adapter.new(backbone, rank=settings.rank, alpha=settings.alpha, dropout=settings.dropout)
    lora = {name: getattr(adapter.config, name) for name in ("r", "lora_alpha", "lora_dropout", "target_modules")}
    adapter.remove()
    optimiser = {"step_size": settings.batch_size, "learning_rate": settings.learning_rate, "lora": lora}
    optimiser["loaders"] = LOADERS if backbone.device.type == "cuda" else 0  # On a CPU they take the model's cores.
    baseline = run_baseline(
        "trl_job", backbone, [query for step in steps for query in step], batch_sizes=batch_sizes, **optimiser
    )
    own, _ = cold(backbone, lambda: train(backbone, photos(shared, count), settings))
    loss = mean(
        -math.log(row.letter_mass) - float(torch.tensor(row.logits).log_softmax(0)[item.correct_index])
        for row, (item, _) in zip(predict(backbone, steps[0]), steps[0], strict=True)
    )
    if not math.isclose(loss, baseline["first_loss"], rel_tol=0.1):
        raise AssertionError(f"the first step's loss is {loss:.3f} in mogr and {baseline['first_loss']:.3f} in TRL")
    name = f"TRL, batch {baseline['batch_size']}"
    return Timing(f"two epochs of {count} items; empty cache", own, name, baseline["seconds"])


def run_baseline(script: str, backbone: Backbone, queries: Sequence[Query], **job: Any) -> dict[str, Any]:
    """The baseline gets mogr's model, prompts and image settings, and times itself after loading and warming up."""
    template, rows = backbone.template, []
    for item, condition in queries:
        seen = view(item, condition)
        letter = template.tokenizer.decode(template.letter_ids(len(item.options))[item.correct_index])
        before, _, after = seen.text.partition("<image>")
        texts = {"before": before, "after": after, "prompt": template.render(seen)}
        rows.append(texts | {"image": item.image.name, "completion": letter, "letter": letter.strip()})
    images = json.loads(template.processor.image_processor.to_json_string())
    job |= {"model": backbone.name, "device": str(backbone.device), "image_settings": images, "rows": rows}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "job.json")).write_text(json.dumps(job))
        command = [BASELINES_PYTHON, Path(__file__).with_name("peers") / f"{script}.py", path]
        if (done := subprocess.run(command, capture_output=True, text=True)).returncode:
            raise RuntimeError(f"{script} failed:\n{done.stderr[-3000:]}")
        return json.loads(path.read_text())

"""A whole knockout sweep, beside a plain nnsight loop that runs the whole prompt for each knockout."""

from itertools import combinations
from pathlib import Path
from typing import Any

import nnsight
import torch

import mogr
from benchmarks.plain import photos, require_agreement, warm_backbone
from benchmarks.roofline import roofline
from benchmarks.timing import Cost, Timing, timed
from mogr.diagnostics.plain import PlainModel
from mogr.tracing.config import SPANS, FlowSettings
from mogr.tracing.flows import item_flow

ITEMS = 2 if torch.cuda.is_available() else 1
WINDOW = 10
PAIRS = list(combinations(SPANS, 2))
"""Each span with each later one, in the default layout."""


@torch.no_grad()
def plain_sweep(model: Any, inputs: dict[str, Any], spans: dict[str, Any], letters: list[int]) -> torch.Tensor:
    """Return logits with shape [pairs, layers, options]."""
    blocks, ids, logits = model.model.text_model.layers, inputs["input_ids"], []
    causal = torch.ones(1, 1, ids.shape[1], ids.shape[1], dtype=torch.bool, device=ids.device).tril()
    for source, target in PAIRS:
        mask = causal.clone()
        mask[..., slice(*spans[target]), slice(*spans[source])] = False
        for first in range(len(blocks)):
            with model.trace(**inputs, logits_to_keep=1, use_cache=False):
                for layer in range(first, min(first + WINDOW, len(blocks))):
                    arguments, keywords = blocks[layer].self_attn.inputs
                    blocks[layer].self_attn.inputs = arguments, keywords | {"attention_mask": mask}
                logits.append(model.output.logits[0, -1, letters])
    return torch.stack(logits).view(len(PAIRS), len(blocks), -1).float().cpu()


@torch.no_grad()
def with_features(plain: PlainModel, item: mogr.Item) -> dict[str, Any]:
    given = dict(plain.inputs([(item, "vt")]))
    pixels = given.pop("pixel_values"), given.pop("pixel_attention_mask")
    return given | {"mm_encoder_outputs": {"image": plain.model.get_image_features(*pixels, return_dict=True)}}


def run(shared: Path, **settings: Any) -> list[Timing]:
    backbone = warm_backbone(**settings)
    items, tracer, plain = photos(shared, ITEMS), mogr.Tracer(backbone), PlainModel(backbone)
    prompts, inputs = [tracer.prompt(item) for item in items], [with_features(plain, item) for item in items]
    wrapped, knockouts = nnsight.NNsight(plain.model), FlowSettings(window=WINDOW, techniques=["knockout"])

    def loop() -> torch.Tensor:
        pairs = zip(inputs, prompts, strict=True)
        return torch.stack([plain_sweep(wrapped, given, prompt.spans, prompt.letter_ids) for given, prompt in pairs])

    def sweep() -> torch.Tensor:
        return torch.stack([tracer.knockout(items, *pair, WINDOW) for pair in PAIRS], dim=1)

    def as_the_command_does() -> torch.Tensor:
        rows = [item_flow(tracer.stream, knockouts, item, tracer.prompt(item)) for item in items]
        return torch.tensor([[row.knockout[f"{source}->{target}"] for source, target in PAIRS] for row in rows])

    tracer.knockout(items[:1], "caption", "last", WINDOW)  # The first trace of either side is not timed.
    wrapped.trace(**inputs[0], logits_to_keep=1, use_cache=False, trace=False)
    baseline, expected = timed(loop)
    job, timings = f"{len(PAIRS) * tracer.depth * ITEMS} knockouts", []
    # The command makes a control for each knockout too, so the loop would have twice as much to do.
    for name, work, loops in ((job, sweep, 1), (f"{job} and their controls", as_the_command_does, 2)):
        seconds, logits = timed(work)
        require_agreement(logits, expected)
        against = "nnsight given features" + (", timed once and doubled" if loops > 1 else "")
        timings.append(Timing(name, Cost(seconds, roofline(work)), against, loops * baseline))
    return timings

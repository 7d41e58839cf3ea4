"""The patch at every layer, beside plain nnsight loops that run the whole prompt for each layer."""

from pathlib import Path
from typing import Any

import nnsight
import torch

import mogr
from benchmarks.plain import cold_and_warm, photos, require_agreement, warm_backbone
from benchmarks.timing import Timing, timed
from mogr.diagnostics.plain import PlainModel

ITEMS = 2


@torch.no_grad()
def plain_sweep(model: Any, alone: dict[str, Any], both: dict[str, Any], letters: list[int]) -> torch.Tensor:
    blocks, source_activations, logits = model.model.text_model.layers, [], []
    with model.trace(**alone, logits_to_keep=1, use_cache=False):
        for block in blocks:
            source_activations.append(block.output[:, -1])
    for block, source in zip(blocks, source_activations, strict=True):
        with model.trace(**both, logits_to_keep=1, use_cache=False):
            block.output[:, -1] = source
            logits.append(model.output.logits[:, -1, letters])
    return torch.stack(logits, dim=1).float().cpu()


def run(shared: Path) -> list[Timing]:
    backbone = warm_backbone()
    items = list({item.image: item for item in photos(shared, 16)}.values())[:ITEMS]  # No photo is asked about twice.
    tracer, plain, letters = mogr.Tracer(backbone), PlainModel(backbone), backbone.template.letter_ids(4)
    plain.score(items[:1], ["v"], 1)
    wrapped = nnsight.NNsight(plain.model)

    def inputs(condition: str) -> dict[str, Any]:
        return dict(plain.inputs([(item, condition) for item in items]))

    @torch.no_grad()
    def with_features(given: dict[str, Any]) -> dict[str, Any]:
        pixels = given.pop("pixel_values"), given.pop("pixel_attention_mask")
        return given | {"mm_encoder_outputs": {"image": plain.model.get_image_features(*pixels, return_dict=True)}}

    def sweep() -> torch.Tensor:
        return tracer.patch(items, "vt", tracer.residuals(items, "v"))

    from_pixels, expected = timed(lambda: plain_sweep(wrapped, inputs("v"), inputs("vt"), letters))
    prepared = with_features(inputs("v")), with_features(inputs("vt"))
    from_features, _ = timed(lambda: plain_sweep(wrapped, *prepared, letters))
    cold, warm, logits = cold_and_warm(backbone, sweep)
    require_agreement(logits, expected)
    job = f"{ITEMS} items patched at {tracer.depth} layers"
    return [
        Timing(f"{job}; empty cache", cold, "nnsight from pixels", from_pixels),
        Timing(f"{job}; full cache", warm, "nnsight given features", from_features),
    ]

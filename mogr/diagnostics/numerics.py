"""Holds a small model's logits and gradients on the device to the same model's in float32 on the CPU."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mogr.data.drawn.pool import draw_pool
from mogr.data.item import Item
from mogr.diagnostics.random_models import random_adapter
from mogr.errors import MogrError
from mogr.evaluation.scoring import queries_for
from mogr.models.adapter import Adapter, StoredAdapter
from mogr.models.backbone import Backbone
from mogr.models.devices import pick_dtype
from mogr.models.load import load_backbone

TOLERANCES = {"float32": (5e-3, 2e-2), "bfloat16": (0.1, 0.25), "8bit": (0.15, 0.3), "4bit": (0.1, 0.25)}
"""The largest relative errors of logits and of gradients. CUDA computes float32 convolutions with 10-bit mantissas."""
SWEPT_LENGTHS = range(56, 330)
"""They pass the multiples of 64, near which attention kernels change their tiling."""


def compare_with_cpu(folder: Path, device: torch.device, quantize: str | None = None) -> dict[str, Any]:
    """Return the relative errors of the model in `folder`, by precision. One past its tolerance is an error.

    With `quantize`, both sides are quantized from one dtype, so that only the card's kernels are judged.
    """
    usual = str(pick_dtype(None, device)).removeprefix("torch.")
    reference = _load(folder, "cpu", usual if quantize else "float32", quantize)
    adapter = random_adapter(reference)
    expected = _logits_and_gradients(reference, adapter)
    errors = {}
    for dtype in [usual] if quantize else dict.fromkeys(["float32", usual]):
        backbone = _load(folder, str(device), dtype, quantize)
        if backbone.encoder.description != reference.encoder.description:
            raise MogrError(f"in {backbone.precision} the model runs through {backbone.encoder.description}")
        found = _logits_and_gradients(backbone, adapter)
        logits, gradients = (float((ours - own).norm() / own.norm()) for ours, own in zip(found, expected, strict=True))
        errors[quantize or dtype] = {"logits": logits, "gradients": gradients}
        most = TOLERANCES[quantize or dtype]
        if not (logits <= most[0] and gradients <= most[1]):
            raise MogrError(
                f"in {backbone.precision} the logits are off by {logits:.2g} and the gradients by {gradients:.2g} of "
                f"their size, where {most[0]:g} and {most[1]:g} are allowed"
            )
    return errors


def sweep_lengths(folder: Path, device: torch.device, lengths: Sequence[int] = SWEPT_LENGTHS) -> dict[str, Any]:
    """Run a backward pass with an attention mask at each length. Gradients that are not finite are an error."""
    backbone = _load(folder, str(device), None)
    weights = Adapter.load(backbone, random_adapter(backbone)).parameters()
    for weight in weights:
        weight.requires_grad_()
    broken = []
    for length in lengths:
        embeddings = torch.randn(2, length, backbone.width).to(device, backbone.model.dtype)
        mask = embeddings.new_full((2, 1, length, length), torch.finfo(embeddings.dtype).min).triu(1)
        states = backbone.decoder(inputs_embeds=embeddings, attention_mask=mask, use_cache=False).last_hidden_state
        gradients = torch.autograd.grad(states[:, -1].float().sum(), weights)
        if not torch.cat([gradient.flatten() for gradient in gradients]).isfinite().all():
            broken.append(length)
    if broken:
        raise MogrError(f"the gradients are not finite at the lengths {broken}")
    return {"lengths": len(lengths)}


def _load(folder: Path, device: str, dtype: Any, quantize: Any = None) -> Backbone:
    return load_backbone(model=str(folder), answer_prefix="", device=device, dtype=dtype, quantize=quantize)


def _items() -> list[Item]:
    """Of unequal lengths, on two pictures, and with common beginnings, so that batches have padding and masks."""
    first, *_, last = draw_pool(4)
    return [first, first.rotated(1), replace(last, caption=f"{last.caption} " * 3)]


def _logits_and_gradients(backbone: Backbone, stored: StoredAdapter) -> tuple[Tensor, Tensor]:
    adapter = Adapter.load(backbone, stored)
    weights = [weight.requires_grad_() for weight in adapter.parameters()]
    prompts = backbone.prompts(queries_for(_items(), ["v", "t", "vt"]))
    logits = torch.empty(len(prompts), 4)
    for batch in backbone.batches(prompts, max_tokens=8192):
        states = backbone.forward(batch)
        logits[batch.indices] = backbone.letter_logits(states, 4).detach().cpu()
        (-backbone.log_probabilities(states)[:, prompts[0].letter_ids[0]].sum()).backward()
    gradients = torch.cat([weight.grad.flatten() for weight in weights if weight.grad is not None]).cpu()
    adapter.remove()
    return logits, gradients

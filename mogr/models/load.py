"""From settings to a backbone that is known to give right answers."""

from pathlib import Path
from typing import Any, TypeVar

import torch

from mogr.config import takes
from mogr.errors import MogrError
from mogr.models import onednn
from mogr.models.backbone import Backbone
from mogr.models.checks import MIN_LETTER_MASS, adopt_answer_prefix, choose_encoder, letter_mass
from mogr.models.config import ModelSettings
from mogr.models.devices import avoid_cudnn_attention, describe_device, pick_device, pick_dtype
from mogr.models.features import FeatureCache
from mogr.models.following import FollowingBackbone
from mogr.models.fsdp import ShardedBackbone
from mogr.models.gpu_kernels import use_fewer_kernels
from mogr.models.layouts import Layout
from mogr.models.memory import LESS_MEMORY
from mogr.models.source import InMemorySource, ModelSource, find_source
from mogr.models.template import Template
from mogr.paths import cache_folder
from mogr.progress import console
from mogr.runs.processes import process_group

Given = TypeVar("Given", bound=ModelSettings)


@takes(ModelSettings)
def load_backbone(settings: ModelSettings) -> Backbone:
    """Load a model, hold it to its own forward, find where its letter is read, and say how it will run.

    A model that you have loaded yourself is left as it is, and the backbone follows later changes to its weights.
    """
    return open_backbone(settings, follow=True)


def open_backbone(settings: ModelSettings, *, follow: bool = False) -> Backbone:
    """Return the checked backbone that the settings name.

    Args:
        settings: The model, and how to run it.
        follow: Whether to look for changes to a user's loaded model at every call. During a command there are none.
    """
    device = pick_device(settings.device)
    source = find_source(settings.model, settings.revision)
    settings = with_trained_layout(settings, source)
    backbone = _unchecked_backbone(source, device, settings, follow=follow)
    try:
        choose_encoder(backbone)
        console.print(
            f"{Path(source.name).name} runs on {describe_device(device)} in {backbone.precision}, through "
            f"{backbone.encoder.description}. Images: {backbone.image_setting}."
        )
        _check_letters(backbone, settings)
    except torch.OutOfMemoryError:
        raise MogrError(f"the device has too little memory to run {source.name} on one image: {LESS_MEMORY}") from None
    return backbone


def with_trained_layout(settings: Given, source: ModelSource) -> Given:
    """Return the settings with the layout that a merged model's vector was trained on, where they give none."""
    return settings.with_layout(Layout(**source.metadata["layout"])) if "layout" in source.metadata else settings


def _unchecked_backbone(
    source: ModelSource, device: torch.device, settings: ModelSettings, *, follow: bool
) -> Backbone:
    if source.config().is_encoder_decoder:
        raise MogrError(f"{source.name} is an encoder-decoder model, and mogr runs decoder-only ones")
    sharded = process_group().shard_weights
    if sharded and settings.quantize:
        raise MogrError("a quantized model cannot be split over devices: use --quantize or --fsdp, not both")
    processor = source.processor(settings.image_settings, settings.frames)
    template = Template(processor, _known_prefix(source, settings) or "", settings.frames)
    options: dict[str, Any] = {
        "cache": FeatureCache(cache_folder() / "features", int(settings.cache_gb * 2**30)),
        "batch_tokens": settings.batch_tokens or (8192 if device.type == "cuda" else 1024),
        "image_settings": settings.image_settings,
        "layout": settings.layout,
    }
    backbone: Backbone
    if isinstance(source, InMemorySource):
        shared, options["quantize"] = source.shared_copy(), source.quantization
        if follow:
            backbone = FollowingBackbone(shared, template, source, **options)
        else:
            backbone = Backbone(shared.model, template, source, **options)
        backbone.encoder.revision = shared.features_digest()
    else:
        # Rounding a merged model to bfloat16 would lose much of its vector.
        dtype = pick_dtype(settings.dtype or ("float32" if source.metadata else None), device)
        model = source.model(dtype, torch.device("cpu") if sharded else device, quantize=settings.quantize)
        kind = ShardedBackbone if sharded else Backbone
        backbone = kind(model, template, source, quantize=settings.quantize, **options)
    if isinstance(backbone, ShardedBackbone):
        backbone.shard(device)
        avoid_cudnn_attention(backbone.model)
    onednn.speed_up(backbone.model)
    use_fewer_kernels(backbone.model)
    return backbone


def _known_prefix(source: ModelSource, settings: ModelSettings) -> str | None:
    if settings.answer_prefix is not None:
        return settings.answer_prefix
    if "answer_prefix" in source.metadata:
        return source.metadata["answer_prefix"]
    return source.preset.answer_prefix if source.preset else None


def _check_letters(backbone: Backbone, settings: ModelSettings) -> None:
    """A prefix that was asked for, or trained with, is kept. Any other must earn its place."""
    if _known_prefix(backbone.source, settings) is None:
        adopt_answer_prefix(backbone)
    elif (mass := letter_mass(backbone)) < MIN_LETTER_MASS:
        if settings.answer_prefix is None and not backbone.source.metadata:
            adopt_answer_prefix(backbone)
        else:
            console.print(
                f"After the answer prefix {backbone.template.answer_prefix!r}, only {mass:.1%} of the model's "
                "probability is on the options' letters. Without --answer-prefix, mogr looks for a better one."
            )

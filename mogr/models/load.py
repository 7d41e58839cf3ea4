"""From settings to a backbone that is known to give right answers."""

from statistics import mean
from typing import Any

import torch

from mogr.data.drawn.pool import draw_pool
from mogr.errors import MogrError
from mogr.models import onednn
from mogr.models.backbone import TESTED_ARCHITECTURES, Backbone
from mogr.models.features import FeatureCache
from mogr.models.fsdp import ShardedBackbone
from mogr.models.presets import find_preset
from mogr.models.settings import ModelSettings
from mogr.models.source import find_source
from mogr.models.template import Template
from mogr.paths import cache_folder
from mogr.ranks import ranks
from mogr.settings import takes

ANSWER_PREFIXES = ("", "Answer:", "The answer is", "The correct answer is", "Option", "(", "**")
MIN_LETTER_MASS = 0.5


def open_backbone(settings: ModelSettings) -> Backbone:
    source = find_source(settings.model, settings.revision)
    device = pick_device(settings.device)
    # Rounding a merged model to bfloat16 would lose much of its vector.
    half = device.type == "cuda" and torch.cuda.is_bf16_supported() and not source.facts
    dtype = getattr(torch, settings.dtype or ("bfloat16" if half else "float32"))
    processor = source.processor(settings.image_settings)
    sharded = ranks().shard_weights
    model = source.model(dtype, torch.device("cpu") if sharded else device)

    prefix = settings.answer_prefix
    if prefix is None:
        preset = find_preset(settings.model)
        prefix = preset.answer_prefix if preset else source.facts.get("answer_prefix")
    backbone = (ShardedBackbone if sharded else Backbone)(
        model,
        Template(processor, prefix or "", settings.frames),
        name=source.name,
        revision=source.revision,
        cache=FeatureCache(cache_folder() / "features", int(settings.cache_gb * 2**30)),
        batch_tokens=settings.batch_tokens or (8192 if device.type == "cuda" else 1024),
    )
    if isinstance(backbone, ShardedBackbone):
        backbone.shard(device)
    onednn.speed_up(model)
    if model.config.model_type not in TESTED_ARCHITECTURES:
        require_exact_path(backbone)
    if prefix is None:
        adopt_answer_prefix(backbone)
    return backbone


load_backbone = takes(ModelSettings)(open_backbone)


def pick_device(name: str | None = None) -> torch.device:
    best = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name or best).device
    except (RuntimeError, AssertionError) as error:
        raise MogrError(f"cannot use the device {name}: {str(error).splitlines()[0]}") from error


@torch.no_grad()
def require_exact_path(backbone: Backbone) -> None:
    """Refuse an architecture on which cached features do not give the model's own logits."""
    item = draw_pool(1)[0]
    try:
        (prompt,) = backbone.prompts([(item, "vt")])
        fast = backbone.head(backbone.last_states([prompt]))[0].float()
        inputs: Any = backbone.encoder.process(prompt.text, item.media).to(backbone.device)
        del inputs["text_replacement_offsets"]
        plain = backbone.model(**inputs).logits[0, -1].float()
        if not (fast - plain).norm() <= (1e-4 if backbone.model.dtype == torch.float32 else 1e-2) * plain.norm():
            raise MogrError("its decoder and output head alone do not give its logits")
    except (ValueError, LookupError, AttributeError, TypeError) as error:
        raise MogrError(f"mogr cannot run {backbone.name} ({backbone.model.config.model_type}): {error}") from error


def adopt_answer_prefix(backbone: Backbone) -> None:
    """Try prefixes on a few drawn items, and keep the one under which the model is surest to write a letter."""
    queries = [(item, condition) for item in draw_pool(3) for condition in ("t", "vt")]
    masses: dict[Template, float] = {}
    for prefix in ANSWER_PREFIXES:
        template = backbone.template = Template(backbone.template.processor, prefix, backbone.template.frames)
        try:
            template.letter_ids(4)
        except MogrError:  # This tokenizer fuses the prefix with the letter.
            continue
        prompts = backbone.prompts(queries)
        masses[template] = mean(backbone.letter_mass(backbone.last_states(prompts), prompts))
        if masses[template] > 0.9:
            break
    if (best := max(masses.values(), default=0)) < MIN_LETTER_MASS:
        raise MogrError(
            f"{backbone.name} does not answer with a letter: at best {best:.1%} of its probability is on the options' "
            "letters. Give the words that come before its letter with --answer-prefix ('' for none)"
        )
    backbone.template = max(masses, key=masses.__getitem__)

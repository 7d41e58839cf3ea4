"""What every model goes through at load, before any long work: exactness, and its probability on letters."""

import io
from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import mean

import torch
from torch import Tensor

from mogr.data.drawn.pool import draw_pool
from mogr.data.image import Image
from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.models.batching import collate, shared_rows
from mogr.models.conditions import Query, grounded_condition, view
from mogr.models.encoder import UNSUITED
from mogr.models.fast_path import EmbeddingEncoder
from mogr.models.features import FeatureCache
from mogr.models.general_path import PixelEncoder, VisionOutputEncoder
from mogr.models.layouts import DEFAULT_LAYOUT
from mogr.models.preprocessing import ShownMedia
from mogr.models.prompt import Prompt
from mogr.models.template import Template

ENCODERS = (EmbeddingEncoder, VisionOutputEncoder, PixelEncoder)
"""From the fastest to the most general."""
ANSWER_PREFIXES = ("", "Answer:", "The answer is", "The correct answer is", "Option", "(", "**")
MIN_LETTER_MASS = 0.5
TOWER_TOKENS = 4096
"""The most tokens of images in one pass of the vision tower on a GPU. That is about ten photos for Qwen."""


@torch.no_grad()
def choose_encoder(backbone: Backbone) -> None:
    """Give the backbone the fastest encoder that yields the model's own logits, alone and in batches."""
    cache = backbone.encoder.cache
    # A cached image may have been encoded in a batch, and so be rounded differently from the model's own pass.
    trial_cache = cache if backbone.device.type == "cpu" else FeatureCache(cache.folder, 0)
    item = draw_pool(1)[0]
    queries = [(item, "vt"), (item, "t")]
    expected = [_own_logits(backbone, query) for query in queries]
    reason = "its decoder and output head do not give its logits"
    for kind in ENCODERS:
        backbone.encoder = kind(backbone.model, backbone.template, backbone.encoder.revision, trial_cache)
        try:
            prompts = _prompts(backbone, queries)
            found = [backbone.head(_states(backbone, [prompt]))[0] for prompt in prompts]
        except torch.OutOfMemoryError:
            raise
        except UNSUITED as error:
            reason = str(error)
            continue
        if all(_close(backbone, ours, own, 1e-2) for ours, own in zip(found, expected, strict=True)):
            backbone.image_tokens = int(prompts[0].is_media.sum())
            _check_batching(backbone, item)
            _check_tower_batching(backbone, item)
            backbone.encoder.cache = cache
            return
    raise MogrError(f"mogr cannot run {backbone.name} ({backbone.model.config.model_type}): {reason}")


def letter_mass(backbone: Backbone) -> float:
    """Return the model's mean probability on the options' letters, over a few drawn questions on one picture."""
    items = draw_pool(2)
    queries = [(item, condition) for item in items for condition in (grounded_condition(item), "vt")]
    prompts = backbone.prompts(queries, layouts=[DEFAULT_LAYOUT] * len(queries))
    return mean(backbone.letter_mass(backbone.last_states(prompts), prompts))


def adopt_answer_prefix(backbone: Backbone) -> None:
    """Try the usual prefixes, and keep the one under which the model is surest to write a letter."""
    masses: dict[Template, float] = {}
    for prefix in ANSWER_PREFIXES:
        template = backbone.template = Template(backbone.template.processor, prefix, backbone.template.frames)
        try:
            template.letter_ids(4)
        except MogrError:  # This tokenizer fuses the prefix with the letter.
            continue
        masses[template] = letter_mass(backbone)
        if masses[template] > 0.9:
            break
    if (best := max(masses.values(), default=0)) < MIN_LETTER_MASS:
        raise MogrError(
            f"{backbone.name} does not answer with a letter: at best {best:.1%} of its probability is on the options' "
            "letters. Give the words that come before its letter with --answer-prefix ('' for none)"
        )
    backbone.template = max(masses, key=masses.__getitem__)


def _own_logits(backbone: Backbone, query: Query) -> Tensor:
    seen = view(*query)
    try:
        inputs = backbone.encoder.preprocessor.process(backbone.template.render(seen), seen.media).to(backbone.device)
        # All positions, since with `logits_to_keep` Gemma 4 takes other kernels, which round differently.
        logits = backbone.model(**inputs, use_cache=False).logits[0, -1]
    except torch.OutOfMemoryError:
        raise
    except UNSUITED as error:
        raise MogrError(f"{backbone.name} fails on its own processor's output: {error}") from error
    if logits.isnan().any():
        advice = "--quantize 4bit" if backbone.quantize == "8bit" else "--dtype float32"  # 8 bits go through float16.
        raise MogrError(f"the logits of {backbone.name} are not numbers in {backbone.precision}: try {advice}")
    return logits


def _check_batching(backbone: Backbone, item: Item) -> None:
    """Turn off the sharing of rows, or batching, where it would change a result."""
    encoder = backbone.encoder
    if backbone.quantize == "8bit":  # Its outliers are found over a whole pass, so prompts would affect each other.
        encoder.can_batch = encoder.can_share = False
    elif not isinstance(encoder, EmbeddingEncoder):
        other = replace(item.rotated(1), image=_cropped(item), caption="Another.")
        prompts = _prompts(backbone, [(item, "vt"), (other, "vt")])
        encoder.can_batch = _same_as_alone(backbone, prompts, lambda: _states(backbone, prompts))
    elif encoder.can_share:  # A causal decoder cannot see the padding on its right, so only a shared row needs a check.
        prompts = _prompts(backbone, [(item, "t"), (replace(item, question="Which?"), "t")])
        batch = collate(shared_rows(prompts, 10**6, 10**6), backbone.model.get_input_embeddings())
        in_order = [prompts[at] for at in batch.indices]
        encoder.can_share = _same_as_alone(backbone, in_order, lambda: backbone.forward(batch))


def _check_tower_batching(backbone: Backbone, item: Item) -> None:
    """Let images go through the vision tower together on a GPU, if each then gets the features that it gets alone."""
    encoder = backbone.encoder
    if backbone.device.type == "cpu" or backbone.quantize == "8bit" or isinstance(encoder, PixelEncoder):
        return
    items = [item, replace(item, image=_cropped(item))]
    alone = encoder.features(items)
    encoder.tower_tokens = TOWER_TOKENS
    together = encoder.features(items)
    # CUDA's float32 convolutions have 10-bit mantissas, and a deep tower magnifies 16-bit rounding.
    tolerance = 1e-2 if backbone.model.dtype == torch.float32 else 0.25
    for media, features in alone.items():
        for name, own in features.tensors.items():
            ours, allowed = together[media].tensors[name], tolerance if own.is_floating_point() else 0
            if ours.shape != own.shape or not (ours.float() - own.float()).norm() <= allowed * own.float().norm():
                encoder.tower_tokens = 0


def _same_as_alone(backbone: Backbone, prompts: Sequence[Prompt], together: Callable[[], Tensor]) -> bool:
    try:
        states = together()
    except torch.OutOfMemoryError:
        raise
    except UNSUITED:
        return False
    alone = (_states(backbone, [prompt])[0] for prompt in prompts)
    return all(_close(backbone, ours, own, 5e-2) for ours, own in zip(states, alone, strict=True))


def _prompts(backbone: Backbone, queries: Sequence[Query]) -> list[Prompt]:
    """Without letters, which wait for the answer prefix."""
    views = [view(*query) for query in queries]
    shown = [ShownMedia(item, seen.media) for (item, _), seen in zip(queries, views, strict=True)]
    return backbone.encoder.prompts(list(map(backbone.template.render, views)), shown)


def _states(backbone: Backbone, prompts: Sequence[Prompt]) -> Tensor:
    states: dict[int, Tensor] = {}
    for batch in backbone.batches(prompts, max_tokens=10**6, share=False):
        states.update(zip(batch.indices, backbone.forward(batch), strict=True))
    return torch.stack([states[at] for at in range(len(prompts))])


def _close(backbone: Backbone, ours: Tensor, own: Tensor, low_precision_tolerance: float) -> bool:
    exact = backbone.model.dtype == torch.float32 and not backbone.quantize
    usable = own.abs() < 1e4  # Some models rule tokens out by a huge negative logit.
    ours, own = ours.float().where(usable, 0), own.float().where(usable, 0)
    return bool((ours - own).norm() <= (1e-4 if exact else low_precision_tolerance) * own.norm())


def _cropped(item: Item) -> Image:
    """Another picture, which takes nearly as many tokens, so that the two share a batch."""
    assert item.image
    content = io.BytesIO()
    item.image.load().rotate(90).crop((0, 0, 480, 512)).save(content, "PNG")
    return Image("cropped", content.getvalue)

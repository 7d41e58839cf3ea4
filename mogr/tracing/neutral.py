"""Makes the prompt that patches come from. It has the same tokens, but for those of the modality that may distract."""

from collections.abc import Collection
from dataclasses import replace
from itertools import cycle, islice

import PIL.Image
import torch
from torch import Tensor

from mogr.data.image import Image
from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.models.prompt import Prompt
from mogr.models.residuals import ResidualStream
from mogr.tracing.recording import RecordedPass

DISTRACTOR = {"vision": "caption", "text": "image"}
"""For each label, the span of the modality that does not answer the question, and so may distract."""
GREY = (128, 128, 128)


def has_neutral_prompt(item: Item) -> bool:
    """Return whether `neutral_prompt` can be made for the item. It cannot for a text item with a video."""
    return item.label == "vision" or not item.video


def neutral_prompt(backbone: Backbone, item: Item, prompt: Prompt, caption: str) -> Prompt:
    """Return a vision item's `vt` prompt with a neutral caption, or a text item's with grey pictures.

    Args:
        backbone: The model.
        item: The question.
        prompt: Its prompt under `vt`. The result has as many tokens, and its spans are in the same places.
        caption: The neutral caption, which is repeated or cut to the length of the item's own.
    """
    if not has_neutral_prompt(item):
        raise item.error("patching a text item needs a neutral picture, and this item has a video")
    if item.label == "text":
        pictures = [Image.from_pil(PIL.Image.new("RGB", image.load().size, GREY), "grey") for image in item.images]
        return backbone.prompts([(replace(item, images=tuple(pictures)), "vt")])[0]
    if not caption.strip():
        raise MogrError("neutral_caption must have some words")
    tokenizer, places, ids = backbone.template.tokenizer, prompt.span_indices["caption"], prompt.ids.clone()
    first, last = (tokenizer.decode(ids[place]) for place in places[[0, -1]])
    if len(places) > 1 and not any(map(str.isalnum, last)):
        places = places[:-1]  # The closing punctuation stays, since its token may hold the line break too.
    opening, again = (
        tokenizer.encode(space + caption.strip(), add_special_tokens=False, split_special_tokens=True)
        for space in (" " if first.startswith(" ") else "", " ")
    )
    ids[places] = torch.tensor([*opening, *islice(cycle(again), len(places))][: len(places)])
    return with_token_ids(prompt, ids)


def neutral_pass(
    stream: ResidualStream, item: Item, prompt: Prompt, caption: str, components: Collection[str]
) -> RecordedPass:
    """Run the `neutral_prompt` of an item, and keep the activations of these components."""
    return RecordedPass(stream, neutral_prompt(stream.backbone, item, prompt, caption), components)


def with_token_ids(prompt: Prompt, ids: Tensor) -> Prompt:
    """Return the prompt with other text tokens, of which there are as many. Its `text` stays that of the original."""
    given = {"input_ids": ids[None]} if prompt.inputs else {}
    return replace(prompt, ids=ids, inputs=prompt.inputs | given)

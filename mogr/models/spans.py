"""Finds which of a prompt's tokens are its caption, its images, its question and its options."""

from collections import defaultdict
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from mogr.errors import MogrError
from mogr.models.conditions import View
from mogr.models.encoder import Encoder
from mogr.models.marks import EDGE_MARK, IMAGE_SPANS, OPTION_SPANS, edges, marked_ranges
from mogr.models.prompt import Prompt
from mogr.models.template import expanded


def find_spans(encoder: Encoder, prompt: Prompt, view: View, render: Callable[[View], str]) -> dict[str, Tensor]:
    """Return the places of each span's tokens, in the order in which the spans begin.

    The prompt is written once more with marks at the edges of its spans, and the marks are followed through the chat
    template and the processor. A token belongs to a span if it holds any of the span's characters.

    Args:
        encoder: The encoder that tokenized the prompt.
        prompt: The prompt, without any reply.
        view: Its user turn.
        render: What turned that view into the prompt's text.
    """
    text = _with_marked_media(encoder, prompt, view, render(view.with_spans() if view.with_spans else view))
    special = encoder.template.needs_special_tokens(prompt.text)
    tokens = encoder.template.tokenizer(
        EDGE_MARK.sub("", text), add_special_tokens=special, return_offsets_mapping=True, verbose=False
    )
    if tokens["input_ids"] != prompt.ids.tolist() or "offset_mapping" not in tokens:
        raise MogrError("mogr cannot find this prompt's spans, since it cannot trace the model's tokens to the text")
    starts, ends = torch.tensor(tokens["offset_mapping"]).T

    def within(start: int, end: int) -> Tensor:
        return (starts < end) & (ends > start)

    ranges = marked_ranges(text)
    masks: dict[str, Tensor] = defaultdict(lambda: torch.zeros(len(prompt), dtype=torch.bool))
    in_media = torch.zeros(len(prompt), dtype=torch.bool)
    for name, start, end in ranges:
        mask = within(start, end)
        if name in IMAGE_SPANS:
            in_media |= mask
            if len(places := (mask & prompt.is_media).nonzero()):  # The tokens that announce an image are not of it.
                mask[: places[0]] = mask[places[-1] + 1 :] = False
            masks["image"] |= mask
        elif name in OPTION_SPANS:
            masks["options"] |= mask
        masks[name] |= mask
    texts = [each for each in ranges if each[0] not in IMAGE_SPANS]
    for (first, _, end), (second, start, _) in pairwise(texts):
        if first in OPTION_SPANS and second in OPTION_SPANS[OPTION_SPANS.index(first) :]:
            masks["options"] |= within(end, start) & ~in_media  # What separates two options belongs to the list.
    found = {name: mask.nonzero()[:, 0] for name, mask in masks.items() if mask.any()}
    return dict(sorted(found.items(), key=lambda entry: int(entry[1][0])))


def _with_marked_media(encoder: Encoder, prompt: Prompt, view: View, text: str) -> str:
    """Expand each media placeholder as the processor does, between the marks of its image's span."""
    slots = zip(view.image_numbers, map(encoder.template.slots, view.media), strict=True)
    spans = [edges(IMAGE_SPANS[number - 1]) for number, own in slots for _ in own]
    # A model that reads an image by cross-attention leaves its placeholder as it is.
    placeholder = str(getattr(encoder.template.processor, "image_token", ""))
    expansions = encoder.expansions(prompt, view.media) or [(placeholder, placeholder)] * len(spans)
    pairs = zip(expansions, spans, strict=True)
    return expanded(text, [(slot, opening + expansion + closing) for (slot, expansion), (opening, closing) in pairs])

"""Greedy writing, from the same prompts and cached features that are scored."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache

from mogr.models.backbone import Backbone
from mogr.models.batching import Batch
from mogr.models.general_path import VisionOutputEncoder
from mogr.models.prompt import Prompt
from mogr.models.reasoning import decode_reply


class Continuation(NamedTuple):
    """What a model wrote, and whether it was stopped before it had finished."""

    text: str
    cut_off: bool


@torch.no_grad()
def generate(backbone: Backbone, prompts: Sequence[Prompt], max_tokens: int) -> list[Continuation]:
    """Return what the model writes after each prompt, greedily and for at most `max_tokens` tokens."""
    end_tokens = backbone.template.end_tokens(backbone.model.generation_config)

    def write(batch: Batch) -> Iterator[Continuation]:
        own = [prompts[index] for index in batch.indices]
        room = max(1, min(max_tokens, backbone.context_length - max(map(len, own))))
        if isinstance(backbone.encoder, VisionOutputEncoder):
            inputs = backbone.encoder.model_inputs(own, pad_left=True)
            greedy = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "cache_implementation": "dynamic"}
            ending = {"max_new_tokens": room, "eos_token_id": end_tokens, "pad_token_id": end_tokens[0]}
            with backbone.announcing_passes():
                rows = backbone.model.generate(**inputs, **greedy, **ending)[:, max(map(len, own)) :]
        else:
            with backbone.announcing_passes():
                rows = _decode(backbone, batch, room, torch.tensor(end_tokens, device=backbone.device))
        for prompt, row in zip(own, rows.tolist(), strict=True):
            end = next((at for at, token in enumerate(row) if token in end_tokens), None)
            yield Continuation(decode_reply(backbone.template.tokenizer, row[:end], prompt.text), end is None)

    return backbone.map_batches(write, prompts, share=False)


def _decode(backbone: Backbone, batch: Batch, max_tokens: int, ends: Tensor) -> Tensor:
    """[rows, tokens], until every row has ended."""
    # The padding moves to the left, since a recurrent layer or a sliding window would count it after a prompt.
    rows, columns = batch.last
    length = batch.inputs["inputs_embeds"].shape[1]
    moved = torch.arange(length, device=columns.device) - (length - 1 - columns[:, None])
    visible, inputs = moved >= 0, dict(batch.inputs)
    for name in inputs.keys() & {"inputs_embeds", "visual_pos_masks"}:
        inputs[name] = inputs[name][rows[:, None], moved]
    positions = inputs["position_ids"][..., rows[:, None], moved]
    inputs |= {"position_ids": positions, "attention_mask": visible}

    cache, tokens = DynamicCache(config=backbone.decoder.config), columns.new_empty(len(rows), 0)
    while tokens.shape[1] < max_tokens and not torch.isin(tokens, ends).any(1).all():
        states = backbone.decoder(**inputs, cache=cache, use_cache=True).last_hidden_state[:, -1:]
        tokens = torch.cat([tokens, backbone.head(states).argmax(-1)], dim=1)
        visible = torch.cat([visible, visible.new_ones(len(rows), 1)], dim=1)
        inputs = {
            "inputs_embeds": backbone.model.get_input_embeddings()(tokens[:, -1:]),
            "position_ids": positions[..., -1:] + tokens.shape[1],
            "attention_mask": visible,
        }
    return tokens

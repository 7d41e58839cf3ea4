"""Greedy writing, from the same prompts and cached features that are scored."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from transformers import DynamicCache

from mogr.models.backbone import Backbone
from mogr.models.batching import Batch
from mogr.models.prompt import Prompt


class Continuation(NamedTuple):
    text: str
    cut_off: bool


@torch.no_grad()
def generate(backbone: Backbone, prompts: Sequence[Prompt], max_tokens: int) -> list[Continuation]:
    """What the model writes after each prompt, in the order given."""
    ends = torch.tensor(backbone.model.generation_config.eos_token_id or [], device=backbone.device)

    def write(batch: Batch) -> Iterator[Continuation]:
        room = min(max_tokens, backbone.context_length - batch.inputs["inputs_embeds"].shape[1])
        for row in _decode(backbone, batch, room, ends):
            stops = torch.isin(row, ends).nonzero()
            kept = row[: int(stops[0])] if len(stops) else row
            yield Continuation(backbone.template.tokenizer.decode(kept, skip_special_tokens=True), not len(stops))

    return backbone.map_batches(write, prompts, share=False)


def _decode(backbone: Backbone, batch: Batch, max_tokens: int, ends: Tensor) -> Tensor:
    """[rows, tokens], until every row has ended. New tokens go after a row's padding, which they do not see."""
    rows, columns = batch.last
    cache = DynamicCache()
    states = backbone.decoder(**batch.inputs, cache=cache, use_cache=True).last_hidden_state[batch.last]
    visible = torch.arange(batch.inputs["inputs_embeds"].shape[1], device=columns.device) <= columns[:, None]
    positions = batch.inputs["position_ids"][..., rows, columns, None]
    tokens = backbone.head(states).argmax(-1, keepdim=True)
    while tokens.shape[1] < max_tokens and not torch.isin(tokens, ends).any(1).all():
        visible = torch.cat([visible, visible.new_ones(len(rows), 1)], dim=1)
        states = backbone.decoder(
            inputs_embeds=backbone.model.get_input_embeddings()(tokens[:, -1:]),
            position_ids=positions + tokens.shape[1],
            attention_mask=visible,
            cache=cache,
            use_cache=True,
        ).last_hidden_state
        tokens = torch.cat([tokens, backbone.head(states).argmax(-1)], dim=1)
    return tokens

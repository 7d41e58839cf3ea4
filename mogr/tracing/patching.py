"""Patches a prompt's last token many times over, while the tokens before it are computed only once."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import DynamicCache

from mogr.models.backbone import Backbone
from mogr.models.batching import Batch
from mogr.models.residuals import ResidualStream

PER_TOKEN = {"inputs_embeds", "per_layer_inputs"}
"""The decoder's inputs that have a row for each token."""
UNUSED_BY_TEXT = {"position_ids", "attention_mask", "visual_pos_masks", "deepstack_visual_embeds"}
"""The decoder's inputs that a copy of the last token gets anew, or does not need."""


def can_cache_prefix(backbone: Backbone, inputs: Mapping[str, Any]) -> bool:
    """Return whether the keys and values of a prompt's first tokens are all that the decoder needs of them."""
    kinds = set(getattr(backbone.model.config.get_text_config(), "layer_types", None) or ())
    tensors = {name for name, value in inputs.items() if isinstance(value, Tensor)}
    return kinds <= {"full_attention", "sliding_attention"} and tensors <= PER_TOKEN | UNUSED_BY_TEXT


class CachedPrefixPatcher:
    """Runs a batch once, and then tries edits to its last tokens against the cached prefix.

    An edit to the last token cannot reach the tokens before it. So each edit is one more copy of that token, set
    at the end of its row, which sees the prefix's key-value cache and itself. The cache is never copied, however many
    edits there are. A recurrent layer would let the copies see each other, so there each edit takes a whole pass.

    Args:
        stream: The model's residual stream.
        batch: A batch in which each prompt has a row of its own.
    """

    def __init__(self, stream: ResidualStream, batch: Batch) -> None:
        self.stream = stream
        self.batch = batch
        self.config = stream.backbone.model.config.get_text_config()
        self.kinds = set(getattr(self.config, "layer_types", None) or ())
        self.cache = DynamicCache() if can_cache_prefix(stream.backbone, batch.inputs) else None
        self.residuals = stream.read(batch, range(stream.depth), batch.last, self.cache)
        """The unedited residuals of the last tokens, with shape [prompts, layers, d]."""

    @torch.no_grad()
    def run(self, layers: Sequence[int], replacements: Tensor, count: int) -> Tensor:
        """Make each edit on its own, and return the option logits, with shape [prompts, edits, count].

        Args:
            layers: The layer of each edit.
            replacements: The residuals that the edits put in, with shape [prompts, edits, d].
            count: The number of option letters to read.
        """
        replacements = replacements.to(self.residuals)
        if self.cache is None:
            states = torch.stack(list(map(self._whole_pass, layers, replacements.unbind(1))), dim=1)
        else:
            states = self._copies_pass(layers, replacements)
            self.cache.crop(-len(layers))
        return self.stream.backbone.letter_logits(states, count).cpu()

    def _whole_pass(self, layer: int, replacement: Tensor) -> Tensor:
        final: list[Tensor] = []
        with self.stream.model.trace(**self.batch.inputs, use_cache=False):
            self.stream.output(layer)[self.batch.last] = replacement
            final.append(self.stream.model.output.last_hidden_state[self.batch.last])
        return final[0]

    def _copies_pass(self, layers: Sequence[int], replacements: Tensor) -> Tensor:
        final: list[Tensor] = []
        with self.stream.model.trace(**self._copies(len(layers)), cache=self.cache, use_cache=True):
            for layer in sorted(set(layers)):
                here = [edit for edit, wanted in enumerate(layers) if wanted == layer]
                self.stream.output(layer)[:, here] = replacements[:, here]
            final.append(self.stream.model.output.last_hidden_state)
        return final[0]

    def _copies(self, edits: int) -> dict[str, Any]:
        """Return the decoder's inputs for `edits` copies of each row's last token."""
        given, (rows, columns) = self.batch.inputs, self.batch.last
        indices = rows[:, None], columns[:, None].repeat(1, edits)
        inputs: dict[str, Any] = {name: given[name][indices] for name in PER_TOKEN & given.keys()}
        length = given["inputs_embeds"].shape[1]
        positions = given.get("position_ids", torch.arange(length, device=columns.device)[None])
        inputs["position_ids"] = positions.expand(*positions.shape[:-2], len(rows), length)[..., indices[0], indices[1]]

        def mask(window: int | None) -> Tensor:
            distance = columns[:, None, None] - torch.arange(length, device=columns.device)
            prefix = ((distance > 0) & (distance < (window or length))).expand(-1, edits, -1)
            itself = torch.eye(edits, dtype=torch.bool, device=columns.device).expand(len(rows), -1, -1)
            hidden = ~torch.cat([prefix, itself], dim=-1)[:, None]
            return self.residuals.new_zeros(hidden.shape).masked_fill(hidden, torch.finfo(self.residuals.dtype).min)

        window = getattr(self.config, "sliding_window", None)
        if "sliding_attention" in self.kinds:
            return inputs | {"attention_mask": {"full_attention": mask(None), "sliding_attention": mask(window)}}
        return inputs | {"attention_mask": mask(None if self.kinds else window)}

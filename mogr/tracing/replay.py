"""Runs a prompt's last token again, many times over, each time with another residual at some layer."""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import DynamicCache

from mogr.errors import MogrError
from mogr.models.batching import Batch
from mogr.models.residuals import Stream


class Replay:
    """One pass over a batch of unshared rows, kept as its key-value cache.

    An edit to the last token cannot reach the tokens before it. So each edit is one more copy of that token, set
    at the end of its row, which sees the prefix and itself. The cache is never copied, however many edits there are.
    """

    def __init__(self, stream: Stream, batch: Batch) -> None:
        config = stream.backbone.model.config.get_text_config()
        kinds = set(getattr(config, "layer_types", None) or ()) - {"full_attention", "sliding_attention"}
        window = getattr(config, "sliding_window", None)
        if kinds or (window and window < batch.inputs["inputs_embeds"].shape[1]):
            raise MogrError(f"editing needs attention over the whole prompt, which {stream.backbone.name} lacks")
        self.stream = stream
        self.batch = batch
        self.cache = DynamicCache()
        self.residuals = stream.read(batch, range(stream.depth), batch.last, self.cache)
        """[prompts, layers, d] at the last token."""

    @torch.no_grad()
    def run(self, layers: Sequence[int], replacements: Tensor, count: int) -> Tensor:
        """[prompts, edits, count] letter logits, where edit e puts `replacements[:, e]` at `layers[e]`."""
        rows, columns = self.batch.last
        embeddings, edits = self.batch.inputs["inputs_embeds"], len(layers)
        replacements = replacements.to(embeddings)
        prefix = torch.arange(embeddings.shape[1], device=columns.device) < columns[:, None, None]
        itself = torch.eye(edits, dtype=torch.bool, device=columns.device)
        visible = torch.cat([prefix.expand(-1, edits, -1), itself.expand(len(rows), -1, -1)], dim=-1)[:, None]
        positions = self.batch.inputs["position_ids"][..., rows, columns, None]
        inputs = {
            "inputs_embeds": embeddings[rows, columns, None].repeat(1, edits, 1),
            "position_ids": positions.repeat_interleave(edits, dim=-1),
            "attention_mask": embeddings.new_zeros(visible.shape).masked_fill(
                ~visible, torch.finfo(embeddings.dtype).min
            ),
        }
        final: list[Tensor] = []
        with self.stream.model.trace(**inputs, cache=self.cache, use_cache=True):
            for layer in sorted(set(layers)):
                here = [edit for edit, wanted in enumerate(layers) if wanted == layer]
                self.stream.output(layer)[:, here] = replacements[:, here]
            final.append(self.stream.model.output.last_hidden_state)
        self.cache.crop(-edits)
        return self.stream.backbone.letter_logits(final[0], count).cpu()

"""The fast path: cached image embeddings go straight into the decoder, and prompts share their common beginnings."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from transformers import BatchFeature

from mogr.errors import MogrError
from mogr.models.batching import Batch, collate, fill_batches, shared_rows, single_rows
from mogr.models.encoder import Encoder
from mogr.models.prompt import Prompt

DECODER_TENSORS = {
    *("input_ids", "inputs_embeds", "position_ids", "attention_mask", "cache_position"),
    *("visual_pos_masks", "deepstack_visual_embeds"),
}


class EmbeddingEncoder(Encoder):
    """Runs a causal decoder that takes an image as embeddings, without the rest of its model.

    It keeps `embeddings`, [media tokens, d], and `positions`, [axes, span + 1], which run from the first media token,
    at 0, to the token after the last. For Qwen3-VL it also keeps `deepstack`, [layers, media tokens, d], which is
    added to the outputs of the first layers.
    """

    name = "the fast path"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        config = self.model.config.get_text_config()
        # The mask of a shared row would override a sliding window, and a recurrent layer takes no mask.
        kinds = set(getattr(config, "layer_types", None) or ())
        self.can_share = kinds <= {"full_attention"} and not getattr(config, "sliding_window", None)

    @property
    def description(self) -> str:
        """How the model is run, for the line that is printed at load."""
        return f"{self.name}, without shared prefixes" if self.can_batch and not self.can_share else super().description

    def batches(self, prompts: Sequence[Prompt], max_tokens: int, *, share: bool) -> Iterator[Batch]:
        """Yield batches whose embeddings and positions mogr lays out itself."""
        embed = self.model.get_input_embeddings()
        width = self.model.config.get_text_config().hidden_size
        rows = shared_rows(prompts, width, max_tokens) if share and self.can_share else single_rows(prompts)
        for group in fill_batches(rows, max_tokens if self.can_batch else 0, self.model.device):
            yield collate(group, embed)

    def encode(self, inputs: Sequence[BatchFeature], copies: int = 1) -> list[dict[str, Tensor]]:
        """Return what the model gives its decoder for the media tokens. A model that gives it more is an error."""
        passed = self.decoder_arguments(self._on_device(inputs))
        if others := {name for name, value in passed.items() if isinstance(value, Tensor | list)} - DECODER_TENSORS:
            raise MogrError(f"the model feeds its decoder more than embeddings ({', '.join(sorted(others))})")
        if _looks_ahead(passed.get("attention_mask")):
            raise MogrError("the model lets an image's tokens attend to later ones")
        embeddings = passed["inputs_embeds"].cpu()
        rows, length, _ = embeddings.shape
        positions = torch.atleast_2d(passed.get("position_ids", torch.arange(length)).cpu())
        positions = positions.reshape(-1, *positions.shape[-2:]).expand(-1, rows, -1)
        deepstack = [layer.cpu() for layer in passed.get("deepstack_visual_embeds") or ()]
        found, start = [], 0
        for row, each in enumerate(inputs):
            every_copy = torch.isin(each["input_ids"][0], self.media_token_ids).nonzero()[:, 0]
            places = every_copy[: len(every_copy) // copies]
            span = positions[:, row, places[0] : places[-1] + 2]
            found.append({"embeddings": embeddings[row, places], "positions": span - span[:, :1]})
            if deepstack:
                found[-1]["deepstack"] = torch.stack([layer[start : start + len(places)] for layer in deepstack])
            start += len(every_copy)
        return found


def _looks_ahead(mask: Any) -> bool:
    """In 16 bits a comparison of logits could miss this, so it is read off the mask."""
    if isinstance(mask, dict):
        return any(map(_looks_ahead, mask.values()))
    if not isinstance(mask, Tensor) or mask.ndim < 4:
        return False
    visible = mask if mask.dtype == torch.bool else mask == 0
    return bool(visible.triu(1).any())

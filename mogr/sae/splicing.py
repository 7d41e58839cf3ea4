"""Measures how much of a model's behaviour survives when an SAE's reconstruction replaces a layer's output."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import torch
from sae_lens import TopKSAE
from torch import Tensor

from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.models.batching import Batch
from mogr.models.head import ROWS_A_PASS
from mogr.models.prompt import Prompt
from mogr.sae.editing import batch_indices, edited_states, opening_length, span_positions
from mogr.sae.sparse import reconstruct

LEAST_LOSS = 1e-6
"""An ablation that costs less than this many nats a token leaves nothing to recover."""


class LossRecovered(NamedTuple):
    """The fields of `SaeMetrics` that have these names."""

    loss_recovered: float | None
    answer_loss_recovered: float | None
    loss_recovered_from_zero: float | None
    loss_prompts: int


@torch.no_grad()
def measure_loss_recovered(
    backbone: Backbone, sae: TopKSAE, layer: int, span: str, mean: Tensor, windows: Iterable[Sequence[Prompt]]
) -> LossRecovered:
    """Return 1 - (the loss with the SAE spliced in) / (the loss with the layer's output ablated).

    The loss is the KL divergence from the unedited model's next-token distribution, so the unedited model has none.
    A prompt's own tokens would make poor labels, since a chat model is not trained to predict the user's turn.

    Args:
        backbone: The model.
        sae: The SAE, on the model's device.
        layer: The layer whose output it reads.
        span: The tokens that it replaces, `all` or `last`. The loss is measured at those of them that are text.
        mean: The mean residual, which stands in for each of those tokens in the mean ablation.
        windows: The prompts, a few at a time.
    """
    opening, mean = opening_length(backbone), mean.to(backbone.device)
    changes = (lambda x: reconstruct(sae, x)[0], mean.expand_as, torch.zeros_like)

    def divergences(batch: Batch) -> Iterator[Tensor]:
        replaced = [span_positions(prompt, span, opening) for prompt in batch.prompts]
        scored = [own[~prompt.is_media[own]] for own, prompt in zip(replaced, batch.prompts, strict=True)]
        where, at = batch_indices(batch, replaced), batch_indices(batch, scored)
        clean = backbone.decoder(**batch.inputs, use_cache=False).last_hidden_state[at]
        edited = [edited_states(backbone, batch, layer, where, change)[at] for change in changes]
        yield from _divergences(backbone, clean, edited).cpu().split(list(map(len, scored)))

    found = [own for prompts in windows for own in backbone.map_batches(divergences, prompts, share=False)]
    if not found:
        raise MogrError("none of the data's items is held out")
    spliced, mean_ablated, zero_ablated = torch.cat(found).double().mean(0).tolist()
    answer_spliced, answer_ablated, _ = torch.stack([own[-1] for own in found]).double().mean(0).tolist()
    pairs = ((spliced, mean_ablated), (answer_spliced, answer_ablated), (spliced, zero_ablated))
    shares = [1 - loss / ablated if ablated > LEAST_LOSS and loss < torch.inf else None for loss, ablated in pairs]
    return LossRecovered(shares[0], shares[1], shares[2], len(found))


def _divergences(backbone: Backbone, clean: Tensor, edited: Sequence[Tensor]) -> Tensor:
    """Return KL(clean ‖ edited) of the next token, with shape [tokens, edits], for final states of [tokens, d]."""
    parts = []
    for start in range(0, len(clean), ROWS_A_PASS):
        own, *others = (backbone.log_probabilities(states[start : start + ROWS_A_PASS]) for states in (clean, *edited))
        parts.append(torch.stack([(own.exp() * (own - other)).sum(-1) for other in others], dim=1))
    return torch.cat(parts)

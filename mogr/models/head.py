"""From the decoder's last states to the logits that the model itself would give."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from mogr.models.devices import to_device
from mogr.models.structure import find_decoder, find_output_layer

ROWS_A_PASS = 128
"""The whole vocabulary takes up to a megabyte a row."""


class OutputHead:
    """The output layer, and whatever the model does around it: Gemma caps its logits, and Granite scales them.

    Which of these a model does is found by running it, so no family's formula is written out here.
    """

    @torch.no_grad()
    def __init__(self, model: Any) -> None:
        self.model = model
        self._body = find_decoder(model) if model.base_model is model else model.base_model
        seen: list[Any] = []
        with self._body.register_forward_hook(lambda _module, _inputs, output: seen.append(output)):
            logits = model(input_ids=self._any_tokens(1), use_cache=False).logits
        self._output_type = type(seen[0])
        self.width: int = seen[0].last_hidden_state.shape[-1]
        self.is_linear = torch.equal(self.layer(seen[0].last_hidden_state).float(), logits.float())

    @property
    def layer(self) -> Any:
        """The linear layer, which an adapter may have wrapped."""
        return find_output_layer(self.model)

    def __call__(self, states: Tensor) -> Tensor:
        """[..., d] to [..., vocabulary]."""
        return self.layer(states) if self.is_linear else self._through_model(states)

    def precise(self, states: Tensor, ids: Sequence[int]) -> Tensor:
        """Return the logits of the tokens `ids` in float32, [..., ids]. Bfloat16 logits tie, and a tie goes to A."""
        if self.is_linear:
            return self._precise_layer(states, ids)
        parts = states.reshape(-1, self.width).split(ROWS_A_PASS)
        return torch.cat([self._through_model(part, ids) for part in parts]).view(*states.shape[:-1], len(ids))

    def _precise_layer(self, states: Tensor, ids: Sequence[int]) -> Tensor:
        layer, states = self.layer, states.float()
        logits = nn.functional.linear(states, *_rows(layer, ids))
        if hasattr(layer, "lora_A"):
            down, up = layer.lora_A["default"], layer.lora_B["default"]
            bias = None if up.bias is None else up.bias[ids].float()
            change = nn.functional.linear(states @ down.weight.float().T, up.weight[ids].float(), bias)
            logits = logits + layer.scaling["default"] * change
        return logits

    def _through_model(self, states: Tensor, ids: Sequence[int] | None = None) -> Tensor:
        """Run the model's forward with `states` standing in for everything before its output layer."""
        if not states.numel():
            return states.new_empty(0, len(ids or ()), dtype=torch.float32)

        def refine(_layer: nn.Module, inputs: tuple[Tensor], logits: Tensor) -> Tensor:
            logits = logits.to(torch.float32, copy=True)
            logits[..., ids] = self._precise_layer(inputs[0], ids or ())
            return logits

        rows = states.reshape(-1, 1, self.width).to(self.model.dtype)
        with (
            mock.patch.object(self._body, "forward", lambda *_, **__: self._output_type(last_hidden_state=rows)),
            self.layer.register_forward_hook(refine) if ids else nullcontext(),
        ):
            logits = self.model(input_ids=self._any_tokens(len(rows)), use_cache=False).logits
        logits = logits.view(*states.shape[:-1], -1)
        return logits[..., ids] if ids else logits

    def _any_tokens(self, count: int) -> Tensor:
        return torch.full((count, 1), 100, device=self.layer.weight.device)  # Any token that stands for no image.


def _rows(layer: Any, ids: Sequence[int]) -> tuple[Tensor, Tensor | None]:
    """The float32 weights and biases of these tokens, without mogr's adapter."""
    layer = getattr(layer, "base_layer", layer)
    if "forward" not in vars(layer):
        rows = to_device(torch.as_tensor(ids, dtype=torch.long), layer.weight.device)
        return layer.weight[rows].float(), None if layer.bias is None else layer.bias[rows].float()
    # The user's own adapter is inside. The layer is still affine, so its gradient at zero is its weights.
    with torch.inference_mode(False), torch.enable_grad():
        zeros = layer.weight.new_zeros(len(ids), layer.in_features, requires_grad=True)
        biases = layer(zeros)[:, ids].diagonal()
        return torch.autograd.grad(biases.sum(), zeros)[0].float(), biases.detach().float()

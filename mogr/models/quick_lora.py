"""A quicker forward pass for peft's plain LoRA layer. Its weights, and so the stored adapter, stay as they are."""

from typing import Any, cast

import torch
from peft.tuners import lora
from torch import Tensor, nn


class QuickLoraLinear(lora.Linear):
    """Computes the update in the model's dtype, as autocast would, and scales and adds it in the last product.

    The weights and their gradients are still float32. In a bfloat16 model, peft turns the input and the output into
    float32 and back, which takes longer than the products do.
    """

    def forward(self, x: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        """Return the base layer's output plus the scaled update."""
        # In float16 the weights' gradients, which are sums over all tokens, could overflow.
        if self._disable_adapters or self.merged_adapters or arguments or keywords or x.dtype == torch.float16:
            return super().forward(x, *arguments, **keywords)
        result = self.base_layer(x)
        down, up = (cast(Tensor, each["default"].weight) for each in (self.lora_A, self.lora_B))
        narrow = self.lora_dropout["default"](x).reshape(-1, self.in_features) @ down.to(x.dtype).T
        rows, scaling = result.reshape(-1, self.out_features), self.scaling["default"]
        return torch.addmm(rows, narrow, up.to(x.dtype).T, alpha=scaling).view(result.shape)


def quicken_lora(model: nn.Module) -> None:
    """Turn each plain LoRA layer of the model into a `QuickLoraLinear`. One on a quantized layer is not plain."""
    for layer in model.modules():
        if type(layer) is lora.Linear and not layer.lora_variant and not layer.lora_bias["default"]:
            layer.__class__ = QuickLoraLinear

"""Float32 matrix products through oneDNN.

On x86 PyTorch sends them to MKL, which runs at under half of oneDNN's speed on AMD processors.
"""

from typing import Any

import torch
from torch import Tensor, nn

AVAILABLE = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `x @ weight.T + bias`, on any device and without autograd."""
    if AVAILABLE and x.is_cpu and x.dtype == weight.dtype == torch.float32 and x.numel():
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return nn.functional.linear(x, weight, bias)


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.weight = weight
        return linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return linear(gradient, ctx.weight.T), None, None


class OneDnnLinear(nn.Linear):
    """A linear layer that runs through oneDNN while its weights are frozen."""

    def forward(self, x: Tensor) -> Tensor:
        """Apply the layer. Gradients still reach its input."""
        if any(parameter.requires_grad for parameter in self.parameters()):
            return super().forward(x)
        return _FrozenProduct.apply(x, self.weight, self.bias)


def speed_up(model: nn.Module) -> None:
    """Route the model's float32 CPU linear layers through oneDNN. Names and weights stay as they are."""
    for module in model.modules():
        if AVAILABLE and type(module) is nn.Linear and module.weight.is_cpu and module.weight.dtype == torch.float32:
            module.__class__ = OneDnnLinear

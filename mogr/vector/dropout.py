"""Dropout that is quick on the CPU, where drawing a number for every element takes a sixth of a training step."""

import torch
from torch import Tensor, nn


class QuickDropout(nn.Dropout):
    """Dropout that draws a quarter as many random numbers on the CPU, and is torch's own elsewhere."""

    def forward(self, x: Tensor) -> Tensor:
        """Return `x` with a share `p` of its elements set to zero while training, and the rest scaled up to match."""
        if not (self.training and x.is_cpu and self.p < 1):
            return super().forward(x)
        # One 64-bit draw decides four elements.
        draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        dropped = min(round(self.p * 2**16), 2**16 - 1)
        kept = draws[: x.numel()].view(x.shape) >= dropped - 2**15
        return x * kept.to(x.dtype).mul_(2**16 / (2**16 - dropped))


def quicken_dropout(model: nn.Module) -> None:
    """Turn each LoRA dropout layer of the model into a `QuickDropout`."""
    for name, module in model.named_modules():
        if type(module) is nn.Dropout and "lora_dropout" in name:
            module.__class__ = QuickDropout

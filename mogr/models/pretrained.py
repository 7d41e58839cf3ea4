"""Opens the models that are not backbones: matchers, sentence encoders and chat models."""

import gc
from typing import Any

import torch

from mogr.models import onednn
from mogr.models.source import Source, find_source


class Pretrained(Source):
    @classmethod
    def find(cls, model: str) -> "Pretrained":
        return cls(**vars(find_source(str(model))))

    def frozen(self, auto_class: Any, dtype: torch.dtype, device: torch.device) -> Any:
        model = self.model(dtype, device, auto_class, unused=("pooler.",))
        onednn.speed_up(model)
        return model.eval().requires_grad_(False)


def free_memory() -> None:
    """Give back what a dropped model held, before the next one loads."""
    gc.collect()
    torch.cuda.empty_cache()

"""Opens the models that are not backbones: matchers, sentence encoders and chat models."""

from typing import Any

import torch

from mogr.models import onednn
from mogr.models.source import InMemorySource, ModelSource, find_source


class Pretrained(ModelSource):
    """The files of a model that is only ever run, and never trained or traced."""

    @classmethod
    def find(cls, model: str) -> "Pretrained":
        """Find a preset, a hub id or a folder, or take the loaded model that settings hold."""
        source = find_source(model if isinstance(model, str) else str(model))
        return (_InMemoryPretrained if isinstance(source, InMemorySource) else cls)(**vars(source))

    def frozen(self, auto_class: Any, dtype: torch.dtype, device: torch.device, quantize: str | None = None) -> Any:
        """Load the model for inference, with the transformers class `auto_class`."""
        model = self.model(dtype, device, auto_class, unused=("pooler.",), quantize=quantize)
        onednn.speed_up(model)
        return model.eval().requires_grad_(False)


class _InMemoryPretrained(InMemorySource, Pretrained):
    pass

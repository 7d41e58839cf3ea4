"""Opens the models that are not backbones: matchers, sentence encoders and chat models."""

import gc
from typing import Any

import torch
import transformers

from mogr.errors import MogrError
from mogr.models import onednn
from mogr.models.source import Source, _explained, find_source


class Pretrained(Source):
    @classmethod
    def find(cls, model: str) -> "Pretrained":
        return cls(**vars(find_source(str(model))))

    def part(self, auto_class: Any, **options: Any) -> Any:
        with _explained(self.name):
            return auto_class.from_pretrained(self.name, **self._options(), **options)

    def frozen(self, auto_class: Any, dtype: torch.dtype, device: torch.device) -> Any:
        transformers.logging.disable_progress_bar()
        options = {"dtype": dtype, "device_map": device, "use_safetensors": True, "output_loading_info": True}
        model, report = self.part(auto_class, **options)
        if missing := [name for name in report["missing_keys"] if not name.startswith("pooler.")]:
            raise MogrError(f"{self.name} lacks the weights of {min(missing)}")
        onednn.speed_up(model)
        return model.eval().requires_grad_(False)


def free_memory() -> None:
    """Give back what a dropped model held, before the next one loads."""
    gc.collect()
    torch.cuda.empty_cache()

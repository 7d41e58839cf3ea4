"""A LoRA adapter on a backbone's decoder, at any strength."""

import copy
import hashlib
import json
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from peft import LoraConfig, PeftConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.models.source import FACTS
from mogr.paths import write_json, written_whole

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class StoredAdapter:
    """A peft adapter folder."""

    config: LoraConfig
    weights: dict[str, Tensor]
    facts: dict[str, Any]
    """What mogr knows of its model and training. Empty for an adapter from elsewhere."""

    @classmethod
    def read(cls, folder: str | Path) -> "StoredAdapter":
        folder = Path(folder).expanduser()
        for name in (CONFIG, WEIGHTS):
            if not (folder / name).is_file():
                advice = f". Did you mean {folder / 'adapter'}?" if (folder / "adapter" / CONFIG).exists() else ""
                raise MogrError(f"{folder} is not an adapter folder: it has no {name}{advice}")
        try:
            config = PeftConfig.from_pretrained(str(folder))
            weights = load((folder / WEIGHTS).read_bytes())
            facts = json.loads((folder / FACTS).read_bytes()) if (folder / FACTS).exists() else {}
        except (ValueError, TypeError, KeyError, SafetensorError) as error:
            raise MogrError(f"the adapter in {folder} is damaged: {error}") from error
        if facts.get("format_version", 0) > FORMAT_VERSION:
            raise MogrError(f"the adapter in {folder} was written by a newer mogr")
        # DoRA, PiSSA and whole trained modules change a model by something other than w · BA.
        if (
            not isinstance(config, LoraConfig)
            or config.init_lora_weights not in (True, False, "gaussian")
            or not all(re.search(r"\.lora_[AB]\.", name) for name in weights)
        ):
            raise MogrError(f"the adapter in {folder} cannot be scaled by w: only plain LoRA and rsLoRA can")
        return cls(config, weights, facts)

    @property
    def digest(self) -> str:
        scale = (self.config.lora_alpha, self.config.use_rslora, self.config.alpha_pattern)
        return hashlib.sha256(save(self.weights) + repr(scale).encode()).hexdigest()

    def scaled(self, w: float) -> "StoredAdapter":
        """The adapter whose whole effect is this one's at strength w."""
        weights = {name: value.float() * w if ".lora_B." in name else value for name, value in self.weights.items()}
        return StoredAdapter(self.config, weights, self.facts | {"w": self.facts.get("w", 1.0) * w})

    def write(self, folder: Path) -> None:
        with tempfile.TemporaryDirectory() as staging, written_whole(folder / CONFIG) as scratch:
            self.config.save_pretrained(staging)
            scratch.write_bytes(Path(staging, CONFIG).read_bytes())
        write_json(folder / FACTS, self.facts | {"format_version": FORMAT_VERSION})
        with written_whole(folder / WEIGHTS) as scratch:
            scratch.write_bytes(save(self.weights, {"format": "pt"}))


class Adapter:
    """LoRA layers put into a backbone, in place, at strength 1."""

    def __init__(self, backbone: Backbone, config: LoraConfig) -> None:
        if hasattr(backbone.model, "peft_config"):
            raise MogrError("this backbone already has an adapter: call its remove() first")
        self.backbone = backbone
        self.config = copy.deepcopy(config)
        self.config.base_model_name_or_path = backbone.name
        try:
            self.peft_model: Any = get_peft_model(backbone.model, self.config)
        except ValueError as error:
            raise MogrError(f"the adapter does not fit {backbone.name}: {error}") from error
        backbone.model.eval()
        layers = (layer for layer in backbone.model.modules() if isinstance(layer, LoraLayer))
        self._scalings = {layer: layer.scaling["default"] for layer in layers}

    @classmethod
    def new(cls, backbone: Backbone, *, rank: int, alpha: int, dropout: float) -> "Adapter":
        """Untrained, on the decoder's attention alone. Short names such as `q_proj` would match the vision tower."""
        decoder = next(name for name, module in backbone.model.named_modules() if module is backbone.decoder)
        targets = rf"{re.escape(decoder)}\..*\.self_attn\.(q|k|v|o|qkv)_proj"
        return cls(backbone, LoraConfig(r=rank, lora_alpha=alpha, lora_dropout=dropout, target_modules=targets))

    @classmethod
    def load(cls, backbone: Backbone, source: StoredAdapter | str | Path) -> "Adapter":
        stored = source if isinstance(source, StoredAdapter) else StoredAdapter.read(source)
        made_for = stored.config.base_model_name_or_path
        mismatch = f"the adapter was made for another model ({made_for}), not {backbone.name}"
        if _is_for_another(stored, backbone):
            raise MogrError(mismatch)
        adapter = cls(backbone, stored.config)
        expected = _shapes(get_peft_model_state_dict(adapter.peft_model, save_embedding_layers=False))
        if unmatched := expected ^ _shapes(stored.weights):
            adapter.remove()
            raise MogrError(f"{mismatch}: {len(unmatched)} tensors do not match, such as {min(unmatched)[0]}")
        if not set(adapter._scalings) <= set(backbone.decoder.modules()):
            adapter.remove()
            raise MogrError("the adapter changes layers outside the language model, which mogr keeps frozen")
        set_peft_model_state_dict(adapter.peft_model, dict(stored.weights))
        adapter.peft_model.requires_grad_(False)
        return adapter

    def parameters(self) -> list[nn.Parameter]:
        return [value for name, value in self.backbone.decoder.named_parameters() if ".lora_" in name]

    @contextmanager
    def at(self, w: float) -> Iterator[None]:
        """Inside, the model is base + w · (alpha / rank) · BA."""
        before = {layer: (layer.scaling["default"], layer._disable_adapters) for layer in self._scalings}
        for layer, scaling in self._scalings.items():
            layer.scaling["default"], layer._disable_adapters = w * scaling, w == 0
        try:
            yield
        finally:
            for layer, state in before.items():
                layer.scaling["default"], layer._disable_adapters = state

    def stored(self, **facts: Any) -> StoredAdapter:
        weights = get_peft_model_state_dict(self.peft_model, save_embedding_layers=False)
        config = copy.deepcopy(self.config)
        config.inference_mode = True
        known = {
            "w": 1.0,
            "model": self.backbone.name,
            "revision": self.backbone.revision,
            "fingerprint": self.backbone.fingerprint,
            "answer_prefix": self.backbone.template.answer_prefix,
        }
        return StoredAdapter(config, {name: value.cpu().clone() for name, value in weights.items()}, known | facts)

    def remove(self) -> None:
        self.peft_model.unload()


def _is_for_another(stored: StoredAdapter, backbone: Backbone) -> bool:
    if "fingerprint" in stored.facts:
        return stored.facts["fingerprint"] != backbone.fingerprint
    # Without a fingerprint only hub ids can be compared: a folder may have moved.
    names = [stored.config.base_model_name_or_path or "", backbone.name]
    return all(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) for name in names) and names[0].lower() != names[1].lower()


def _shapes(weights: dict[str, Tensor]) -> set[tuple[str, tuple[int, ...]]]:
    return {(name, tuple(value.shape)) for name, value in weights.items()}

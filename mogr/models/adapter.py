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

import torch
from peft import LoraConfig, PeftConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from peft.tuners.lora import LoraLayer
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from mogr.errors import MogrError
from mogr.models.backbone import Backbone
from mogr.models.presets import find_family, same_model
from mogr.models.quantization import import_bitsandbytes
from mogr.models.quick_lora import quicken_lora
from mogr.models.source import METADATA_FILE, InMemorySource
from mogr.paths import atomic_write, write_json
from mogr.progress import console

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
FORMAT_VERSION = 1
ADDITIVE_INITIALISATIONS = (True, False, "gaussian", "eva", "orthogonal")
"""Those that leave the base weights as they are. PiSSA and its kin move a part of them into the adapter."""
LORA_WEIGHT = re.compile(r"\.lora_(embedding_)?[AB](\.|$)")
SCALED_WEIGHT = re.compile(r"\.lora_(embedding_)?B(\.|$)")
BASE_COPY = re.compile(r"\.base_layer\.(weight|bias)$|\.(embed_tokens|lm_head)\.weight$")
"""peft saves the embeddings and the output layer whole beside an adapter that touches either."""
TOKEN_MIXER = re.compile(r"attn|attention|mixer|mamba|conv")
"""How a block names its attention, or the layer that stands in its place."""


@dataclass(frozen=True)
class StoredAdapter:
    """The contents of a peft adapter folder: its config, its weights and what mogr recorded about it."""

    config: LoraConfig
    weights: dict[str, Tensor]
    metadata: dict[str, Any]
    """What mogr knows of its model and training. Empty for an adapter from elsewhere."""

    @classmethod
    def read(cls, folder: str | Path) -> "StoredAdapter":
        """Read an adapter folder. One that is damaged, or that cannot be scaled by w, is an error."""
        folder = Path(folder).expanduser()
        for name in (CONFIG, WEIGHTS):
            if not (folder / name).is_file():
                advice = f". Did you mean {folder / 'adapter'}?" if (folder / "adapter" / CONFIG).exists() else ""
                raise MogrError(f"{folder} is not an adapter folder: it has no {name}{advice}")
        try:
            config = PeftConfig.from_pretrained(str(folder))
            weights = load((folder / WEIGHTS).read_bytes())
            metadata = json.loads((folder / METADATA_FILE).read_bytes()) if (folder / METADATA_FILE).exists() else {}
        except (ValueError, TypeError, KeyError, SafetensorError) as error:
            raise MogrError(f"the adapter in {folder} is damaged: {error}") from error
        if metadata.get("format_version", 0) > FORMAT_VERSION:
            raise MogrError(f"the adapter in {folder} was written by a newer mogr")
        # DoRA, PiSSA and whole trained modules change a model by something other than w · BA.
        if (
            not isinstance(config, LoraConfig)
            or config.init_lora_weights not in ADDITIVE_INITIALISATIONS
            or config.modules_to_save
            or config.alora_invocation_tokens
            or config.target_parameters
            or not all(LORA_WEIGHT.search(name) or BASE_COPY.search(name) for name in weights)
        ):
            raise MogrError(f"the adapter in {folder} cannot be scaled by w: only plain LoRA and rsLoRA can")
        return cls(config, weights, metadata)

    @property
    def digest(self) -> str:
        """A hash of the weights and their scale, by which a run knows its adapter."""
        scale = (self.config.lora_alpha, self.config.use_rslora, self.config.alpha_pattern)
        return hashlib.sha256(save(self.weights) + repr(scale).encode()).hexdigest()

    def scaled(self, w: float) -> "StoredAdapter":
        """Return the adapter whose whole effect is this one's at strength `w`."""
        weights = self.weights | {
            name: w * self.weights[name].float() for name in filter(SCALED_WEIGHT.search, self.weights)
        }
        return StoredAdapter(self.config, weights, self.metadata | {"w": self.metadata.get("w", 1.0) * w})

    def write(self, folder: Path) -> None:
        """Write the adapter into `folder`, in the form that peft loads."""
        with tempfile.TemporaryDirectory() as staging, atomic_write(folder / CONFIG) as scratch:
            self.config.save_pretrained(staging)
            scratch.write_bytes(Path(staging, CONFIG).read_bytes())
        write_json(folder / METADATA_FILE, self.metadata | {"format_version": FORMAT_VERSION})
        with atomic_write(folder / WEIGHTS) as scratch:
            scratch.write_bytes(save(self.weights, {"format": "pt"}))


class Adapter:
    """A LoRA adapter that has been put into a backbone, in place, at strength 1.

    Make one with `Adapter.load` or `Adapter.new`. A backbone holds one adapter at a time.

    Args:
        backbone: The model that gets the LoRA layers.
        config: The peft config that says which layers get them, and of what rank.
    """

    def __init__(self, backbone: Backbone, config: LoraConfig) -> None:
        if hasattr(backbone.model, "peft_config"):
            raise MogrError("this backbone already has an adapter: call its remove() first")
        self.backbone = backbone
        self.config = copy.deepcopy(config)
        self.config.base_model_name_or_path = None  # peft sets it, and would warn of the change.
        import_bitsandbytes()
        try:
            self.peft_model: Any = get_peft_model(backbone.model, self.config)
        except ValueError as error:
            raise MogrError(f"the adapter does not fit {backbone.name}: {error}") from error
        self.config.base_model_name_or_path = backbone.name
        backbone.model.eval()
        quicken_lora(backbone.model)
        layers = (layer for layer in backbone.model.modules() if isinstance(layer, LoraLayer))
        self._scalings = {layer: layer.scaling["default"] for layer in layers}
        self._vision_digest = ""

    @classmethod
    def new(cls, backbone: Backbone, *, rank: int, alpha: int, dropout: float) -> "Adapter":
        """Put an untrained LoRA on the language model's attention, and on no other part of the model.

        Args:
            backbone: The model that gets the LoRA layers.
            rank: The rank of each layer's update.
            alpha: The update is scaled by alpha / rank.
            dropout: The dropout on the adapter's input during training.
        """
        decoder = next(name for name, module in backbone.model.named_modules() if module is backbone.decoder)
        gates = find_family(backbone.model.config).attention_gates
        mixers, projections = set(), set()
        for name, module in backbone.decoder.named_modules():
            mixer, projection = f".{name}".split(".")[-2:]
            if isinstance(module, nn.Linear) and TOKEN_MIXER.search(mixer) and projection not in gates:
                mixers.add(mixer)
                projections.add(projection)
        targets = rf"{re.escape(decoder)}\..*\.({'|'.join(sorted(mixers))})\.({'|'.join(sorted(projections))})"
        adapter = cls(backbone, LoraConfig(r=rank, lora_alpha=alpha, lora_dropout=dropout, target_modules=targets))
        blocks = getattr(backbone.decoder, "layers", ())
        if missed := sum(adapter._scalings.keys().isdisjoint(block.modules()) for block in blocks):
            console.print(f"{missed} of the decoder's {len(blocks)} layers have no attention, and get no LoRA.")
        return adapter

    @classmethod
    def load(cls, backbone: Backbone, source: StoredAdapter | str | Path) -> "Adapter":
        """Put a trained adapter into the backbone. One that was made for another model is an error.

        Args:
            backbone: The model that gets the LoRA layers.
            source: A peft adapter folder, such as the `adapter/` or `export/` of `train-vector`, or its contents.
        """
        stored = source if isinstance(source, StoredAdapter) else StoredAdapter.read(source)
        made_for = stored.config.base_model_name_or_path
        mismatch = f"the adapter was made for another model ({made_for}), not {backbone.name}"
        if _is_for_another(stored, backbone):
            raise MogrError(mismatch)
        config = copy.deepcopy(stored.config)
        config.init_lora_weights, config.eva_config = True, None  # The stored weights replace the initial ones.
        adapter = cls(backbone, config)
        weights = {name: value for name, value in stored.weights.items() if LORA_WEIGHT.search(name)}
        try:
            expected = _shapes(get_peft_model_state_dict(adapter.peft_model, save_embedding_layers=False))
            if unmatched := expected ^ _shapes(weights):
                raise MogrError(f"{mismatch}: {len(unmatched)} tensors do not match, such as {min(unmatched)[0]}")
            adapter._require_unchanged({name: stored.weights[name] for name in stored.weights.keys() - weights.keys()})
        except MogrError:
            adapter.remove()
            raise
        set_peft_model_state_dict(adapter.peft_model, weights)
        adapter.peft_model.requires_grad_(False)
        # Some models add a token's embedding to an image's features, so only these layers leave the features alone.
        after_features = set(backbone.decoder.modules()) - {backbone.model.get_input_embeddings()} | {
            backbone.head.layer
        }
        if not adapter._scalings.keys() <= after_features:
            adapter._vision_digest = stored.digest
            backbone.encoder.adapter_key = adapter._feature_key(1)
        return adapter

    def parameters(self) -> list[nn.Parameter]:
        """Return the LoRA weights in the language model, which are the ones that training changes."""
        return [value for name, value in self.backbone.decoder.named_parameters() if ".lora_" in name]

    @contextmanager
    def at(self, w: float) -> Iterator[None]:
        """Run the model at strength `w` inside a `with` block.

        Args:
            w: The model is then base + w · (alpha / rank) · BA, so 0 is the base model and 1 the adapter as trained.
        """
        before = {layer: (layer.scaling["default"], layer._disable_adapters) for layer in self._scalings}
        for layer, scaling in self._scalings.items():
            layer.scaling["default"], layer._disable_adapters = w * scaling, w == 0
        encoder = self.backbone.encoder
        outer_key, encoder.adapter_key = encoder.adapter_key, self._feature_key(w)
        try:
            yield
        finally:
            encoder.adapter_key = outer_key
            for layer, state in before.items():
                layer.scaling["default"], layer._disable_adapters = state

    def stored(self, **metadata: Any) -> StoredAdapter:
        """Return a copy of the adapter that can be written, with the model's identity and any further `metadata`."""
        weights = get_peft_model_state_dict(self.peft_model, save_embedding_layers=False)
        config = copy.deepcopy(self.config)
        config.inference_mode = True
        known = {
            "w": 1.0,
            "model": self.backbone.name,
            # A loaded model's revision is a hash, under which the hub has no files.
            "revision": None if isinstance(self.backbone.source, InMemorySource) else self.backbone.revision,
            "fingerprint": self.backbone.fingerprint,
            "answer_prefix": self.backbone.template.answer_prefix,
            "layout": self.backbone.layout.record,
            "image_setting": self.backbone.image_setting,
            "quantize": self.backbone.quantize,
        }
        return StoredAdapter(config, {name: value.cpu().clone() for name, value in weights.items()}, known | metadata)

    def remove(self) -> None:
        """Take the LoRA layers out again, which leaves the backbone as it was."""
        self.peft_model.unload()
        self.backbone.encoder.adapter_key = ""

    def _feature_key(self, w: float) -> str:
        """Images are encoded anew for each strength of an adapter that changes the vision tower."""
        return f" {self._vision_digest} {float(w)}" if self._vision_digest and w else ""

    def _require_unchanged(self, copies: dict[str, Tensor]) -> None:
        own = self.peft_model.state_dict() if copies else {}
        for name, value in copies.items():
            # The two may have been rounded differently.
            if (
                name not in own
                or own[name].shape != value.shape
                or not torch.allclose(own[name].cpu().float(), value.float(), rtol=2**-7, atol=1e-6)
            ):
                raise MogrError(f"the adapter cannot be scaled by w: it replaces {name} with other weights")


def _is_for_another(stored: StoredAdapter, backbone: Backbone) -> bool:
    if "fingerprint" in stored.metadata:
        return stored.metadata["fingerprint"] != backbone.fingerprint
    # Without a fingerprint only hub ids can be compared: a folder may have moved.
    names = [stored.config.base_model_name_or_path or "", backbone.name]
    return all(re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) for name in names) and not same_model(*names)


def _shapes(weights: dict[str, Tensor]) -> set[tuple[str, tuple[int, ...]]]:
    return {(name, tuple(value.shape)) for name, value in weights.items()}

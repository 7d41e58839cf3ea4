"""Finds a model's files, and opens them without pickles or remote code."""

import copy
import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor
from transformers.utils import cached_file

from mogr.errors import MogrError
from mogr.models.devices import avoid_cudnn_attention
from mogr.models.digests import modules_digest
from mogr.models.image_settings import trained_image_settings, with_defaults, with_settings
from mogr.models.in_memory import InMemoryModel
from mogr.models.presets import PRESETS, Preset, find_family, find_preset, same_model
from mogr.models.quantization import keep_trainable, quantization_config
from mogr.models.shared_copy import SharedCopy
from mogr.models.structure import find_decoder

METADATA_FILE = "mogr.json"
SMALL_MODEL_BYTES = 2**31
"""A folder with more weights than this is no copy of the presets that have a fingerprint."""


@dataclass(frozen=True)
class ModelSource:
    """A model's files at one revision, on the hub or in a folder."""

    name: str
    """A hub id, or a folder's absolute path."""
    revision: str
    """The hub commit, or a hash of the folder's listing, which changes whenever a file does."""

    @property
    def metadata(self) -> dict[str, Any]:
        """What `mogr export --merge` recorded, if it wrote this folder."""
        path = Path(self.name, METADATA_FILE)
        return json.loads(path.read_bytes()) if path.is_absolute() and path.is_file() else {}

    def config(self) -> Any:
        """Return the model's transformers config."""
        return self.part(AutoConfig)

    @cached_property
    def preset(self) -> Preset | None:
        """The preset that this is, or that this folder is a copy of, by its name or by its weights."""
        if not Path(self.name).is_absolute():
            return find_preset(self.name)
        architecture = self.config().model_type
        alike = [preset for preset in PRESETS.values() if preset.architecture == architecture]
        if named := [preset for preset in alike if same_model(preset.hub_id, self.name)]:
            return named[0]
        size = sum(path.stat().st_size for path in Path(self.name).glob("*.safetensors"))
        known = [preset for preset in alike if size <= SMALL_MODEL_BYTES and preset.fingerprint]
        return next((preset for preset in known if self.fingerprint.startswith(str(preset.fingerprint))), None)

    @cached_property
    def fingerprint(self) -> str:
        """The fingerprint of the weights as they are stored, before any quantization."""
        return weights_fingerprint(find_decoder(self.model("auto", torch.device("cpu"))))

    def processor(self, image_settings: dict[str, Any] | None = None, frames: int = 8) -> Any:
        """Return the processor with the preset's image settings, and then the user's, for videos of `frames` frames."""
        processor = self.part(AutoProcessor)
        if not getattr(processor, "image_processor", None) or not processor.chat_template:
            raise MogrError(f"{self.name} is not an image-text-to-text model with a chat template")
        if find_family(self.config()).limits_each_frame:
            frames = 1
        processor = self._with_defaults(processor, frames)
        return with_settings(processor, image_settings, frames) if image_settings else processor

    def _with_defaults(self, processor: Any, frames: int) -> Any:
        if self.metadata:
            return with_defaults(processor, trained_image_settings(self.metadata) or {}, frames, cap_pixels=False)
        return with_defaults(processor, dict(self.preset.image_settings if self.preset else ()), frames)

    def model(
        self,
        dtype: torch.dtype | str,
        device: torch.device,
        auto_class: Any = AutoModelForImageTextToText,
        unused: tuple[str, ...] = (),
        quantize: str | None = None,
    ) -> Any:
        """Load the weights, from safetensors only. A weight that the files lack is an error.

        Args:
            dtype: The dtype to load them in, or "auto" for the stored one.
            device: The device to put them on.
            auto_class: The transformers class that builds the model.
            unused: The beginnings of the names of weights that may be missing.
            quantize: "4bit" or "8bit", to quantize the language model.
        """
        transformers.logging.disable_progress_bar()
        options: dict[str, Any] = {"dtype": dtype, "device_map": device, "use_safetensors": True}
        if quantize and isinstance(dtype, torch.dtype):
            options["quantization_config"] = quantization_config(quantize, auto_class, self.config(), dtype)
        # Hub kernels are downloaded code, which fails offline, and those for inference give no gradients.
        model, report = self.part(auto_class, use_kernels=False, output_loading_info=True, **options)
        if missing := [name for name in report["missing_keys"] if not name.startswith(unused)]:
            raise MogrError(f"{self.name} has no weights for {len(missing)} parameters, such as {min(missing)}")
        keep_trainable(model)
        if device.type == "cuda":
            avoid_cudnn_attention(model)
        return model

    def part(self, auto_class: Any, **options: Any) -> Any:
        """Load one part of the model with `auto_class.from_pretrained`, which is given `options` too."""
        version = {} if Path(self.name).is_absolute() else {"revision": self.revision}
        with _explained(self.name):
            return auto_class.from_pretrained(self.name, trust_remote_code=False, **version, **options)


@dataclass(frozen=True)
class InMemorySource(ModelSource):
    """A model that the user has loaded. It hands out copies, and its revision is a hash of its contents."""

    given: InMemoryModel

    @classmethod
    def of(cls, given: InMemoryModel) -> "InMemorySource":
        """Return the source of the model as it is now."""
        tokenizer = getattr(given.processor, "tokenizer", given.processor)
        settings = given.processor.to_dict() if tokenizer is not given.processor else None
        words = [given.processor.chat_template, sorted(tokenizer.get_vocab().items())]
        contents = [modules_digest(given.model.named_modules()), given.model.config.to_json_string(), settings, words]
        revision = hashlib.sha256(json.dumps(contents, sort_keys=True, default=str).encode()).hexdigest()
        return cls(str(given), revision, given)

    @property
    def quantization(self) -> str | None:
        """How the model is quantized, such as `4bit`, if it is."""
        model = self.given.model
        method = getattr(model, "quantization_method", None)
        bits = (each for each in ("4bit", "8bit") if getattr(model, f"is_loaded_in_{each}", False))
        return next(bits, getattr(method, "value", method))

    @cached_property
    def fingerprint(self) -> str:
        """The fingerprint of the model's weights or, if they are quantized, of those in its files."""
        if self.quantization:
            with suppress(MogrError):
                return find_source(self.name).fingerprint
        return weights_fingerprint(find_decoder(self.given.model))

    def config(self) -> Any:
        """Return the model's transformers config."""
        return self.given.model.config

    def part(self, auto_class: Any, **options: Any) -> Any:
        """Return a copy of the processor, since using one changes its tokenizer's settings."""
        processor = self.given.processor
        return copy.deepcopy(processor if auto_class is AutoProcessor else getattr(processor, "tokenizer", processor))

    def model(self, *_: Any, **__: Any) -> Any:
        """Return a copy that shares the model's weights, in the model's own dtype and on its own device."""
        return self.shared_copy().model

    def shared_copy(self) -> SharedCopy:
        """Return such a copy together with the means to keep it up to date."""
        shared = SharedCopy(self.given.model)
        if shared.model.device.type == "cuda":
            avoid_cudnn_attention(shared.model)
        return shared

    def _with_defaults(self, processor: Any, frames: int) -> Any:
        """The user's processor shows images as the user set it to, whatever a preset says."""
        if self.config().get_text_config() is self.config():
            raise MogrError(f"{self.name} is a language model, and this needs an image-text-to-text one")
        return with_defaults(processor, {}, frames, cap_pixels=False)


def weights_fingerprint(decoder: torch.nn.Module) -> str:
    """Tell models apart, whatever their folder or dtype, by the signs of a sample of the decoder's weights."""
    signs = hashlib.sha256()
    for name, weight in decoder.named_parameters():
        if "lora_" not in name:
            signs.update(weight.flatten()[:16384].signbit().cpu().numpy().tobytes())
    return signs.hexdigest()


def find_source(model: str, revision: str | None = None) -> ModelSource:
    """Find a preset, a hub id or a folder, and pin a hub model to the commit that `revision` names."""
    if isinstance(model, InMemoryModel):
        return InMemorySource.of(model)
    folder = Path(model).expanduser()
    preset = find_preset(model)
    if not preset and folder.is_dir():
        if not (folder / "config.json").is_file():
            advice = ": it is an adapter, for --adapter" if (folder / "adapter_config.json").exists() else ""
            raise MogrError(f"the folder {model} holds no model (no config.json){advice}")
        files = [(path.name, path.stat()) for path in sorted(folder.iterdir()) if path.is_file()]
        listing = [folder.resolve(), *((name, status.st_size, status.st_mtime_ns) for name, status in files)]
        return ModelSource(str(folder.resolve()), hashlib.sha256(repr(listing).encode()).hexdigest())
    name = preset.hub_id if preset else model
    if name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise MogrError(f"unknown model {model!r}: give a hub id, a folder, or one of {', '.join(PRESETS)}")
    with _explained(name):
        return ModelSource(name, Path(str(cached_file(name, "config.json", revision=revision))).parent.name)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        advice = "add --quantize 4bit or, in evaluate and train-vector, split it over several by --devices and --fsdp"
        raise MogrError(f"{name} does not fit in the device's memory: {advice}") from None
    except (OSError, ValueError, ImportError, SafetensorError) as error:
        raise MogrError(f"cannot load the model {name}: {str(error).strip().splitlines()[0]}") from error

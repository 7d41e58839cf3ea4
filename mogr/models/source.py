"""Finds a model's files, and opens them without pickles or remote code."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForImageTextToText, AutoProcessor
from transformers.utils import cached_file

from mogr.errors import MogrError
from mogr.models.presets import PRESETS, find_preset

FACTS = "mogr.json"
QWEN_MAX_PIXELS = 1024 * 1024


@dataclass(frozen=True)
class Source:
    name: str
    """A hub id, or a folder's absolute path."""
    revision: str
    """The hub commit, or a hash of the folder's listing, which changes whenever a file does."""

    @property
    def facts(self) -> dict[str, Any]:
        """What `mogr export --merge` recorded, if it wrote this folder."""
        path = Path(self.name, FACTS)
        return json.loads(path.read_bytes()) if path.is_absolute() and path.is_file() else {}

    def config(self) -> Any:
        return self.part(AutoConfig)

    def processor(self, image_settings: dict[str, Any] | None = None) -> Any:
        model_type = self.config().model_type
        processor = self.part(AutoProcessor)
        if not getattr(processor, "image_processor", None) or not processor.chat_template:
            raise MogrError(f"{self.name} is not an image-text-to-text model with a chat template")
        if model_type in ("idefics3", "smolvlm") and not self.facts:
            processor.image_processor.do_image_splitting = False  # One tile instead of up to 17.
        if model_type in ("qwen2_vl", "qwen2_5_vl") and not self.facts:
            for part in (processor.image_processor, processor.video_processor):
                part.size.longest_edge = min(part.size.longest_edge, QWEN_MAX_PIXELS)
        if image_settings:
            known = processor.image_processor.to_dict()
            if unknown := image_settings.keys() - known.keys():
                raise MogrError(f"no image setting is called {min(unknown)}: {self.name} has {', '.join(known)}")
            processor.image_processor = processor.image_processor.from_dict(known | image_settings)
        return processor

    def model(
        self,
        dtype: torch.dtype,
        device: torch.device,
        auto_class: Any = AutoModelForImageTextToText,
        unused: tuple[str, ...] = (),
    ) -> Any:
        """Every weight must be in its files, but for those whose names start as one of `unused`."""
        transformers.logging.disable_progress_bar()
        options = {"dtype": dtype, "device_map": device, "use_safetensors": True, "output_loading_info": True}
        model, report = self.part(auto_class, **options)
        if missing := [name for name in report["missing_keys"] if not name.startswith(unused)]:
            raise MogrError(f"{self.name} has no weights for {len(missing)} parameters, such as {min(missing)}")
        return model

    def part(self, auto_class: Any, **options: Any) -> Any:
        version = {} if Path(self.name).is_absolute() else {"revision": self.revision}
        with _explained(self.name):
            return auto_class.from_pretrained(self.name, trust_remote_code=False, **version, **options)


def find_source(model: str, revision: str | None = None) -> Source:
    folder = Path(model).expanduser()
    preset = find_preset(model)
    if not preset and folder.is_dir():
        if not (folder / "config.json").is_file():
            advice = ": it is an adapter, for --adapter" if (folder / "adapter_config.json").exists() else ""
            raise MogrError(f"the folder {model} holds no model (no config.json){advice}")
        files = [(path.name, path.stat()) for path in sorted(folder.iterdir()) if path.is_file()]
        listing = [folder.resolve(), *((name, status.st_size, status.st_mtime_ns) for name, status in files)]
        return Source(str(folder.resolve()), hashlib.sha256(repr(listing).encode()).hexdigest())
    name = preset.hub_id if preset else model
    if name.count("/") != 1 or name.startswith((".", "/", "~")):
        raise MogrError(f"unknown model {model!r}: give a hub id, a folder, or one of {', '.join(PRESETS)}")
    with _explained(name):
        return Source(name, Path(str(cached_file(name, "config.json", revision=revision))).parent.name)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        advice = "evaluate and train-vector can split a model over several, with --devices and --fsdp"
        raise MogrError(f"{name} does not fit in the device's memory: {advice}") from None
    except (OSError, ValueError, SafetensorError) as error:
        raise MogrError(f"cannot load the model {name}: {str(error).strip().splitlines()[0]}") from error

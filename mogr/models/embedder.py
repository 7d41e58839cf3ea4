"""The sentence encoder, which runs through sentence-transformers with the model's own settings."""

import hashlib
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from huggingface_hub import get_cached_repo_tree, snapshot_download
from huggingface_hub.errors import CachedRepoTreeNotFoundError
from safetensors import SafetensorError
from torch import Tensor

from mogr.errors import MogrError
from mogr.models import onednn
from mogr.models.devices import avoid_cudnn_attention, pick_device
from mogr.models.embedding_store import EmbeddingStore, text_batch_size
from mogr.models.memory import in_batches
from mogr.models.source import find_source

STORE_VERSION = 2
"""Raise it when a change to the encoding changes the vectors."""
DOWNLOADED_FILES = ["*.json", "*.txt", "*.model", "*.safetensors"]


class Embedder:
    """Turns texts into unit vectors. The model is not loaded until a vector is missing from the store.

    Pooling, case, the longest input and any further layers follow the model's sentence-transformers settings. A
    transformers model that has no such settings is mean-pooled.

    Args:
        model: A hub id or a folder. Its weights must be safetensors files.
        device: Such as cpu or cuda:1. By default, the best one that is available.
        keep: Whether to keep the vectors on disk for later runs.
    """

    def __init__(self, model: str, *, device: str | None = None, keep: bool = True) -> None:
        self.source = find_source(str(model))
        self.device = pick_device(device)
        self.batch_size = text_batch_size(self.device)
        self.version = f"{self._revision()}-{STORE_VERSION}"
        """Changes whenever the vectors may."""
        self.store = EmbeddingStore(self.version, keep=keep)

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each text, as an array of shape [texts, d]."""
        task = f"{Path(self.source.name).name[:24]}: texts"
        return self.store.get_or_compute(texts, texts, self._encode, self.batch_size, task)

    def uncached_texts(self, texts: Sequence[str]) -> Tensor:
        """Return the same vectors as `texts`, without storing them. A whole corpus would fill memory and disk."""
        distinct = sorted(set(texts), key=lambda text: (len(text), text))
        vectors = torch.cat([part for _, part in in_batches(self._encode, distinct, self.batch_size)]).cpu()
        rows = {text: row for row, text in enumerate(distinct)}
        return vectors[[rows[text] for text in texts]]

    @cached_property
    def model(self) -> Any:
        """The `SentenceTransformer`, which is loaded on first use."""
        transformers.logging.disable_progress_bar()
        try:
            model = _load(self._folder(), self.device)
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            reason = str(error).strip().partition("\n")[0]
            raise MogrError(f"cannot load the encoder {self.source.name}: {reason}") from error
        if model.transformers_model is not None:
            # sentence-transformers fills missing weights with random ones, whereas this load refuses them.
            self.source.model("auto", torch.device("meta"), type(model.transformers_model), unused=("pooler.",))
        onednn.speed_up(model)
        if self.device.type == "cuda":
            avoid_cudnn_attention(model)
        return model.requires_grad_(False)

    def _encode(self, texts: list[str]) -> Tensor:
        return self.model.encode(
            texts, batch_size=len(texts), convert_to_tensor=True, normalize_embeddings=True, show_progress_bar=False
        )

    def _folder(self) -> str:
        if Path(self.source.name).is_absolute():
            return self.source.name
        folder = str(
            snapshot_download(self.source.name, revision=self.source.revision, allow_patterns=DOWNLOADED_FILES)
        )
        # Offline, a cache that transformers filled lacks the model's settings, and would pass for a mean-pooled model.
        if not Path(folder, "modules.json").exists():
            try:
                get_cached_repo_tree(self.source.name, revision=self.source.revision)
            except CachedRepoTreeNotFoundError:
                raise OSError("its settings have not been downloaded: run once online, or give its folder") from None
        return folder

    def _revision(self) -> str:
        """A folder's revision leaves out its subfolders, which is where the pooling and further layers are kept."""
        if not Path(self.source.name).is_absolute():
            return self.source.revision
        files = sorted(path for path in Path(self.source.name).glob("[!.]*/*") if path.is_file())
        listing = [(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        return hashlib.sha256(repr([self.source.revision, listing]).encode()).hexdigest()


def _load(folder: str, device: torch.device) -> Any:
    from sentence_transformers import SentenceTransformer  # It takes seconds to import.

    # `use_safetensors` reaches only the transformer. The other modules would fall back to a pickle.
    for parent, _, names in os.walk(folder, followlinks=True):
        if "pytorch_model.bin" in names and "model.safetensors" not in names:
            raise ValueError(f"the weights in {parent} are a pickle, and mogr opens only safetensors files")
    model = SentenceTransformer(
        folder,
        device=str(device),
        local_files_only=True,
        trust_remote_code=False,
        model_kwargs={"dtype": torch.float32, "use_safetensors": True, "use_kernels": False},
        processor_kwargs={"split_special_tokens": True},  # A user's "[SEP]" is text, and no separator.
    )
    # A multimodal encoder would open any option or caption that looks like a file's name or a web address.
    if model.modalities != ["text"]:
        raise ValueError("it must be a sentence encoder that takes plain text and nothing else")
    return model

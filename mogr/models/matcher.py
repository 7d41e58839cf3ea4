"""The image-text matcher: SigLIP or CLIP."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoImageProcessor, AutoModel, AutoTokenizer

from mogr.data.image import Image, Images, large_images_in_turn
from mogr.data.item import Media, MediaFile
from mogr.data.media import THREADS
from mogr.errors import MogrError
from mogr.models.devices import pick_device
from mogr.models.embedding_store import EmbeddingStore, text_batch_size
from mogr.models.pictures import pictures, pictures_key
from mogr.models.pretrained import Pretrained

STORE_VERSION = 1
"""Raise it when a change to the encoding changes the vectors."""
# SigLIP reads its last position, padding or not, so every text must be padded as it was in training.
PADDING = {"clip": "longest", "siglip": "max_length", "siglip2": "max_length"}
# SigLIP's config inherits two token ids from CLIP's that it never uses, and transformers warns of them at every load.
logging.getLogger("transformers.configuration_utils").addFilter(lambda note: "got 4940" not in note.getMessage())


class Matcher:
    """Embeds texts, images and videos in one space, where the dot product of two vectors is their cosine similarity.

    The model is not loaded until a vector is missing from the store.

    Args:
        model: The hub id or folder of a SigLIP or CLIP model.
        frames: How many frames to take from a video.
        device: Such as cpu or cuda:1. By default, the best one that is available.
        keep: Whether to keep the vectors on disk for later runs.
    """

    def __init__(self, model: str, *, frames: int = 8, device: str | None = None, keep: bool = True) -> None:
        self.source = Pretrained.find(model)
        self.config = self.source.config()
        if self.config.model_type not in PADDING:
            raise MogrError(f"the matcher must be a CLIP or SigLIP model, and {model} is {self.config.model_type}")
        self.frames = frames
        self.device = pick_device(device)
        self.batch_size = text_batch_size(self.device)
        self.store = EmbeddingStore(f"{self.source.revision}-{STORE_VERSION}", keep=keep)
        self._label = Path(self.source.name).name[:24]

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return a unit vector for each text, as an array of shape [texts, d].

        The texts are lower-cased and their spacing is collapsed, as it was when these models were trained.
        """
        lowered = [" ".join(text.lower().split()) for text in texts]
        keys = [f"text {text}" for text in lowered]
        return self.store.get_or_compute(keys, lowered, self._encode_texts, self.batch_size, f"{self._label}: texts")

    def media(self, media: Sequence[Media]) -> np.ndarray:
        """Return a unit vector for each image or video, of shape [media, d].

        A video is the mean of its frames, and a question's several images are the mean of theirs.
        """
        groups = [each if isinstance(each, Images) else (each,) for each in media]
        vectors = self._files([file for group in groups for file in group])
        if len(vectors) == len(media):
            return vectors
        sums = np.add.reduceat(vectors, np.cumsum([0, *map(len, groups[:-1])]))
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def _files(self, media: Sequence[MediaFile]) -> np.ndarray:
        keys = [f"media {pictures_key(each, self.frames)}" for each in media]
        weight = 2 if all(isinstance(each, Image) for each in media) else 2 * self.frames
        batch_size = max(1, self.batch_size // weight)
        return self.store.get_or_compute(keys, media, self._encode_media, batch_size, f"{self._label}: images")

    @cached_property
    def model(self) -> Any:
        """The transformers model, which is loaded on first use."""
        return self.source.frozen(AutoModel, torch.float32, self.device)

    @cached_property
    def tokenizer(self) -> Any:
        """The model's tokenizer, which reads a special token in a user's text as ordinary text."""
        return self.source.part(AutoTokenizer, split_special_tokens=True)

    @cached_property
    def image_processor(self) -> Any:
        """The model's image processor."""
        return self.source.part(AutoImageProcessor)

    def _encode_texts(self, texts: list[str]) -> Tensor:
        padding, length = PADDING[self.config.model_type], self.config.text_config.max_position_embeddings
        inputs = self.tokenizer(texts, padding=padding, truncation=True, max_length=length, return_tensors="pt")
        return self.model.get_text_features(input_ids=inputs["input_ids"].to(self.device)).pooler_output

    def _encode_media(self, media: list[MediaFile]) -> Tensor:
        process = self.image_processor
        with ThreadPoolExecutor(THREADS) as threads:
            load = large_images_in_turn()(lambda each: process(pictures(each, self.frames), return_tensors="pt"))
            parts = list(threads.map(load, media))
        inputs = {name: torch.cat([part[name] for part in parts]).to(self.device) for name in parts[0]}
        frames = torch.nn.functional.normalize(self.model.get_image_features(**inputs).pooler_output, dim=-1)
        return torch.stack([clip.mean(0) for clip in frames.split([len(part["pixel_values"]) for part in parts])])

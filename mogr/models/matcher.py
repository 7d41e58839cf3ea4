"""The image-text matcher: SigLIP or CLIP."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoImageProcessor

from mogr.data.image import Image
from mogr.data.item import Media
from mogr.data.media import THREADS
from mogr.errors import MogrError
from mogr.models.embedder import Embedder
from mogr.models.pictures import pictures, pictures_key

# SigLIP reads its last position, padding or not, so every text must be padded as it was in training.
PADDING = {"clip": "longest", "siglip": "max_length", "siglip2": "max_length"}
# SigLIP's config inherits two token ids from CLIP's that it never uses, and transformers warns of them at every load.
logging.getLogger("transformers.configuration_utils").addFilter(lambda note: "got 4940" not in note.getMessage())


class Matcher(Embedder):
    """Texts and pictures in one space, where a dot product says how alike they are."""

    def __init__(self, model: str, *, frames: int = 8, device: str | None = None, keep: bool = True) -> None:
        super().__init__(model, device=device, keep=keep)
        self.frames = frames
        self.config = self.source.config()
        if self.config.model_type not in PADDING:
            raise MogrError(f"the matcher must be a CLIP or SigLIP model, and {model} is {self.config.model_type}")

    def media(self, media: Sequence[Media]) -> np.ndarray:
        """[media, d]. A video is the mean of its frames."""
        keys = [f"media {pictures_key(each, self.frames)}" for each in media]
        weight = 2 if all(isinstance(each, Image) for each in media) else 2 * self.frames
        return self._vectors(keys, media, self._encode_media, max(1, self.batch_size // weight), "images")

    @cached_property
    def image_processor(self) -> Any:
        return self.source.part(AutoImageProcessor)

    def _encode_texts(self, texts: list[str]) -> Tensor:
        length = self.config.text_config.max_position_embeddings
        inputs = self._tokenized(texts, PADDING[self.config.model_type], length)
        return self.model.get_text_features(input_ids=inputs["input_ids"]).pooler_output

    def _encode_media(self, media: list[Media]) -> Tensor:
        process = self.image_processor
        with ThreadPoolExecutor(THREADS) as threads:
            parts = list(threads.map(lambda each: process(pictures(each, self.frames), return_tensors="pt"), media))
        inputs = {name: torch.cat([part[name] for part in parts]).to(self.device) for name in parts[0]}
        frames = torch.nn.functional.normalize(self.model.get_image_features(**inputs).pooler_output, dim=-1)
        return torch.stack([clip.mean(0) for clip in frames.split([len(part["pixel_values"]) for part in parts])])

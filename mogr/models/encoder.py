"""Runs the frozen vision tower, once for each image or video."""

import hashlib
import json
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from transformers import BatchFeature
from transformers.video_utils import VideoMetadata

from mogr.data.image import Image
from mogr.data.item import Item, Media
from mogr.errors import MogrError
from mogr.models.conditions import View
from mogr.models.features import FeatureCache, Features
from mogr.models.template import Template

CACHE_VERSION = 1
"""Raise it when decoding or encoding changes what an entry would hold."""
LOADERS = min(8, max(1, (os.cpu_count() or 1) // 2))
DECODER_TENSORS = {"input_ids", "inputs_embeds", "position_ids", "attention_mask", "cache_position"}


class _ReachedDecoder(Exception):
    pass


class Encoder:
    """Lets the model run until it calls its decoder, and keeps what it passes for the media tokens.

    So no family's tiling, merging or rotary layout is written out here. Each image has a pass of its own, so that
    an entry never depends on which other images were encoded beside it.
    """

    def __init__(self, model: Any, template: Template, revision: str, cache: FeatureCache) -> None:
        self.model = model
        self.template = template
        self.cache = cache
        ids = (getattr(model.config, name, None) for name in ("image_token_id", "video_token_id"))
        self.media_token_ids = torch.tensor([token for token in ids if token is not None])
        recipe = [CACHE_VERSION, transformers.__version__, revision, model.dtype, template.processor.to_dict()]
        self._recipe = json.dumps(recipe, sort_keys=True, default=str)

    def features(self, items: Iterable[Item]) -> dict[Media, Features]:
        """The features of every item's media, from the cache where it has them."""
        keys: dict[Media, str] = {}
        owners: dict[str, Item] = {}
        for item in items:
            if item.media and item.media not in keys:
                with item.blamed():
                    keys[item.media] = self._key(item.media)
                owners.setdefault(keys[item.media], item)
        found = {key: entry for key in owners if (entry := self.cache.get(key))}
        missing = [key for key in owners if key not in found]
        for key, inputs in zip(missing, self._load_ahead([owners[key] for key in missing]), strict=True):
            found[key] = self._encode(key, inputs)
            self.cache.put(found[key])
        return {media: found[key] for media, key in keys.items()}

    def process(self, text: str, media: Media | None) -> BatchFeature:
        """The processor's own output for a rendered prompt, from pixels."""
        inputs = self.template.processor(
            text=[text],
            **(self._pixels(media) if media else {}),
            add_special_tokens=self.template.needs_special_tokens(text),
            return_text_replacement_offsets=True,
            return_tensors="pt",
        )
        # Pixels alone take the model's dtype: rounding a video's frame interval would move its positions.
        inputs.update({name: value.to(self.model.dtype) for name, value in inputs.items() if "pixel_values" in name})
        return inputs

    def _key(self, media: Media) -> str:
        frames = None if isinstance(media, Image) else self.template.frames
        return hashlib.sha256(f"{self._recipe} {media.digest} {frames}".encode()).hexdigest()

    def _pixels(self, media: Media) -> dict[str, Any]:
        if isinstance(media, Image):
            return {"images": [[media.load()]]}
        frames = media.load(self.template.frames)
        if self.template.slots(media) != ["video"]:
            return {"images": [frames.pictures]}
        # Processors work out times from frame numbers, so describe the clip as one frame a millisecond.
        clock = VideoMetadata(
            total_num_frames=max(1, round(frames.duration * 1000)),
            fps=1000,
            duration=frames.duration,
            frames_indices=[round(time * 1000) for time in frames.times],
        )
        video = np.array(frames.pictures).transpose(0, 3, 1, 2)
        return {"videos": [video], "video_metadata": [clock], "do_sample_frames": False}

    def _load_ahead(self, items: Sequence[Item]) -> Iterator[BatchFeature]:
        """Decode and preprocess on threads, a few items ahead of the model."""

        def load(item: Item) -> BatchFeature:
            try:
                return self.process(self.template.render(View("", item.media, "?")), item.media)
            except ValueError as error:
                raise item.error(str(error)) from error

        with ThreadPoolExecutor(LOADERS) as pool:
            pending: deque[Future[BatchFeature]] = deque()
            for item in items:
                pending.append(pool.submit(load, item))
                if len(pending) > LOADERS:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    @torch.no_grad()
    def _encode(self, key: str, inputs: BatchFeature) -> Features:
        expansions = [(slot["text"], slot["replacement"]) for slot in inputs.pop("text_replacement_offsets")[0]]
        places = torch.isin(inputs["input_ids"][0], self.media_token_ids).nonzero()[:, 0]
        passed = self._decoder_arguments(inputs.to(self.model.device))
        length = inputs["input_ids"].shape[1]
        positions = torch.arange(length) if passed.get("position_ids") is None else passed["position_ids"].cpu()
        span = positions.reshape(-1, length)[:, places[0] : places[-1] + 2]
        return Features(key, expansions, passed["inputs_embeds"][0, places].cpu(), span - span[:, :1])

    def _decoder_arguments(self, inputs: BatchFeature) -> dict[str, Any]:
        passed: dict[str, Any] = {}

        def stop(_module: Any, _arguments: Any, keywords: dict[str, Any]) -> None:
            passed.update(keywords)
            raise _ReachedDecoder

        with self.model.get_decoder().register_forward_pre_hook(stop, with_kwargs=True), suppress(_ReachedDecoder):
            self.model(**inputs, use_cache=False)
        if others := {name for name, value in passed.items() if isinstance(value, Tensor | list)} - DECODER_TENSORS:
            raise MogrError(f"it feeds its decoder more than embeddings ({', '.join(sorted(others))})")
        return passed

"""Decodes images and video and runs the model's processor on them, on threads, ahead of the model."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import BatchFeature
from transformers.video_utils import VideoMetadata

from mogr.data.image import Image, large_images_in_turn
from mogr.data.item import Item, MediaFile
from mogr.models.conditions import View
from mogr.models.image_settings import fitted
from mogr.models.template import Template

LOADERS = min(8, max(1, (os.cpu_count() or 1) // 2))


class ShownMedia(NamedTuple):
    """The images or the video of one prompt, in order, and the item that an error about them names."""

    item: Item
    media: tuple[MediaFile, ...]


class Preprocessor:
    """Turns text and media into the inputs of a model's own forward, on the CPU.

    Args:
        template: The model's chat template, with its processor.
        dtype: The dtype in which the model takes pixels.
    """

    def __init__(self, template: Template, dtype: torch.dtype) -> None:
        self.template = template
        self.dtype = dtype
        self.threads = ThreadPoolExecutor(LOADERS)
        self._prefetched: dict[tuple[MediaFile, ...], Future[BatchFeature | None]] = {}

    def process(self, text: str, media: Sequence[MediaFile], **options: Any) -> BatchFeature:
        """Return the processor's own output for a rendered prompt and its media. `options` go to the processor."""
        inputs = self.template.processor(
            text=[text],
            **(self._pixels(media) if media else {}),
            add_special_tokens=self.template.needs_special_tokens(text),
            padding=False,  # Turning it on changes the tokenizer, which fails while another thread is using it.
            return_tensors="pt",
            **options,
        )
        # Pixels alone take the model's dtype: rounding a video's frame interval would move its positions.
        for name, value in inputs.items():
            if ("pixel_values" in name or "patches" in name) and torch.is_floating_point(value):
                inputs[name] = value.to(self.dtype)
        return inputs

    def without_text(self, media: Sequence[MediaFile]) -> BatchFeature:
        """Return the output for a prompt of nothing but the media, which says what each placeholder turned into."""
        return self.process(self.template.render(View((*media, "?"))), media, return_text_replacement_offsets=True)

    def outputs(self, shown: Sequence[ShownMedia], texts: Sequence[str] | None = None) -> Iterator[BatchFeature]:
        """Yield the output for each prompt's media, with its text if `texts` are given, a few ahead of the caller."""
        self._settle_tokenizer()
        pending: deque[tuple[ShownMedia, Future[Any]]] = deque()

        def oldest() -> BatchFeature:
            each, future = pending.popleft()
            return future.result() or self._load(each)  # A prefetch skips what was in the cache at that time.

        for at, each in enumerate(shown):
            started = None if texts else self._prefetched.pop(each.media, None)
            pending.append((each, started or self.threads.submit(self._load, each, texts[at] if texts else None)))
            if len(pending) > LOADERS:
                yield oldest()
        while pending:
            yield oldest()

    def prefetch(self, shown: Sequence[ShownMedia], is_cached: Callable[[MediaFile], bool]) -> None:
        """Start on the media that `outputs` will be asked for, and drop any others that an earlier call started."""

        def load(each: ShownMedia) -> BatchFeature | None:
            return None if all(map(is_cached, each.media)) else self._load(each)

        self._settle_tokenizer()
        earlier, self._prefetched = self._prefetched, {}
        for each in shown:
            if each.media not in self._prefetched:
                started = earlier.pop(each.media) if each.media in earlier else self.threads.submit(load, each)
                self._prefetched[each.media] = started
        for future in earlier.values():
            future.cancel()

    def _settle_tokenizer(self) -> None:
        """One call turns off any padding that other code has left on, before threads could race to do so."""
        self.template.token_ids("?")

    def _load(self, shown: ShownMedia, text: str | None = None) -> BatchFeature:
        try:
            with shown.item.error_context(), large_images_in_turn():
                return self.without_text(shown.media) if text is None else self.process(text, shown.media)
        except ValueError as error:
            raise shown.item.error(str(error)) from error

    def _pixels(self, files: Sequence[MediaFile]) -> dict[str, Any]:
        processor, media = self.template.processor, files[0]
        if isinstance(media, Image):
            return {"images": [[fitted(each.load(), processor) for each in files if isinstance(each, Image)]]}
        frames = media.load(self.template.frames)
        pictures = [fitted(picture, processor) for picture in frames.pictures]
        if self.template.slots(media) != ["video"]:
            return {"images": [pictures]}
        # Processors work out times from frame numbers, so describe the clip as one frame a millisecond.
        clock = VideoMetadata(
            total_num_frames=max(1, round(frames.duration * 1000)),
            fps=1000,
            duration=frames.duration,
            frames_indices=[round(time * 1000) for time in frames.times],
        )
        video = np.array(pictures).transpose(0, 3, 1, 2)
        return {"videos": [video], "video_metadata": [clock], "do_sample_frames": False}

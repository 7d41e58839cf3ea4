"""Runs the frozen vision tower once for each image or video, and turns prompts into the decoder's inputs."""

import hashlib
import inspect
import json
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import torch
import transformers
from torch import Tensor
from transformers import BatchFeature
from transformers.video_utils import VideoMetadata

from mogr.data.image import Image
from mogr.data.item import Item, MediaFile
from mogr.models.batching import Batch
from mogr.models.conditions import View
from mogr.models.features import FeatureCache, Features
from mogr.models.image_settings import padded
from mogr.models.memory import LESS_MEMORY, within_memory
from mogr.models.prompt import Prompt
from mogr.models.structure import find_decoder
from mogr.models.template import Template

CACHE_VERSION = 1
"""Raise it when decoding or encoding changes what an entry would hold."""
LOADERS = min(8, max(1, (os.cpu_count() or 1) // 2))
TRIAL_SIZES = ((700, 500), (300, 800))
"""Two pictures with which to find out whether a processor treats an image differently beside another."""


class ShownMedia(NamedTuple):
    """The images or the video of one prompt, in order, and the item that an error about them names."""

    item: Item
    media: tuple[MediaFile, ...]


class _ReachedDecoder(Exception):
    pass


class Encoder(ABC):
    """One way from text and media to the decoder's inputs. `mogr.models.checks` picks the fastest that is exact.

    Each image has a pass of its own, so that a cache entry never depends on the images encoded beside it.
    """

    name: str
    """What this way of running the model is called."""

    def __init__(self, model: Any, template: Template, revision: str, cache: FeatureCache) -> None:
        self.model = model
        self.template = template
        self.revision = revision
        """Names the weights that shape the features."""
        self.cache = cache
        self.can_batch = True
        """Whether prompts give the same result together as alone."""
        self.can_share = False
        """Whether they also do when they are packed into one row, and share their common beginning."""
        self.adapter_key = ""
        """Names the adapter and its strength, while one that changes the vision tower is on."""
        ids = (getattr(model.config, name, None) for name in ("image_token_id", "video_token_id"))
        self.media_token_ids = torch.tensor([token for token in ids if token is not None], dtype=torch.long)
        recipe = [CACHE_VERSION, transformers.__version__, model.dtype, template.processor.to_dict()]
        self._recipe = json.dumps(recipe, sort_keys=True, default=str)

    @property
    def description(self) -> str:
        """How the model is run, for the line that is printed at load."""
        return self.name if self.can_batch else f"{self.name}, one prompt at a time"

    @abstractmethod
    def batches(self, prompts: Sequence[Prompt], max_tokens: int, *, share: bool) -> Iterator[Batch]:
        """Yield decoder inputs that cover the prompts. Without `share`, each prompt has a row to itself."""

    @abstractmethod
    def encode(self, inputs: BatchFeature, copies: int = 1) -> dict[str, Tensor]:
        """Return what to keep of an image or video, on the CPU, from the processor's output for `copies` of it."""

    def prompts(self, texts: Sequence[str], shown: Sequence[ShownMedia]) -> list[Prompt]:
        """Tokenize rendered texts, each with the media that it shows."""
        copies = [2 if len(each.media) > 1 and not self._treats_images_alike else 1 for each in shown]
        found = {
            count: self._features([each for each, own in zip(shown, copies, strict=True) if own == count], count)
            for count in sorted(set(copies))
        }
        return [
            self.prompt(text, tuple(found[count][media] for media in each.media))
            for text, each, count in zip(texts, shown, copies, strict=True)
        ]

    def prompt(self, text: str, features: tuple[Features, ...]) -> Prompt:
        """Tokenize one rendered text, with its media placeholders expanded."""
        ids = torch.tensor(self.template.token_ids(text, [pair for each in features for pair in each.expansions]))
        return Prompt(text, ids, torch.isin(ids, self.media_token_ids), features)

    def continued(self, prompt: Prompt, text: str, reply: Sequence[int]) -> Prompt:
        """Return the prompt with the tokens of a reply after its own. `text` is the text of both."""
        ids = torch.cat([prompt.ids, torch.tensor(reply, dtype=torch.long)])
        is_media = torch.cat([prompt.is_media, torch.zeros(len(reply), dtype=torch.bool)])
        return replace(prompt, text=text, ids=ids, is_media=is_media, reply_length=prompt.reply_length + len(reply))

    def expansions(self, prompt: Prompt, media: Sequence[MediaFile]) -> list[tuple[str, str]]:
        """Return each of a prompt's media placeholders, and the text that the processor turns it into."""
        if prompt.features or not media:
            return [pair for each in prompt.features for pair in each.expansions]
        return _pop_expansions(self.process(prompt.text, media, return_text_replacement_offsets=True))

    def features(self, items: Iterable[Item]) -> dict[MediaFile, Features]:
        """Return the features of each of the items' images and videos, from the cache where it has them."""
        return self._features([ShownMedia(item, item.media_files) for item in items], copies=1)

    def _features(self, shown: Sequence[ShownMedia], copies: int) -> dict[MediaFile, Features]:
        """With two `copies`, an image is encoded beside itself, as the processor treats one that is not alone."""
        keys: dict[MediaFile, str] = {}
        owners: dict[str, ShownMedia] = {}
        for item, files in shown:
            for media in files:
                if media not in keys:
                    with item.error_context():
                        keys[media] = self._key(media, copies)
                    owners.setdefault(keys[media], ShownMedia(item, (media,) * copies))
        found = {key: entry for key in owners if (entry := self.cache.get(key))}
        missing = [key for key in owners if key not in found]
        texts = [self._bare_text(owners[key].media) for key in missing]
        for key, inputs in zip(missing, self.process_ahead(texts, [owners[key] for key in missing]), strict=True):
            expansions = _pop_expansions(inputs)
            tensors = self._encode_within_memory(inputs, owners[key].item, copies)
            found[key] = Features(key, expansions[: len(expansions) // copies], tensors)
            self.cache.put(found[key])
        return {media: found[key] for media, key in keys.items()}

    def _bare_text(self, media: Sequence[MediaFile]) -> str:
        return self.template.render(View((*media, "?")))

    @cached_property
    def _treats_images_alike(self) -> bool:
        """Whether an image takes the same tokens beside others as alone. LLaVA-OneVision tiles only a lone one."""
        first, second, both = map(_pop_expansions, self._trial_outputs())
        return first + second == both

    def _trial_outputs(self) -> list[BatchFeature]:
        """Return the processor's output for each of two pictures, and for the two together."""
        first, second = (Image.from_pil(PIL.Image.new("RGB", size)) for size in TRIAL_SIZES)
        return [
            self.process(self._bare_text(media), media, return_text_replacement_offsets=True)
            for media in ([first], [second], [first, second])
        ]

    def process(self, text: str, media: Sequence[MediaFile], **options: Any) -> BatchFeature:
        """Return the processor's own output for a rendered prompt and its media. `options` go to the processor."""
        inputs = self.template.processor(
            text=[text],
            **(self._pixels(media) if media else {}),
            add_special_tokens=self.template.needs_special_tokens(text),
            return_tensors="pt",
            **options,
        )
        # Pixels alone take the model's dtype: rounding a video's frame interval would move its positions.
        for name, value in inputs.items():
            if ("pixel_values" in name or "patches" in name) and torch.is_floating_point(value):
                inputs[name] = value.to(self.model.dtype)
        return inputs

    def process_ahead(
        self, texts: Sequence[str], shown: Sequence[ShownMedia], *, offsets: bool = True
    ) -> Iterator[BatchFeature]:
        """Yield the processor's output for each text, decoding on threads a few items ahead of the model.

        Args:
            texts: The rendered prompts.
            shown: The media that each text shows.
            offsets: Whether the output also says what each media placeholder was expanded into.
        """

        def load(text: str, item: Item, media: Sequence[MediaFile]) -> BatchFeature:
            if not media:
                return self.process(text, ())
            try:
                with item.error_context():
                    return self.process(text, media, return_text_replacement_offsets=offsets)
            except ValueError as error:
                raise item.error(str(error)) from error

        with ThreadPoolExecutor(LOADERS) as pool:
            pending: deque[Future[BatchFeature]] = deque()
            for text, (item, media) in zip(texts, shown, strict=True):
                pending.append(pool.submit(load, text, item, media))
                if len(pending) > LOADERS:
                    yield pending.popleft().result()
            yield from (future.result() for future in pending)

    @torch.no_grad()
    def decoder_arguments(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Run the model's own forward until it calls its decoder, and return the arguments of that call.

        So no family's tiling, merging, masks or rotary layout is written out in mogr.
        """
        decoder = find_decoder(self.model)
        passed: dict[str, Any] = {}

        def stop(_module: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
            names = list(inspect.signature(type(decoder).forward).parameters)[1:] if arguments else []
            passed.update(zip(names, arguments, strict=False), **keywords)
            raise _ReachedDecoder

        with decoder.register_forward_pre_hook(stop, with_kwargs=True), suppress(_ReachedDecoder):
            self.model(**inputs, use_cache=False)
        return {name: value for name, value in passed.items() if value is not None and name != "use_cache"}

    def _encode_within_memory(self, inputs: BatchFeature, item: Item, copies: int) -> dict[str, Tensor]:
        attempts = iter([True])  # Freeing cached blocks may be enough, and one image cannot be split.

        def give_up() -> None:
            if not next(attempts, False):
                tokens = f"{inputs['input_ids'].shape[1]:,} tokens"
                raise item.error(f"the device has too little memory to encode its {tokens} of media: {LESS_MEMORY}")

        with torch.no_grad():
            return within_memory(partial(self.encode, inputs, copies), give_up)

    def _key(self, media: MediaFile, copies: int) -> str:
        frames = None if isinstance(media, Image) else self.template.frames
        company = " beside others" if copies > 1 else ""
        key = f"{self._recipe} {self.revision} {media.digest} {frames}{self._variant()}{company}"
        return hashlib.sha256(key.encode()).hexdigest()

    def _variant(self) -> str:
        """Each card and each release of its kernels rounds in its own way, which the check at load would notice."""
        device = self.model.device
        card = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        return self.adapter_key if device.type == "cpu" else f" {card} {torch.__version__}{self.adapter_key}"

    def _pixels(self, files: Sequence[MediaFile]) -> dict[str, Any]:
        processor, media = self.template.processor, files[0]
        if isinstance(media, Image):
            return {"images": [[padded(each.load(), processor) for each in files if isinstance(each, Image)]]}
        frames = media.load(self.template.frames)
        pictures = [padded(picture, processor) for picture in frames.pictures]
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


def _pop_expansions(inputs: BatchFeature) -> list[tuple[str, str]]:
    return [(slot["text"], slot["replacement"]) for slot in inputs.pop("text_replacement_offsets", [[]])[0]]

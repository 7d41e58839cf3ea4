"""Runs the frozen vision tower once for each image or video, and turns prompts into the decoder's inputs."""

import hashlib
import inspect
import json
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import PIL.Image
import torch
import transformers
from torch import Tensor
from transformers import BatchFeature

from mogr.data.image import Image
from mogr.data.item import Item, MediaFile
from mogr.errors import MogrError
from mogr.models.batching import Batch
from mogr.models.features import FeatureCache, Features
from mogr.models.joining import input_shapes, joined
from mogr.models.memory import LESS_MEMORY, free_memory, within_memory
from mogr.models.preprocessing import Preprocessor, ShownMedia
from mogr.models.prompt import Prompt
from mogr.models.structure import find_decoder
from mogr.models.template import Template, expanded

CACHE_VERSION = 1
"""Raise it when decoding or encoding changes what an entry would hold."""
TRIAL_SIZES = ((700, 500), (300, 800))
"""Two pictures with which to find out whether a processor treats an image differently beside another."""
UNSUITED = (MogrError, ValueError, LookupError, AttributeError, TypeError, RuntimeError)
"""What a model raises when it is called in a way that it was not written for."""


class _Uncached(NamedTuple):
    """An image or video on its way to the vision tower."""

    key: str
    shown: ShownMedia
    inputs: BatchFeature
    expansions: list[tuple[str, str]]

    @property
    def tokens(self) -> int:
        return self.inputs["input_ids"].shape[1]


class _ReachedDecoder(Exception):
    pass


class Encoder(ABC):
    """One way from text and media to the decoder's inputs. `mogr.models.checks` picks the fastest that is exact."""

    name: str
    """What this way of running the model is called."""

    def __init__(self, model: Any, template: Template, revision: str, cache: FeatureCache) -> None:
        self.model = model
        self.template = template
        self.revision = revision
        """Names the weights that shape the features."""
        self.cache = cache
        self.preprocessor = Preprocessor(template, model.dtype)
        self.tower_tokens = 0
        """The most tokens of images that go through the vision tower together. With 0, each has a pass of its own."""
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
    def encode(self, inputs: Sequence[BatchFeature], copies: int = 1) -> list[dict[str, Tensor]]:
        """Run the vision tower once, and return what to keep of each image or video, on the CPU.

        Args:
            inputs: The processor's output for each of them. All have the same `input_shapes`.
            copies: How many times each output shows its image.
        """

    def prefetch(self, items: Sequence[Item]) -> None:
        """On a GPU, start to read the media of these items on threads, in place of those of an earlier call."""
        if self.model.device.type != "cpu":  # There the threads would take the model's cores.
            shown = [ShownMedia(item, item.media_files) for item in items if len(item.media_files) == 1]
            variant = self._variant()
            self.preprocessor.prefetch(shown, lambda media: bool(self.cache.get(self._key(media, variant))))

    def prompts(self, texts: Sequence[str], shown: Sequence[ShownMedia]) -> list[Prompt]:
        """Tokenize rendered texts, each with the media that it shows."""
        copies = [2 if len(each.media) > 1 and not self._treats_images_alike else 1 for each in shown]
        found = {
            count: self._features([each for each, own in zip(shown, copies, strict=True) if own == count], count)
            for count in sorted(set(copies))
        }
        features = [
            tuple(found[count][media] for media in each.media) for each, count in zip(shown, copies, strict=True)
        ]
        pairs = ([pair for each in own for pair in each.expansions] for own in features)
        ids = self.template.all_token_ids(list(map(expanded, texts, pairs)))
        return list(map(self.prompt, texts, map(torch.tensor, ids), features))

    def prompt(self, text: str, ids: Tensor, features: tuple[Features, ...]) -> Prompt:
        """Return the prompt for a rendered text, whose tokens have its media placeholders expanded."""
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
        return _pop_expansions(self.preprocessor.process(prompt.text, media, return_text_replacement_offsets=True))

    def features(self, items: Iterable[Item]) -> dict[MediaFile, Features]:
        """Return the features of each of the items' images and videos, from the cache where it has them."""
        return self._features([ShownMedia(item, item.media_files) for item in items], copies=1)

    def _features(self, shown: Sequence[ShownMedia], copies: int) -> dict[MediaFile, Features]:
        """With two `copies`, an image is encoded beside itself, as the processor treats one that is not alone."""
        keys: dict[MediaFile, str] = {}
        owners: dict[str, ShownMedia] = {}
        variant = self._variant() + (" beside others" if copies > 1 else "")
        for item, files in shown:
            for media in files:
                if media not in keys:
                    with item.error_context():
                        keys[media] = self._key(media, variant)
                    owners.setdefault(keys[media], ShownMedia(item, (media,) * copies))
        found = {key: entry for key in owners if (entry := self.cache.get(key))}
        missing = {key: each for key, each in owners.items() if key not in found}
        outputs = zip(missing.items(), self.preprocessor.outputs(list(missing.values())), strict=True)
        uncached = (_Uncached(key, each, inputs, _pop_expansions(inputs)) for (key, each), inputs in outputs)
        writes = []
        for each, tensors in self._encoded(uncached, copies):
            found[each.key] = Features(each.key, each.expansions[: len(each.expansions) // copies], tensors)
            writes.append(self.preprocessor.threads.submit(self.cache.put, found[each.key]))
        for write in writes:
            write.result()
        return {media: found[key] for media, key in keys.items()}

    @cached_property
    def _treats_images_alike(self) -> bool:
        """Whether an image takes the same tokens beside others as alone. LLaVA-OneVision tiles only a lone one."""
        first, second, both = map(_pop_expansions, self._trial_outputs())
        return first + second == both

    def _trial_outputs(self) -> list[BatchFeature]:
        """Return the processor's output for each of two pictures, and for the two together."""
        first, second = (Image.from_pil(PIL.Image.new("RGB", size)) for size in TRIAL_SIZES)
        return [self.preprocessor.without_text(media) for media in ([first], [second], [first, second])]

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

    def _on_device(self, inputs: Sequence[BatchFeature]) -> dict[str, Any]:
        """The inputs as one batch. `BatchFeature.to` works in place, and the originals must stay on the CPU."""
        rows = [BatchFeature(dict(each)).to(self.model.device) for each in inputs]
        return joined(rows, self.template.tokenizer.pad_token_id)

    def _encoded(self, uncached: Iterable[_Uncached], copies: int) -> Iterator[tuple[_Uncached, dict[str, Tensor]]]:
        for group in self._groups(uncached, copies):
            if len(group) == 1:
                yield group[0], self._encode_alone(group[0], copies)
            elif together := self._encode_together(group):
                yield from zip(group, together, strict=True)
            else:
                free_memory()
                yield from self._encoded(group, copies)

    def _groups(self, uncached: Iterable[_Uncached], copies: int) -> Iterator[list[_Uncached]]:
        """Groups are filled in order, so a resumed run cuts what is left where the first run would have."""
        filling: dict[Any, list[_Uncached]] = defaultdict(list)
        for each in uncached:
            if each.tokens >= self.tower_tokens or copies > 1 or not isinstance(each.shown.media[0], Image):
                yield [each]
                continue
            shapes = input_shapes(each.inputs)
            if sum(other.tokens for other in filling[shapes]) + each.tokens > self.tower_tokens:
                yield filling.pop(shapes)
            filling[shapes].append(each)
        yield from filling.values()

    @torch.no_grad()
    def _encode_together(self, group: Sequence[_Uncached]) -> list[dict[str, Tensor]] | None:
        """After a failure the groups get smaller. An image that fails alone then has its own item named."""
        try:
            return self.encode([each.inputs for each in group])
        except torch.OutOfMemoryError:
            self.tower_tokens = min(self.tower_tokens, sum(each.tokens for each in group) // 2)
        except UNSUITED:
            self.tower_tokens = 0
        return None

    @torch.no_grad()
    def _encode_alone(self, each: _Uncached, copies: int) -> dict[str, Tensor]:
        attempts = iter([True])  # Freeing cached blocks may be enough, and one image cannot be split.

        def give_up() -> None:
            if not next(attempts, False):
                fault = f"the device has too little memory to encode its {each.tokens:,} tokens of media"
                raise each.shown.item.error(f"{fault}: {LESS_MEMORY}")

        return within_memory(partial(self.encode, [each.inputs], copies), give_up)[0]

    def _key(self, media: MediaFile, variant: str) -> str:
        frames = None if isinstance(media, Image) else self.template.frames
        return hashlib.sha256(f"{self._recipe} {self.revision} {media.digest} {frames}{variant}".encode()).hexdigest()

    def _variant(self) -> str:
        """Each card and each release of its kernels rounds in its own way."""
        device = self.model.device
        card = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
        return self.adapter_key if device.type == "cpu" else f" {card} {torch.__version__}{self.adapter_key}"


def _pop_expansions(inputs: BatchFeature) -> list[tuple[str, str]]:
    return [(slot["text"], slot["replacement"]) for slot in inputs.pop("text_replacement_offsets", [[]])[0]]

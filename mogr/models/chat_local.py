"""A chat model that runs in this process: a language model or a VLM."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import torch
from transformers import (
    MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
)

from mogr.data.item import MediaFile
from mogr.data.video import Video
from mogr.errors import MogrError
from mogr.models.chat import Chat, Deliver, Reply, Request
from mogr.models.conditions import View
from mogr.models.devices import pick_device, pick_dtype
from mogr.models.image_settings import fitted
from mogr.models.layouts import Layout
from mogr.models.memory import free_memory, in_batches
from mogr.models.pictures import pictures
from mogr.models.pretrained import Pretrained
from mogr.models.reasoning import decode_reply
from mogr.models.template import Template


class LocalChat(Chat):
    """A language model or vision-language model that writes replies in this process. Call `ask` with `Request`s.

    Replies are stored in mogr's cache, and the weights are not loaded until a request has no stored reply.

    Args:
        model: A preset such as `smolvlm-256m`, a hub id or a folder. The model must have a chat template.
        batch_size: The most requests to answer at once. It is lowered if memory runs out.
        frames: How many frames of a video the model is shown, each as an image.
        device: The device to run on, such as `cpu` or `cuda:0`. The default is a GPU if there is one.
        dtype: The precision of the weights, such as `float32` or `bfloat16`. The default suits the device.
        quantize: `4bit` or `8bit` to load the weights quantized, which saves memory.
    """

    def __init__(
        self,
        model: str,
        *,
        batch_size: int = 8,
        frames: int = 8,
        device: str | None = None,
        dtype: str | None = None,
        quantize: str | None = None,
    ) -> None:
        self.source = Pretrained.find(model)
        super().__init__(model, self.source.revision + (quantize or ""), frames)
        self.quantize = quantize
        config = self.source.config()
        self.sees = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        self.context_length: int = getattr(config.get_text_config(), "max_position_embeddings", 2**31)
        self.batch_size = batch_size
        self.device = pick_device(device)
        self.dtype = pick_dtype(dtype, self.device)

    @cached_property
    def model(self) -> Any:
        """The transformers model, which is loaded on first use."""
        kind = AutoModelForImageTextToText if self.sees else AutoModelForCausalLM
        return self.source.frozen(kind, self.dtype, self.device, self.quantize)

    def close(self) -> None:
        """Free the model's memory. Asking again loads it anew."""
        if vars(self).pop("model", None) is not None:
            free_memory()

    @cached_property
    def _turns(self) -> "_Turns":
        processor = self.source.processor() if self.sees else self.source.part(AutoTokenizer)
        if not processor.chat_template:
            raise MogrError(f"{self.name} has no chat template: use an instruction-tuned model")
        return _Turns(processor, self.frames)

    def _answer(self, requests: Sequence[Request], deliver: Deliver) -> None:
        if not self.sees and any(request.shows_media for request in requests):
            raise MogrError(f"{self.name} reads only text, and cannot be shown an image")
        ordered = sorted(requests, key=lambda request: (_batch_key(request), -_characters(request)))
        for _, alike in groupby(ordered, _batch_key):
            for batch, replies in in_batches(self._generate, list(alike), self.batch_size):
                for request, reply in zip(batch, replies, strict=True):
                    deliver(request, reply)

    def _generate(self, batch: Sequence[Request]) -> list[Reply]:
        first, inputs = batch[0], self._turns.inputs(batch).to(self.device)
        length = inputs["input_ids"].shape[1]
        if length + first.max_tokens > self.context_length and len(batch) > 1:
            return [reply for request in batch for reply in self._generate([request])]
        if (room := min(first.max_tokens, self.context_length - length)) < 1:
            return [Reply("", "rejected", reason=f"{length:,} tokens are past the context length")]
        sampling = {"do_sample": True, "temperature": first.temperature, "top_k": 50} if first.temperature else {}
        tokenizer, end_tokens = self._turns.tokenizer, self._turns.end_tokens(self.model.generation_config)
        with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
            torch.manual_seed(int(self._key(first)[:8], 16))
            options = {"do_sample": False, "max_new_tokens": room, "pad_token_id": tokenizer.pad_token_id} | sampling
            written = self.model.generate(**inputs, **options, eos_token_id=end_tokens)[:, length:].cpu()
        is_end = torch.isin(written, torch.tensor(end_tokens))
        replies = []
        prompts, masks = inputs["input_ids"].cpu(), inputs["attention_mask"].cpu()
        for tokens, ends, prompt, mask in zip(written, is_end, prompts, masks, strict=True):
            count = int(ends.int().argmax()) + 1 if ends.any() else len(tokens)
            text = decode_reply(tokenizer, tokens[:count].tolist(), tokenizer.decode(prompt[-8:]))
            replies.append(
                Reply.written(text, cut_off=not ends.any(), prompt_tokens=int(mask.sum()), reply_tokens=count)
            )
        return replies


class _Turns(Template):
    """Renders requests with a VLM's processor, or with a language model's bare tokenizer."""

    def __init__(self, processor: Any, frames: int) -> None:
        self.processor, self.tokenizer, self.frames = processor, getattr(processor, "tokenizer", processor), frames
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.tokenizer.padding_side = "left"

    def slots(self, media: MediaFile) -> list[str]:
        """Return a placeholder for each picture. A video is always shown as a series of images."""
        return ["image"] * (self.frames if isinstance(media, Video) else 1)

    def inputs(self, batch: Sequence[Request]) -> Any:
        views = list(map(_view, batch))
        shown = [
            [fitted(each, self.processor) for part in seen.media for each in pictures(part, self.frames)]
            for seen in views
        ]
        texts = list(map(self.conversation, views))
        options = {"padding": True, "add_special_tokens": self.needs_special_tokens(texts[0]), "return_tensors": "pt"}
        return self.processor(text=texts, **({"images": shown} if any(shown) else {}), **options)


def _view(request: Request) -> View:
    """The words of `lead` follow the image, as `Request` says."""
    message = request._replace(lead="", text=request.lead + request.text).message
    return View(tuple(message), Layout("", system_prompt=request.system))


def _characters(request: Request) -> int:
    return sum(len(part) for part in request.message if isinstance(part, str))


def _batch_key(request: Request) -> tuple[bool, int, float]:
    """Return what the requests of one batch must have in common."""
    return request.shows_media, request.max_tokens, request.temperature

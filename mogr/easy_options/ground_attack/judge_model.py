"""The VLM that judges new options. It is asked multiple-choice questions, and gives a logit for each option."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from mogr.easy_options.config import DebiasSettings
from mogr.errors import MogrError
from mogr.evaluation.replies import ask
from mogr.evaluation.scoring import predict_window
from mogr.models.backbone import Backbone
from mogr.models.chat import Chat
from mogr.models.chat_load import open_chat
from mogr.models.conditions import Query, view
from mogr.models.config import ModelSettings
from mogr.models.devices import pick_device, pick_dtype
from mogr.models.embedding_store import EmbeddingStore
from mogr.models.layouts import DEFAULT_LAYOUT
from mogr.models.load import open_backbone
from mogr.models.memory import free_memory
from mogr.models.pictures import pictures_key
from mogr.models.source import find_source

SMALL_JUDGE, LARGE_JUDGE = "smolvlm-500m", "qwen3-vl-4b"
LARGE_JUDGE_ROOM = 5.5e9
"""The large judge needs room for this many numbers, for its weights and its activations."""
MAX_OPTIONS = 6
"""No question to the judge has more options."""
WINDOW = 96
PICKED = 20.0
"""A written reply has no logits, so the option that it picks gets this one and the others get 0."""
STORE_VERSION = 1
"""Raise it when a change to the prompt or the scoring changes the logits."""


class JudgeModel(ABC):
    """A VLM that scores the options of a question.

    Args:
        name: Its name, as the user gave it.
        identity: Everything apart from the question that shapes its answers, as a value that JSON can hold.
    """

    chat: Chat | None = None
    """The chat model, if the judge is at an endpoint."""

    def __init__(self, name: str, identity: Any) -> None:
        self.name = name
        self.identity = identity

    @abstractmethod
    def logits(self, queries: Sequence[Query], task: str) -> list[np.ndarray | None]:
        """Return a logit for each option of each query, or None where the model gave no readable answer.

        Args:
            queries: Questions that have an image or a video, each under `v` or `vo`.
            task: The label of the progress bar.
        """

    @abstractmethod
    def close(self) -> None:
        """Free the model's memory or connections."""


class LocalJudge(JudgeModel):
    """A judge that runs here and writes nothing. Its logits are stored, and it is loaded only if one is missing."""

    def __init__(self, settings: ModelSettings) -> None:
        source = find_source(settings.model, settings.revision)
        dtype = settings.dtype or pick_dtype(None, pick_device(settings.device))
        shaping = ("quantize", "image_settings", "answer_prefix", "frames")
        identity = {"revision": source.revision, "dtype": str(dtype).removeprefix("torch.")}
        super().__init__(settings.model, identity | {name: getattr(settings, name) for name in shaping})
        self.settings = settings
        digest = hashlib.sha256(json.dumps([self.identity, STORE_VERSION], sort_keys=True).encode()).hexdigest()
        self.store = EmbeddingStore(f"logits-{digest[:32]}", keep=settings.cache_gb > 0, normalize=False)

    def logits(self, queries: Sequence[Query], task: str) -> list[np.ndarray | None]:
        """Return the logits of the options' letters."""
        keys = [self._key(query) for query in queries]
        # Questions on one image go through the model together, which computes their common beginning once.
        order = sorted(range(len(keys)), key=keys.__getitem__)
        rows = self.store.get_or_compute(
            [keys[at] for at in order], [queries[at] for at in order], self._score, WINDOW, task
        )
        found = dict(zip(order, rows, strict=True))
        return [found[at][: len(item.options)] for at, (item, _) in enumerate(queries)]

    def close(self) -> None:
        """Unload the model."""
        if vars(self).pop("_backbone", None):
            free_memory()

    @cached_property
    def _backbone(self) -> Backbone:
        return open_backbone(self.settings)

    def _score(self, queries: list[Query]) -> torch.Tensor:
        rows = [row.logits for row in predict_window(self._backbone, queries, DEFAULT_LAYOUT)]
        return torch.tensor([row + [0.0] * (MAX_OPTIONS - len(row)) for row in rows], device="cpu")

    def _key(self, query: Query) -> str:
        item, condition = query
        assert item.media
        parts = (pictures_key(item.media, self.settings.frames), item.question, view(item, condition).text)
        return " ".join(hashlib.sha256(part.encode(errors="replace")).hexdigest() for part in parts)


class EndpointJudge(JudgeModel):
    """A judge at an endpoint, whose written replies are read as `evaluate` reads them."""

    chat: Chat

    def __init__(self, chat: Chat, reply_tokens: int) -> None:
        super().__init__(chat.name, chat.identity)
        self.chat = chat
        self.reply_tokens = reply_tokens

    def logits(self, queries: Sequence[Query], task: str) -> list[np.ndarray | None]:
        """Return `PICKED` for the option that each reply picks, and 0 for the others."""
        outcomes = ask(self.chat, queries, self.reply_tokens, task, DEFAULT_LAYOUT)
        return [
            None if row.predicted is None else PICKED * np.eye(len(item.options))[row.predicted]
            for (item, _), row in zip(queries, outcomes, strict=True)
        ]

    def close(self) -> None:
        """Close the connections."""
        self.chat.close()


def find_judge(settings: DebiasSettings) -> JudgeModel:
    """Return the judge that the settings name or, if they name none, one that suits the machine."""
    name, is_served = settings.named_judge
    if name and is_served:
        return EndpointJudge(open_chat(name, settings, settings), settings.reply_tokens)
    # The prompt, the revision and the image settings are those of the models that are tested.
    shared = ("device", "dtype", "quantize", "frames", "batch_tokens", "cache_gb")
    own = ModelSettings(model=name or default_judge(settings), **{each: getattr(settings, each) for each in shared})
    if not own.dtype and pick_device(own.device).type == "cpu" and _cpu_has_bfloat16():
        own = replace(own, dtype="bfloat16")  # It halves the time, and a margin needs no more precision.
    try:
        return LocalJudge(replace(own, **settings.judge_settings or {}))
    except MogrError as error:
        raise MogrError(f"{error}\nChoose another judge with --judge-model") from error


def default_judge(settings: ModelSettings) -> str:
    """Return the larger judge if there is a card with room for it, and otherwise one that a CPU can run."""
    device = pick_device(settings.device)
    if device.type != "cuda":
        return SMALL_JUDGE
    needed = LARGE_JUDGE_ROOM * pick_dtype(settings.dtype, device).itemsize
    return LARGE_JUDGE if torch.cuda.get_device_properties(device).total_memory >= needed else SMALL_JUDGE


def _cpu_has_bfloat16() -> bool:
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))

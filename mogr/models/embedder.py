"""Unit vectors for texts and pictures, each computed once and then kept on disk."""

import hashlib
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from mogr.errors import MogrError
from mogr.models.devices import pick_device
from mogr.models.memory import in_batches
from mogr.models.pretrained import Pretrained
from mogr.paths import cache_folder
from mogr.progress import progress_bar

STORE_VERSION = 1
"""Raise it when a change to the encoding changes the vectors."""
SENTENCE_TOKENS = 384


class Embedder:
    """A mean-pooled sentence encoder. Its weights are not loaded until a vector is missing from the store."""

    def __init__(self, model: str, *, device: str | None = None, keep: bool = True) -> None:
        self.source = Pretrained.find(model)
        self.device = pick_device(device)
        self.batch_size = 32 if self.device.type == "cpu" else 256
        self.computed = 0
        """How many texts and pictures have gone through the model."""
        self._store = cache_folder() / "embeddings" / f"{self.source.revision}-{STORE_VERSION}.sqlite" if keep else None
        self._known: dict[str, np.ndarray] = {}

    def texts(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, d]. Case and spacing are ignored."""
        spellings = list(map(_spelling, texts))
        keys = [f"text {spelling}" for spelling in spellings]
        return self._vectors(keys, spellings, self._encode_texts, self.batch_size, "texts")

    @torch.no_grad()
    def passing_texts(self, texts: Sequence[str]) -> Tensor:
        """The same vectors, kept nowhere: a corpus would fill the memory and the store."""
        spellings = list(map(_spelling, texts))
        distinct = sorted(set(spellings), key=lambda spelling: (len(spelling), spelling))
        parts = [part for _, part in in_batches(self._encode_texts, distinct, self.batch_size)]
        vectors = torch.nn.functional.normalize(torch.cat(parts)).cpu()
        rows = {spelling: row for row, spelling in enumerate(distinct)}
        return vectors[[rows[spelling] for spelling in spellings]]

    @cached_property
    def model(self) -> Any:
        return self.source.frozen(AutoModel, torch.float32, self.device)

    @cached_property
    def tokenizer(self) -> Any:
        return self.source.part(AutoTokenizer, split_special_tokens=True)

    def _encode_texts(self, texts: list[str]) -> Tensor:
        inputs = self._tokenized(texts, "longest", SENTENCE_TOKENS)
        return (self.model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)

    def _tokenized(self, texts: list[str], padding: str, length: int) -> Any:
        inputs = self.tokenizer(texts, padding=padding, truncation=True, max_length=length, return_tensors="pt")
        return inputs.to(self.device)

    def _vectors(
        self, keys: Sequence[str], things: Sequence[Any], encode: Callable[[list[Any]], Tensor], size: int, noun: str
    ) -> np.ndarray:
        if missing := {key: thing for key, thing in zip(keys, things, strict=True) if key not in self._known}:
            try:
                with closing(_connect(self._store)) as store:
                    self._fill(store, missing, encode, size, noun)
            except sqlite3.Error as error:
                advice = "delete it, or turn the cache off with --cache-gb 0"
                raise MogrError(f"cannot use {self._store} ({error}): {advice}") from error
        return np.array([self._known[key] for key in keys])

    @torch.no_grad()
    def _fill(
        self,
        store: sqlite3.Connection,
        missing: Mapping[str, Any],
        encode: Callable[[list[Any]], Tensor],
        size: int,
        noun: str,
    ) -> None:
        for key in missing:
            for (content,) in store.execute("SELECT vector FROM vectors WHERE key = ?", [_hashed(key)]):
                self._known[key] = np.frombuffer(content, np.float32)
        if not (keys := sorted((key for key in missing if key not in self._known), key=len)):
            return
        with progress_bar(f"{Path(self.source.name).name[:24]}: {noun}", len(keys)) as advance:
            for batch, encoded in in_batches(lambda batch: encode([missing[key] for key in batch]), keys, size):
                vectors = torch.nn.functional.normalize(encoded, dim=-1).cpu().numpy()
                self._known.update(zip(batch, vectors, strict=True))
                with store:
                    rows = [(_hashed(key), self._known[key].tobytes()) for key in batch]
                    store.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
                self.computed += len(batch)
                advance(len(batch))


def _spelling(text: str) -> str:
    return " ".join(text.lower().split())


def _connect(path: Path | None) -> sqlite3.Connection:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    store = sqlite3.connect(path or ":memory:", timeout=60)
    store.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
    return store


def _hashed(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()

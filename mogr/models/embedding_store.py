"""The on-disk store of embeddings that the sentence encoder and the image-text matcher share."""

import hashlib
import sqlite3
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from mogr.errors import MogrError
from mogr.models.memory import in_batches
from mogr.paths import cache_folder
from mogr.progress import progress_bar

Encode = Callable[[list[Any]], Tensor]


class EmbeddingStore:
    """Holds one model's unit vectors, so that each is computed only once.

    Args:
        name: The name of the store's file. It must change whenever the model's vectors do.
        keep: Whether to keep the vectors on disk for later runs, and not only in memory.
        normalize: Whether to scale each vector to unit length. Turn it off to store a row of logits.
    """

    def __init__(self, name: str, *, keep: bool = True, normalize: bool = True) -> None:
        self.normalize = normalize
        self.path = cache_folder() / "embeddings" / f"{name}.sqlite" if keep else None
        self.computed = 0
        """How many inputs have gone through the model."""
        self._known: dict[str, np.ndarray] = {}

    def get_or_compute(
        self, keys: Sequence[str], inputs: Sequence[Any], encode: Encode, batch_size: int, task: str
    ) -> np.ndarray:
        """Return a unit vector for each input, as an array of shape [inputs, d].

        Args:
            keys: A name for each input. Inputs with the same name share one vector.
            inputs: The texts, images or videos.
            encode: Embeds a batch of inputs. It is called only for those that are not stored yet.
            batch_size: The largest batch. Batches shrink if the device runs out of memory.
            task: The label of the progress bar.
        """
        if missing := {key: each for key, each in zip(keys, inputs, strict=True) if key not in self._known}:
            try:
                with closing(_connect(self.path)) as database:
                    self._fill(database, missing, encode, batch_size, task)
            except sqlite3.Error as error:
                advice = "delete it, or turn the cache off with --cache-gb 0"
                raise MogrError(f"cannot use {self.path} ({error}): {advice}") from error
        return np.array([self._known[key] for key in keys])

    @torch.no_grad()
    def _fill(
        self, database: sqlite3.Connection, missing: Mapping[str, Any], encode: Encode, batch_size: int, task: str
    ) -> None:
        for key in missing:
            for (content,) in database.execute("SELECT vector FROM vectors WHERE key = ?", [_hashed(key)]):
                self._known[key] = np.frombuffer(content, np.float32)
        if not (keys := sorted((key for key in missing if key not in self._known), key=len)):
            return
        with progress_bar(task, len(keys)) as advance:
            for batch, encoded in in_batches(lambda batch: encode([missing[key] for key in batch]), keys, batch_size):
                vectors = (torch.nn.functional.normalize(encoded, dim=-1) if self.normalize else encoded).cpu().numpy()
                self._known.update(zip(batch, vectors, strict=True))
                with database:
                    rows = [(_hashed(key), self._known[key].tobytes()) for key in batch]
                    database.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
                self.computed += len(batch)
                advance(len(batch))


def text_batch_size(device: torch.device) -> int:
    """Return how many texts to embed in one batch on this device."""
    return 32 if device.type == "cpu" else 256


def _connect(path: Path | None) -> sqlite3.Connection:
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path or ":memory:", timeout=60)
    database.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)")
    return database


def _hashed(key: str) -> bytes:
    return hashlib.sha256(key.encode()).digest()

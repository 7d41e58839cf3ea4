"""Finished pieces of a long job, kept so that a rerun skips them."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from safetensors import SafetensorError

from mogr.paths import atomic_write

Piece = TypeVar("Piece")


@dataclass(frozen=True)
class Journal:
    folder: Path | None = None
    """Without a folder nothing is kept."""

    def __truediv__(self, stage: str) -> "Journal":
        return Journal(self.folder and self.folder / stage)

    def get_or_compute(self, name: str, compute: Callable[[], Piece]) -> Piece:
        """The piece stored under `name`, computed and stored first if need be. It is a tensor, or survives JSON."""
        from safetensors.torch import load, save  # Commands without a model never import torch.
        from torch import Tensor

        if self.folder is None:
            return compute()
        as_json, as_tensor = self.folder / f"{name}.json", self.folder / f"{name}.safetensors"
        with suppress(FileNotFoundError, ValueError, SafetensorError):  # Not there yet, or cut short.
            stored: Any = (
                load(as_tensor.read_bytes())["piece"] if as_tensor.exists() else json.loads(as_json.read_bytes())
            )
            return stored
        piece = compute()
        with atomic_write(as_tensor if isinstance(piece, Tensor) else as_json) as scratch:
            scratch.write_bytes(save({"piece": piece}) if isinstance(piece, Tensor) else json.dumps(piece).encode())
        return piece


NO_JOURNAL = Journal()

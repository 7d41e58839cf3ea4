"""The intermediate results of a long job, kept so that a rerun skips the work that is done."""

import json
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from safetensors import SafetensorError

from mogr.paths import atomic_write

Result = TypeVar("Result")
TENSOR_KEY = "piece"
"""The name of a tensor inside its file. Stored runs have it, so it cannot change."""


@dataclass(frozen=True)
class Journal:
    """A folder of intermediate results, each in a file of its own. `journal / "stage"` gives a subfolder's."""

    folder: Path | None = None
    """Without a folder nothing is kept."""

    def __truediv__(self, stage: str) -> "Journal":
        return Journal(self.folder and self.folder / stage)

    def get_or_compute(self, name: str, compute: Callable[[], Result]) -> Result:
        """Return a stored result, computing and storing it first if need be.

        Args:
            name: The result's file name, without an ending.
            compute: Produces the result, which must be a tensor or come back from JSON unchanged.
        """
        from safetensors.torch import load, save  # Commands without a model never import torch.
        from torch import Tensor

        if self.folder is None:
            return compute()
        as_json, as_tensor = self.folder / f"{name}.json", self.folder / f"{name}.safetensors"
        with suppress(FileNotFoundError, ValueError, SafetensorError):  # Not there yet, or cut short.
            stored: Any = (
                load(as_tensor.read_bytes())[TENSOR_KEY] if as_tensor.exists() else json.loads(as_json.read_bytes())
            )
            return stored
        result = compute()
        content = save({TENSOR_KEY: result}) if isinstance(result, Tensor) else json.dumps(result).encode()
        with atomic_write(as_tensor if isinstance(result, Tensor) else as_json) as scratch:
            scratch.write_bytes(content)
        return result


NO_JOURNAL = Journal()

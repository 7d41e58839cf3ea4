"""Activations on disk: safetensors shards, and the manifest that marks them as complete."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from mogr.errors import MogrError
from mogr.paths import atomic_write, write_json

FORMAT_VERSION = 1
MANIFEST, GROUPS = "activations.json", "groups"
SHARDS = "shard-[0-9][0-9][0-9][0-9]*[0-9].safetensors"


def shard_path(folder: Path, number: int) -> Path:
    return folder / f"shard-{number:05}.safetensors"


def layer_name(layer: int) -> str:
    """Names a layer's tensor in a shard, and its SAE's folder."""
    return f"layer{layer}"


def write_shard(path: Path, residuals: Mapping[int, Tensor], groups: Tensor, **about: str) -> None:
    """Each layer's [rows, d], and [rows] of numbers that are equal where rows come from the same image."""
    tensors = {layer_name(layer): rows.contiguous() for layer, rows in residuals.items()} | {GROUPS: groups}
    with atomic_write(path) as scratch:
        save_file(tensors, scratch, about | {"format_version": str(FORMAT_VERSION)})


@contextmanager
def open_shard(path: Path) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as shard:
            yield shard
    except (OSError, SafetensorError) as error:
        raise MogrError(f"cannot read {path} ({error}): delete it and run `mogr sae collect` again") from None


@dataclass(frozen=True)
class Activations:
    folder: Path
    layers: list[int]
    width: int
    shard_rows: list[int]
    metadata: dict[str, Any]
    """The model, prompts and data that they came from. They go into the SAEs' metadata."""

    @classmethod
    def read(cls, folder: str | Path) -> "Activations":
        path = Path(folder).expanduser() / MANIFEST
        if not path.is_file():
            raise MogrError(f"{folder} has no {MANIFEST}: give the folder of a finished `mogr sae collect`")
        try:
            fields = json.loads(path.read_bytes())
            if fields.pop("format_version") > FORMAT_VERSION:
                raise ValueError("it was written by a newer mogr")
            activations = cls(path.parent, metadata=fields.pop("facts"), **fields)
            activations._check_shapes()
        except MogrError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise MogrError(f"{path} is not a usable manifest: {error}") from None
        return activations

    def write(self) -> None:
        fields = {"layers": self.layers, "width": self.width, "shard_rows": self.shard_rows, "facts": self.metadata}
        write_json(self.folder / MANIFEST, {"format_version": FORMAT_VERSION, **fields})

    @property
    def paths(self) -> list[Path]:
        return [shard_path(self.folder, number) for number in range(len(self.shard_rows))]

    def _check_shapes(self) -> None:
        if not self.layers or not self.shard_rows:
            raise ValueError("it lists no layers or no shards")
        for path, rows in zip(self.paths, self.shard_rows, strict=True):
            with open_shard(path) as shard:
                shapes = {name: shard.get_slice(name).get_shape() for name in shard.keys()}  # noqa: SIM118
            if shapes != {layer_name(layer): [rows, self.width] for layer in self.layers} | {GROUPS: [rows]}:
                raise MogrError(f"{path} does not hold what {MANIFEST} lists: run `mogr sae collect --overwrite`")

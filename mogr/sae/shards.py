"""Activations on disk: safetensors shards, and the manifest that marks them as complete."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from mogr.errors import MogrError
from mogr.paths import atomic_write, write_json

FORMAT_VERSION = 2
"""Shards of version 1 have only the residuals and the groups."""
MANIFEST, GROUPS = "activations.json", "groups"
SHARDS = "shard-[0-9][0-9][0-9][0-9]*[0-9].safetensors"
WORKING_FOLDER = "working_folder"
"""The key under which the run.json beside the shards keeps the folder that its relative paths start from."""


def shard_path(folder: Path, number: int) -> Path:
    """Return the path of the shard with this number."""
    return folder / f"shard-{number:05}.safetensors"


def layer_name(layer: int) -> str:
    """Return the name of a layer's tensor in a shard, which is also the name of its SAE's folder."""
    return f"layer{layer}"


def write_shard(
    path: Path,
    residuals: Mapping[int, Tensor],
    groups: Tensor,
    origins: Mapping[str, Tensor] | None = None,
    **header: str,
) -> None:
    """Write one shard.

    Args:
        path: The file to write.
        residuals: Each layer's rows, with shape [rows, d].
        groups: A number for each row, which is the same for rows that come from the same image.
        origins: The tensors that say where each row came from, as `mogr.sae.origins.origin_tensors` makes them.
        **header: Text to keep in the file's safetensors header.
    """
    tensors = {layer_name(layer): rows.contiguous() for layer, rows in residuals.items()} | {GROUPS: groups}
    with atomic_write(path) as scratch:
        save_file({**tensors, **(origins or {})}, scratch, header | {"format_version": str(FORMAT_VERSION)})


@contextmanager
def open_shard(path: Path) -> Iterator[Any]:
    """Open a shard for reading, and raise a `MogrError` that names it if it is damaged."""
    try:
        with safe_open(path, "pt") as shard:
            yield shard
    except (OSError, SafetensorError) as error:
        raise MogrError(f"cannot read {path} ({error}): delete it and run `mogr sae collect` again") from None


@dataclass(frozen=True)
class Activations:
    """A finished folder of `mogr sae collect`, as its manifest describes it."""

    folder: Path
    layers: list[int]
    width: int
    shard_rows: list[int]
    """The number of rows in each shard."""
    metadata: dict[str, Any]
    """The model, prompts and data that they came from. The manifest stores this under the key `facts`."""

    @classmethod
    def read(cls, folder: str | Path) -> "Activations":
        """Read a folder's manifest, and check that the shards hold what it lists."""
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
        """Write the manifest, which marks the folder as finished."""
        fields = {"layers": self.layers, "width": self.width, "shard_rows": self.shard_rows, "facts": self.metadata}
        write_json(self.folder / MANIFEST, {"format_version": FORMAT_VERSION, **fields})

    @property
    def paths(self) -> list[Path]:
        """The shards' files, in order."""
        return [shard_path(self.folder, number) for number in range(len(self.shard_rows))]

    def require_layers(self, layers: Iterable[int]) -> None:
        """Raise a `MogrError` unless all these layers were collected."""
        if missing := set(layers) - set(self.layers):
            raise MogrError(f"{self.folder} holds layers {self.layers}, and not {min(missing)}")

    def _check_shapes(self) -> None:
        if not self.layers or not self.shard_rows:
            raise ValueError("it lists no layers or no shards")
        for path, rows in zip(self.paths, self.shard_rows, strict=True):
            with open_shard(path) as shard:
                shapes = {name: shard.get_slice(name).get_shape() for name in shard.keys()}  # noqa: SIM118
            listed = {layer_name(layer): [rows, self.width] for layer in self.layers} | {GROUPS: [rows]}
            if any(shapes.get(name) != shape for name, shape in listed.items()):
                raise MogrError(f"{path} does not hold what {MANIFEST} lists: run `mogr sae collect --overwrite`")

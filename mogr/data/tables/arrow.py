"""The Arrow tables of `datasets`, in memory or on disk. Images are not read until they are asked for."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import datasets
import pyarrow as pa

from mogr.data.image import Image
from mogr.data.tables.parquet import BATCH_ROWS, holds_images
from mogr.data.tables.record import Record, embedded, from_base64
from mogr.errors import MogrError


def read_arrow(path: Path) -> Iterator[Record]:
    """Yield each row of an Arrow file that `datasets` wrote."""
    try:
        table = datasets.Dataset.from_file(str(path)).data.table
    except pa.ArrowException as error:
        raise MogrError(f"{path} is not an Arrow file of `datasets`: {error}") from None
    return arrow_records(table.to_batches(BATCH_ROWS), str(path), path.absolute().parent)


def arrow_records(batches: Iterable[pa.Table | pa.RecordBatch], name: str, folder: Path | None) -> Iterator[Record]:
    """Yield each row of an Arrow table.

    Args:
        batches: The table, a few rows at a time.
        name: What messages call the table.
        folder: What the paths in the hub's image type are relative to. With None, the reader decides.
    """
    number = 0
    for batch in batches:
        binary = {field.name: batch[field.name] for field in batch.schema if holds_images(field)}
        for position, cells in enumerate(batch.drop_columns(list(binary)).to_pylist()):
            number += 1
            for heading, column in binary.items():
                cell = column[position]
                listed = (cell.values or []) if isinstance(cell, pa.ListScalar) else [cell]
                found = [each for each in listed if each.is_valid]
                fetchers = [partial(_content, each, folder) for each in found]
                label = f"{heading!r} of {name}, row {number}"
                cells[heading] = _files_named(found, folder) or embedded(label, fetchers)
            yield Record(f"row {number}", {heading: cells[heading] for heading in batch.schema.names})


def _files_named(cell: Sequence[pa.Scalar], folder: Path | None) -> str | list[str] | None:
    """A cell with paths and no bytes is read as those paths, so that a file on the hub is downloaded like any other."""
    if not all(isinstance(each, pa.StructScalar) and not each["bytes"].is_valid for each in cell):
        return None
    paths = [str(Path(folder or "", path)) for each in cell if (path := each.as_py().get("path"))]
    return paths[0] if len(paths) == 1 else paths


def _content(cell: pa.Scalar, folder: Path | None) -> bytes:
    if isinstance(image := cell.as_py(), dict):
        return image["bytes"] or Image(str(Path(folder or "", image.get("path") or ""))).read()
    return from_base64(image) if isinstance(image, str) else image

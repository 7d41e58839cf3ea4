"""The Arrow files of `datasets`, as `save_to_disk` writes them. Images are not read until they are asked for."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import datasets
import pyarrow as pa

from mogr.data.image import Image
from mogr.data.tables.parquet import BATCH_ROWS, holds_bytes
from mogr.data.tables.record import Record, embedded
from mogr.errors import MogrError


def read_arrow(path: Path) -> Iterator[Record]:
    """Yield each row of an Arrow file that `datasets` wrote."""
    try:
        table = datasets.Dataset.from_file(str(path)).data.table
    except pa.ArrowException as error:
        raise MogrError(f"{path} is not an Arrow file of `datasets`: {error}") from None
    binary = [field.name for field in table.schema if holds_bytes(field.type)]
    rows = (cells for batch in table.drop_columns(binary).to_batches(BATCH_ROWS) for cells in batch.to_pylist())
    for number, cells in enumerate(rows, 1):
        for name in binary:
            cell = table[name][number - 1]
            found = [
                each for each in ((cell.values or []) if isinstance(cell, pa.ListScalar) else [cell]) if each.is_valid
            ]
            fetchers = [partial(_content, each, path) for each in found]
            cells[name] = _file_named(found, path) or embedded(f"{name!r} of {path}, row {number}", fetchers)
        yield Record(f"row {number}", cells)


def _file_named(cell: Sequence[pa.Scalar], table: Path) -> str | None:
    """A cell with a path and no bytes is read as that path, so that a file on the hub is downloaded like any other."""
    if len(cell) == 1 and isinstance(cell[0], pa.StructScalar) and not cell[0]["bytes"].is_valid:
        return str(table.absolute().parent / (cell[0].as_py().get("path") or ""))
    return None


def _content(cell: pa.Scalar, path: Path) -> bytes:
    if not isinstance(image := cell.as_py(), dict):
        return image
    return image["bytes"] or Image(str(path.parent / (image.get("path") or ""))).read()

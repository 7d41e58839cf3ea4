"""Parquet. Columns of images are not read until an image is asked for."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import repeat
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mogr.data.image import Image
from mogr.data.tables.record import Embedded, Record, embedded, from_base64
from mogr.data.tables.spool import Spool
from mogr.errors import MogrError

BATCH_ROWS = 256
BINARY_BATCH_ROWS = 8


def read_parquet(path: Path) -> Iterator[Record]:
    """Yield each row of a Parquet file."""
    with _opened(path) as file:
        binary = [field.name for field in file.schema_arrow if holds_images(field)]
        plain = [name for name in file.schema_arrow.names if name not in binary]
        columns = [_BinaryColumn(path, name) for name in binary]
        number = 0
        for group in range(file.num_row_groups):
            counts = [_image_counts(file, group, name) for name in binary]
            for row, cells in enumerate(_stream(file, group, plain, BATCH_ROWS)):
                number += 1
                for column, count in zip(columns, counts, strict=True):
                    cells[column.name] = column.cell(group, row, next(count), f"{path}, row {number}")
                yield Record(f"row {number}", cells)


class _BinaryColumn:
    """Random access to a column that Parquet can only stream: what has gone by is kept in a spool."""

    def __init__(self, path: Path, name: str) -> None:
        self.path, self.name = path.absolute(), name
        self._lock = threading.Lock()
        self._kept: dict[int, list[list[Callable[[], bytes]]]] = {}
        self._reading: Iterator[None] = iter(())

    def cell(self, group: int, row: int, count: int, place: str) -> Embedded | None:
        return embedded(f"{self.name!r} of {place}", [partial(self._fetch, group, row, n) for n in range(count)])

    def _fetch(self, group: int, row: int, position: int) -> bytes:
        with self._lock:
            if group not in self._kept:
                deque(self._reading, maxlen=0)  # Finish the last group, so that only one holds pages in memory.
                self._kept[group] = []
                self._reading = self._read(group)
            kept = self._kept[group]
            while len(kept) <= row:
                if next(self._reading, "ended") == "ended":
                    raise MogrError(f"{self.path} is damaged: its column {self.name!r} cannot be read this far")
        return kept[row][position]()

    def _read(self, group: int) -> Iterator[None]:
        with _opened(self.path) as file:
            for cells in _stream(file, group, [self.name], BINARY_BATCH_ROWS):
                self._kept[group].append([self._keep(image) for image in _listed(cells[self.name])])
                yield

    def _keep(self, image: Any) -> Callable[[], bytes]:
        if isinstance(image, dict) and image["bytes"] is None:  # The hub's image type may name a file instead.
            return Image(str(self.path.parent / (image.get("path") or ""))).read
        if isinstance(image, str):
            fetch_text = self._spool.keep(image.encode())
            return lambda: from_base64(fetch_text().decode())
        return self._spool.keep(image["bytes"] if isinstance(image, dict) else image)

    @cached_property
    def _spool(self) -> Spool:
        return Spool()


def _image_counts(file: pq.ParquetFile, group: int, name: str) -> Iterator[int]:
    """How many images each row has. The hub's tiny `path` field tells without a look at the bytes."""
    chunks = map(file.metadata.row_group(group).column, range(file.metadata.num_columns))
    leaves = {chunk.path_in_schema: chunk for chunk in chunks if f"{chunk.path_in_schema}.".startswith(f"{name}.")}
    if name in leaves and leaves[name].is_stats_set and leaves[name].statistics.null_count == 0:
        return repeat(1)
    paths = [leaf for leaf in leaves if leaf.endswith(".path")]
    rows = _stream(file, group, paths or [name], BATCH_ROWS if paths else BINARY_BATCH_ROWS)
    return (len(_listed(cells[name])) for cells in rows)


def _listed(cell: Any) -> list[Any]:
    return [image for image in (cell if isinstance(cell, list) else [cell]) if image is not None]


def holds_images(column: pa.Field) -> bool:
    """Return whether a column holds binary data, directly, in a list or as the hub's image type.

    MME-RealWorld's `bytes` counts too. It is base64 text, and far too large to read along with the other columns.
    """
    return _holds_bytes(column.type) or (column.name == "bytes" and column.type in (pa.string(), pa.large_string()))


def _holds_bytes(kind: pa.DataType) -> bool:
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return _holds_bytes(kind.value_type)
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def _stream(file: pq.ParquetFile, group: int, columns: list[str], batch_rows: int) -> Iterator[dict[str, Any]]:
    for batch in file.iter_batches(batch_rows, row_groups=[group], columns=columns, use_threads=False):
        yield from batch.to_pylist()


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # With a buffer, pyarrow reads page by page; without one it loads a row group's whole column.
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise MogrError(f"{path} is not a readable Parquet file: {error}") from None

"""A file of rows, of any kind."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mogr.data.tables.columns import Columns, plain
from mogr.data.tables.delimited import read_delimited
from mogr.data.tables.files import SUFFIXES, WORKBOOKS, open_text, unzipped
from mogr.data.tables.json_rows import read_json, read_json_lines
from mogr.data.tables.record import Record
from mogr.data.tables.row import TableRow, is_blank
from mogr.errors import MogrError


class TableError(MogrError):
    """A fault of a whole file or column, which leaving out a row would not mend. The message names the place."""


@dataclass
class TableFile:
    """A table in a file of any kind, or in a Python object, whose rows can be streamed any number of times."""

    path: Path
    mapping: Mapping[str, str] = field(default_factory=dict)
    """The user's column for each field."""
    notes: list[str] = field(default_factory=list)
    records: Callable[[], Iterator[Record]] | None = None
    """Streams the rows of a Python object. `path` is then only its name."""
    sheets: str | None = None
    """The sheets of a workbook that the user has named."""

    def note(self, line: str) -> None:
        """Keep a sentence for the user, unless it has been kept already."""
        if line not in self.notes:
            self.notes.append(line)

    @cached_property
    def first(self) -> TableRow | None:
        """The first row that is not empty, or None."""
        return next(self.rows(), None)

    def rows(self) -> Iterator[TableRow]:
        """Stream the rows that are not empty, from the start."""
        known: dict[tuple[str, ...], Columns] = {}
        try:
            filled = (record for record in self._records() if not all(map(is_blank, record.cells.values())))
            for ordinal, (place, cells) in enumerate(filled, 1):
                origin = f"{self.path}, {place}"
                if (headings := tuple(cells)) not in known:
                    known[headings] = self._columns(headings, origin)
                yield TableRow(cells, known[headings], origin, ordinal)
        except UnicodeDecodeError:
            raise TableError(f"{self.path} is not UTF-8 text; save it again as UTF-8 (in Excel: CSV UTF-8)") from None
        except (EOFError, zlib.error) as error:
            raise TableError(f"{self.path} is damaged or cut short: {error}") from None
        except OSError as error:
            raise TableError(f"{self.path} cannot be read: {error.strerror or error}") from None

    def _records(self) -> Iterator[Record]:
        if self.records:
            return self.records()
        suffix = unzipped(self.path).suffix.lower()
        if suffix not in SUFFIXES:
            raise TableError(f"{self.path} is not a {', '.join(SUFFIXES)} file; save a spreadsheet as .xlsx")
        if suffix in WORKBOOKS:
            return (Record(place, dict(cells)) for place, cells in self._workbook)  # Readers take cells out.
        if suffix == ".parquet":
            from mogr.data.tables.parquet import read_parquet  # pyarrow is slow to import.

            return read_parquet(self.path)
        if suffix == ".arrow":
            from mogr.data.tables.arrow import read_arrow

            return read_arrow(self.path)
        if suffix in (".jsonl", ".ndjson"):
            return read_json_lines(self.path)
        if suffix == ".json" or (suffix == ".txt" and self._starts_with("{")):
            return read_json(self.path)
        return read_delimited(self.path, self._is_header, self.note)

    @cached_property
    def _workbook(self) -> list[Record]:
        from mogr.data.tables.workbook import read_workbook

        return read_workbook(self.path, self.sheets, self._is_header, self.note)

    def _starts_with(self, text: str) -> bool:
        with open_text(self.path) as file:
            return file.read(256).lstrip().startswith(text)

    def _is_header(self, headings: list[str]) -> bool:
        names = set(map(plain, headings))
        if {"image", "text"} <= names:  # V*Bench and POPE call the question `text`.
            return True
        return len(names) > 1 and any("question" in Columns([name], self.mapping) for name in names)

    def _columns(self, headings: tuple[str, ...], origin: str) -> Columns:
        try:
            return Columns(headings, self.mapping)
        except MogrError as error:
            raise TableError(f"{origin}: {error}") from None

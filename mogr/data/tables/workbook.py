"""Excel workbooks. Every cell becomes the text that it shows, as it would in a CSV file."""

import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import openpyxl

from mogr.data.splits import SPLIT_NAMES
from mogr.data.tables.columns import plain
from mogr.data.tables.delimited import HEADER_LINES
from mogr.data.tables.record import ALL_SUBSETS, Record, by_heading, repeated_heading
from mogr.data.tables.sheet import Grid, Sheet
from mogr.errors import MogrError

MAX_UNPACKED_BYTES = 2 * 2**30
MAX_TEXT_BYTES = 256 * 2**20
"""For the unpacked XML, which takes far more time and memory than pictures of the same size."""


def read_workbook(
    path: Path, wanted: str | None, is_header: Callable[[list[str]], bool], note: Callable[[str], None]
) -> list[Record]:
    """Return the rows under the header of a workbook's sheet of questions.

    Args:
        path: The file.
        wanted: The sheet's name, several names with commas, `all`, or None if only one sheet holds questions.
        is_header: Tells whether a row's cells are the headings, since there may be a title above them.
        note: Is called with each sentence that the user should see.
    """
    grids = _grids(path, wanted)
    headers = {name: row for name, grid in grids.items() if (row := _header_row(grid, is_header))}
    if not headers:  # Whoever asked will say which column is missing.
        headers = dict(islice(((name, min(grid)) for name, grid in grids.items() if grid), 1))
    by_split = all(name.strip().lower() in SPLIT_NAMES for name in headers)
    if len(headers) > 1 and not wanted and not by_split:
        raise MogrError(
            f"{path} has questions on several sheets: {', '.join(headers)}. Name one with --subset, or read them all"
            f" with --subset {ALL_SUBSETS}"
        )
    if others := [name for name, grid in grids.items() if grid and name not in headers]:
        note(f"{path}: these sheets have no question column, and are not read: {', '.join(others)}.")
    records = []
    for name, header in headers.items():
        if header > min(grids[name]):
            note(f"{path}: the header of {name!r} is in row {header}; the text above it is not read.")
        for record in _records(path, name, grids[name], header):
            column = "split" if by_split else "sheet"
            if len(headers) > 1 and column not in map(plain, record.cells):
                record.cells[column] = name
            records.append(record)
    return records


def _grids(path: Path, wanted: str | None) -> dict[str, Grid]:
    """The cells of the wanted sheets or, by default, of all that are not hidden."""
    try:
        with zipfile.ZipFile(path) as archive, warnings.catch_warnings(action="ignore"):
            _require_small(archive, path)
            with (
                closing(openpyxl.load_workbook(path, read_only=True, data_only=True, keep_links=False)) as values,
                closing(openpyxl.load_workbook(path, read_only=True, keep_links=False)) as formulas,
            ):
                every = [sheet.title for sheet in values.worksheets]
                if wanted and (wanted in every or wanted != ALL_SUBSETS):
                    names = [wanted] if wanted in every else [name.strip() for name in wanted.split(",")]
                else:
                    names = [name for name in every if values[name].sheet_state == "visible"]
                if absent := [name for name in names if name not in every]:
                    raise MogrError(f"{path} has no sheet {absent[0]!r}; choose from {', '.join(every)}")
                sheets = (Sheet(values[name], formulas[name], archive, f"{path}, sheet {name!r}") for name in names)
                return {name: sheet.grid() for name, sheet in zip(names, sheets, strict=True)}
    except (MogrError, OSError):
        raise
    except zipfile.BadZipFile:
        raise MogrError(f"{path} is damaged, protected by a password, or not an .xlsx workbook") from None
    except Exception as error:  # openpyxl passes on whatever goes wrong inside it.
        raise MogrError(f"{path} is not a readable .xlsx workbook ({error!r:.200}); save it as CSV UTF-8") from None


def _require_small(archive: zipfile.ZipFile, path: Path) -> None:
    """A small file can unpack to a huge one. `zipfile` never reads more than the sizes that are checked here."""
    parts = archive.infolist()
    text = sum(part.file_size for part in parts if not part.filename.startswith("xl/media/"))
    if text > MAX_TEXT_BYTES or sum(part.file_size for part in parts) > MAX_UNPACKED_BYTES:
        raise MogrError(
            f"{path} unpacks to more than the limit of {MAX_TEXT_BYTES // 2**20} MB of cells or"
            f" {MAX_UNPACKED_BYTES // 2**30} GB in all; save it as CSV UTF-8"
        )


def _header_row(grid: Grid, is_header: Callable[[list[str]], bool]) -> int | None:
    top = islice(grid.items(), HEADER_LINES)
    return next((row for row, cells in top if is_header([c for c in cells.values() if isinstance(c, str)])), None)


def _records(path: Path, name: str, grid: Grid, header_row: int) -> Iterator[Record]:
    headings = {column: cell for column, cell in grid[header_row].items() if isinstance(cell, str)}
    sheet = f"sheet {name!r}".replace(", ", ",")  # The last comma and space of a row's origin end the file's name.
    if fault := repeated_heading(list(headings.values())):
        raise MogrError(f"{path}, {sheet}: {fault}")
    for row, cells in grid.items():
        if row > header_row and cells != headings:
            columns = sorted(headings.keys() | cells.keys())
            yield Record(f"{sheet} row {row}", by_heading((n, headings.get(n), cells.get(n)) for n in columns))

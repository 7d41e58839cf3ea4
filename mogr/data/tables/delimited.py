"""CSV and TSV, as programs and spreadsheets write them. Every cell stays text."""

import csv
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path

from mogr.data.tables.files import open_text
from mogr.data.tables.record import MAX_ROW_CHARACTERS, Record, by_heading, repeated_heading
from mogr.errors import MogrError

DELIMITERS = ",\t;|"
HEADER_LINES = 50
HEADER_CHARACTERS = 2**20


def read_delimited(path: Path, is_header: Callable[[list[str]], bool], note: Callable[[str], None]) -> Iterator[Record]:
    """Yield each row under the header of a CSV or TSV file.

    Args:
        path: The file.
        is_header: Tells whether a line's cells are the headings, since a spreadsheet may have a title above them.
        note: Is called with each sentence that the user should see.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))  # Base64 images pass the default.
    with open_text(path, newline="") as file:
        top = [file.readline(HEADER_CHARACTERS) for _ in range(HEADER_LINES)]
        above, delimiter = _find_header(top, is_header)
        if any(line.strip(DELIMITERS + " \r\n") for line in top[:above]):
            note(f"{path}: the header is on line {above + 1}; the text above it is not read.")
        file.seek(0)
        reader = csv.reader(islice(file, above, None), delimiter=delimiter, skipinitialspace=True, strict=True)
        line = above + 1
        try:
            header = [name.strip() for name in next(reader, [])]
            if fault := repeated_heading(header):
                raise csv.Error(fault)
            line = above + reader.line_num + 1
            for raw in reader:
                cells = [cell.strip().replace("\r\n", "\n") for cell in raw]
                if any(cells[len(header) :]):
                    raise csv.Error(f"{len(cells)} cells under {len(header)} headings")
                if any(cells) and cells != header:
                    numbers = range(1, max(len(header), len(cells)) + 1)
                    yield Record(f"line {line}", by_heading(zip_longest(numbers, header, cells)))
                line = above + reader.line_num + 1
        except csv.Error as error:
            advice = f'put "quotes" around a cell that holds {delimiter!r} or a quote, and double each quote in it'
            raise MogrError(f"{path}, line {line}: {error}" + (f"; {advice}" if line > above + 1 else "")) from None


def _find_header(lines: list[str], is_header: Callable[[list[str]], bool]) -> tuple[int, str]:
    """The number of lines above the header, and the delimiter. Failing that, the first line with text."""
    for number, line in enumerate(lines):
        for delimiter in sorted(DELIMITERS, key=line.count, reverse=True):
            with suppress(csv.Error):
                names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
                if is_header([name.strip() for name in names if name.strip()]):
                    return number, delimiter
    number = next((number for number, line in enumerate(lines) if line.strip()), 0)
    return number, max(DELIMITERS, key=lines[number].count)

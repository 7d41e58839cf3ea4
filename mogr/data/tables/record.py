"""What every kind of file is read into."""

import base64
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Self

from mogr.data.image import Image
from mogr.errors import MogrError

MAX_ROW_CHARACTERS = 256 * 2**20
ALL_SUBSETS = "all"
"""The `subset` that reads every config of a data set, or every sheet of a workbook."""


class Record(NamedTuple):
    """One row of a file: where it is, and its cells by heading."""

    place: str
    """Such as `line 7`."""
    cells: dict[str, Any]


class Embedded(tuple[Image, ...]):
    """A cell of binary data, which stays in its file until it is needed."""


class UnreadableCell(str):
    """A spreadsheet's cell that does not hold what was typed. It can be carried along, but not read as a field."""

    cause: str

    @classmethod
    def of(cls, text: str, cause: str) -> Self:
        """Return the cell that shows `text`, with the `cause` that an error will give."""
        cell = cls(text)
        cell.cause = cause
        return cell


def by_heading(columns: Iterable[tuple[int, str | None, Any]]) -> dict[str, Any]:
    """Return a spreadsheet row's cells, given each column's number, heading and cell. An empty cell becomes None."""
    return {heading or f"column {number}": cell or None for number, heading, cell in columns if heading or cell}


def repeated_heading(header: Sequence[str]) -> str | None:
    """Return the fault of a header that has a name twice, or None."""
    repeated = [name for name in header if name and header.count(name) > 1]
    return f"the header has two columns named {repeated[0]!r}" if repeated else None


def embedded(name: str, fetchers: Iterable[Callable[[], bytes]]) -> Embedded | None:
    """Return a cell with an image for each function that fetches one, or None. Those after the first are numbered."""
    return Embedded(Image(f"{name} ({n + 1})" if n else name, fetch) for n, fetch in enumerate(fetchers)) or None


def from_base64(text: str) -> bytes:
    """Return the bytes of an image that a cell holds in base64."""
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise MogrError("the image's base64 is damaged or cut short (Excel cuts long cells)") from None

"""What every kind of file is read into."""

import base64
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from mogr.data.image import Image
from mogr.errors import MogrError

MAX_ROW_CHARACTERS = 256 * 2**20


class Record(NamedTuple):
    """One row of a file: where it is, and its cells by heading."""

    place: str
    """Such as `line 7`."""
    cells: dict[str, Any]


class Embedded(tuple[Image, ...]):
    """A cell of binary data, which stays in its file until it is needed."""


def embedded(name: str, fetchers: Iterable[Callable[[], bytes]]) -> Embedded | None:
    """Return a cell with an image for each function that fetches one, or None. Those after the first are numbered."""
    return Embedded(Image(f"{name} ({n + 1})" if n else name, fetch) for n, fetch in enumerate(fetchers)) or None


def from_base64(text: str) -> bytes:
    """Return the bytes of an image that a cell holds in base64."""
    try:
        return base64.b64decode("".join(text.split()), validate=True)
    except ValueError:
        raise MogrError("the image's base64 is damaged or cut short (Excel cuts long cells)") from None

"""What every kind of file is read into."""

from typing import Any, NamedTuple

from mogr.data.image import Image

MAX_ROW_CHARACTERS = 256 * 2**20


class Record(NamedTuple):
    place: str
    """Such as `line 7`."""
    cells: dict[str, Any]


class Embedded(tuple[Image, ...]):
    """A cell of binary data, which stays in its file until it is needed."""

"""One row of a table. Readers take the cells they know, and the rest is carried along."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from mogr.data.tables.columns import Columns
from mogr.data.tables.record import UnreadableCell
from mogr.errors import MogrError


@dataclass(slots=True)
class TableRow:
    """A row whose cells can be asked for by field, however the file spells its headings.

    `origin` names the file and the place in it, and `ordinal` counts the rows that are not empty, from 1.
    """

    cells: dict[str, Any]
    columns: Columns
    origin: str
    ordinal: int

    def peek(self, name: str) -> Any:
        """Return the cell of the field `name` and leave it in the row. A blank or absent cell gives None."""
        value = self.cells.get(self.columns.named.get(name, ""))
        return None if is_blank(value) else value

    def take(self, name: str) -> Any:
        """Return what `peek` does, and remove the cell so that it is not carried along."""
        value = self.cells.pop(self.columns.named[name], None) if name in self.columns.named else None
        return None if value is None or is_blank(value) else value

    def text(self, name: str) -> str | None:
        """Take a field's cell as text."""
        value = self.take(name)
        return None if value is None else as_text(value, name)

    def name(self, name: str) -> str | None:
        """Take a field's cell as text that identifies something, without the spaces around it."""
        return (text := self.text(name)) and text.strip()

    def required(self, name: str) -> str:
        """Return an id that a file is named by, which must not be blank. The cell stays, to be carried along."""
        if (value := self.peek(name)) is None:
            raise MogrError(f"{name} is empty")
        return re.sub(r"^(\d+)\.0$", r"\1", as_text(value, name).strip())  # pandas turns whole numbers into floats.

    def seconds(self, name: str) -> float | None:
        """Take a field's cell as a number of seconds."""
        text = self.text(name)
        try:
            return None if text is None else float(text)
        except ValueError:
            raise MogrError(f"{name} must be a number of seconds such as 12.5, not {text!r}") from None

    @contextmanager
    def error_context(self) -> Iterator[None]:
        """Add this row's file and place to any error raised inside."""
        try:
            yield
        except MogrError as error:
            raise MogrError(f"{self.origin}: {error}") from None


def is_blank(value: Any) -> bool:
    """Return whether a cell is None, NaN, empty or only spaces."""
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and math.isnan(value))


def as_text(value: Any, name: str) -> str:
    """Return a cell as text, or raise an error that calls it `name` if it is a list, an object or bytes."""
    if isinstance(value, str):
        if isinstance(value, UnreadableCell):
            raise MogrError(f"{name} cannot be read: {value.cause}")
        if not value.isascii() and (half := re.search("[\ud800-\udfff]", value)):
            raise MogrError(f"{name} holds half of a character ({half[0]!a}), as when text is cut inside an emoji")
        return value
    if isinstance(value, list | tuple | dict | bytes):
        raise MogrError(f"{name} must be text, not {value!r:.80}")
    return str(value).lower() if isinstance(value, bool) else str(value)

"""AI2D, whose answer is a position counted from 0 and stored as text."""

from typing import ClassVar

from mogr.data.config import AnswerFormat
from mogr.data.readers.own import OwnTable
from mogr.data.readers.reader import Skip
from mogr.data.tables.record import Embedded
from mogr.data.tables.row import TableRow


class AI2D(OwnTable):
    """Reads AI2D. Its options can be numbers, which an answer must not be matched with."""

    format = "ai2d"
    answers: ClassVar[AnswerFormat | None] = "zero-based"
    empty_field_error: ClassVar[type[Exception]] = Skip

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row has AI2D's columns and types, and an answer that can only be a position from 0.

        Anyone's table may have these four columns, so they are not enough to go by.
        """
        options = row.peek("options")
        return (
            set(row.columns.headings) == {"question", "options", "answer", "image"}
            and isinstance(row.peek("image"), Embedded)
            and isinstance(options, list)
            and row.peek("answer") == "0"
            and not any(str(option).strip().startswith("0") for option in options)
        )

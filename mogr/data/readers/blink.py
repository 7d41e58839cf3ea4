"""BLINK, whose questions name their images in words, such as `the second image`."""

import re

from mogr.data.readers.options import split_question
from mogr.data.readers.reader import Reader
from mogr.data.tables.row import TableRow

_INSTRUCTION = re.compile(r"Select\s(?:from|between)\sthe\sfollowing\schoices[.:]?\Z")


class Blink(Reader):
    """Reads BLINK."""

    format = "blink"
    columns = ("idx", "sub_task", "question", "choices", "image_1")

    def uid(self, row: TableRow) -> str:
        """Return the row's `idx`, such as `val_Art_Style_1`."""
        return row.name("idx") or super().uid(row)

    def question(self, row: TableRow) -> tuple[str, list[str]]:
        """Return the stem from `prompt`, since only that explains the task and its marked points, and the options."""
        prompt = row.text("prompt") if row.columns.named["question"] != row.columns.named.get("prompt") else None
        question, options = super().question(row)
        return _INSTRUCTION.sub("", split_question(prompt or "")[0].strip()).strip() or question, options

    def category(self, row: TableRow) -> str | None:
        """Return the task."""
        return row.name("sub_task")

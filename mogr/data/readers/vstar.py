"""V*Bench, whose `text` holds the question, the options and an instruction."""

import re
from typing import ClassVar

from mogr.data.readers.options import split_question
from mogr.data.readers.reader import Reader
from mogr.data.tables.row import TableRow

_INSTRUCTION = re.compile(r"\s+Answer\swith\sthe\soption[^\n]*\s*\Z")


class VStar(Reader):
    """Reads V*Bench's table. The JSON files beside its images repeat it, with the right option always first."""

    format = "vstar"
    columns = ("image", "text", "category", "question_id", "label")
    headings: ClassVar[dict[str, str]] = {"question": "text", "answer": "label"}

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row has V*Bench's columns, and its options in `text`."""
        return super().recognises(row) and "question" not in row.columns and "\n(A)" in str(row.peek("text"))

    def question(self, row: TableRow) -> tuple[str, list[str]]:
        """Return the stem and the options, without the instruction."""
        return split_question(_INSTRUCTION.sub("", row.text("question") or ""))

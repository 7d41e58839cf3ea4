"""MMStar, whose options are written into the question."""

import re

from mogr.data.readers.answers import read_answer
from mogr.data.readers.options import split_question, without_padding
from mogr.data.readers.reader import Reader
from mogr.data.tables.row import TableRow

# This "hint" only says how to reply, and one row misspells it.
_INSTRUCTION = re.compile(r"\A(?:H\S*int: Please answer the question[^\n]*\n)?(?:Question: )?")


class MMStar(Reader):
    """Reads MMStar."""

    format = "mmstar"
    columns = ("index", "question", "answer", "category", "l2_category")

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row has MMStar's columns and none for options."""
        return super().recognises(row) and not row.columns.options and "options" not in row.columns

    def question(self, row: TableRow) -> tuple[str, list[str]]:
        """Return the stem, without the instruction on how to reply, and the options that follow it."""
        stem, options = split_question(row.text("question") or "")
        answer = read_answer(str(row.peek("answer")), options, "letter")
        return _INSTRUCTION.sub("", stem), without_padding(options, answer)

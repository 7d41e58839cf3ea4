"""RealWorldQA: only some rows have options, between the question and an instruction."""

import re
from collections.abc import Sequence

from mogr.data.readers.answers import read_answer
from mogr.data.readers.options import split_question
from mogr.data.readers.reader import Reader, Skip
from mogr.data.tables.row import TableRow

_INSTRUCTION = re.compile(r"Please answer directly with [^\n]*\s*\Z")


class RealWorldQA(Reader):
    """Reads RealWorldQA."""

    format = "realworldqa"

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the question ends in RealWorldQA's instruction, and no column holds options."""
        has_options = row.columns.options or "options" in row.columns
        return not has_options and bool(_INSTRUCTION.search(str(row.peek("question"))))

    def question(self, row: TableRow) -> tuple[str, list[str]]:
        """Return the stem and the options, without the instruction."""
        return split_question(_INSTRUCTION.sub("", row.text("question") or ""))

    def answer(self, row: TableRow, options: Sequence[str]) -> int:
        """Return the index of the option that the answer names by its letter or its text."""
        answer = row.text("answer")
        for form in ("letter", "text"):
            if answer and (index := read_answer(answer, options, form)) is not None:
                self.answer_formats[row.columns.named["answer"], form] = None
                return index
        raise Skip("the answer is none of the options" if answer else "no answer")

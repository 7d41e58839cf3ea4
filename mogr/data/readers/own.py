"""The native format, and any table with a question, options and an answer."""

from collections.abc import Sequence
from typing import ClassVar

from mogr.data.config import AnswerFormat
from mogr.data.item import Item
from mogr.data.readers.answers import READINGS, read_answer
from mogr.data.readers.options import split_question, without_labels, without_padding
from mogr.data.readers.reader import Reader, Skip
from mogr.data.splits import split_name
from mogr.data.tables.columns import SYNONYMS, plain
from mogr.data.tables.row import TableRow
from mogr.data.tables.table import TableError
from mogr.errors import MogrError


class Native(Reader):
    format = "native"
    answers: ClassVar[AnswerFormat | None] = None
    flaw: ClassVar[type[Exception]] = MogrError

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        return {"question", "options", "correct_index"}.issubset(row.columns.headings)

    def split(self, row: TableRow) -> str | None:
        # The name of a lone file, such as my_test.csv, is no claim about its split.
        if name := row.text("split"):
            return split_name(name)
        return self.source.split if self.source.prefix else None

    def remarks(self, items: Sequence[Item]) -> list[str]:
        named = self.table.first.columns.named if self.table.first else {}
        read = [f"{named[field]!r} as {field}" for field in SYNONYMS if plain(named.get(field, field)) != field]
        lines = [f"Read the column {', '.join(read)}."] if read else []
        if "context" in named and "hint" not in named:
            lines.append(
                f"The column {named['context']!r} is not shown to the model, since such a column can give the answer"
                f" away. If it is part of the question, add --columns '{{hint: {named['context']}}}'"
            )
        return lines


class OwnTable(Native):
    format = "table"

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        return "question" in row.columns and ("answer" in row.columns or "correct_index" in row.columns)

    def question(self, row: TableRow) -> tuple[str, list[str]]:
        stem, options = super().question(row)
        if not options:
            stem, options = split_question(stem)
            if not options and not row.columns.options and "options" not in row.columns:
                raise Skip("no options in the question or in a column (--columns '{options: \"X,Y,Z\"}' names them)")
            if options and "\n" in options[-1] and not any("\n" in option for option in options[:-1]):
                options[-1], after = map(str.strip, options[-1].split("\n", 1))
                self.table.note(f"{self.table.path}: lines after the last option were moved into the question.")
                stem = f"{stem}\n{after}"
            return stem, options
        if row.columns.options:
            options = without_padding(options, read_answer(str(row.peek("answer")), options, "letter"))
        if (bare := without_labels(options)) != options:
            self.table.note(f"{self.table.path}: labels such as 'A.' were taken off the options.")
        return stem, bare

    def counts_from_zero(self, row: TableRow) -> bool:
        """A spreadsheet's `Correct Index` may well count from 1."""
        mapped = "correct_index" in map(plain, self.table.mapping)
        return mapped or row.columns.named["correct_index"] in SYNONYMS["correct_index"]

    def answer(self, row: TableRow, options: Sequence[str]) -> int:
        rivals = {heading: row.cells.get(heading) for heading in row.columns.answers}
        index = super().answer(row, options)
        for heading, cell in rivals.items() if len(rivals) > 1 else ():
            readings = {read_answer(str(cell), options, form) for form in READINGS} - {None}
            if cell is not None and readings and index not in readings:
                raise TableError(
                    f"{row.origin}: the columns {' and '.join(map(repr, rivals))} give different answers; say which is "
                    f"right, as in --columns '{{answer: {heading}}}'"
                )
        return index

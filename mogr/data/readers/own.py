"""The native format, and any table with a question, options and an answer."""

from collections.abc import Sequence

from mogr.data.item import Item
from mogr.data.readers.options import split_question, without_labels
from mogr.data.readers.reader import Reader, Skip
from mogr.data.splits import split_name
from mogr.data.tables.columns import SYNONYMS, plain
from mogr.data.tables.row import Row
from mogr.errors import MogrError


class Native(Reader):
    format = "native"
    answers = None
    flaw = MogrError

    @classmethod
    def recognises(cls, row: Row) -> bool:
        return {"question", "options", "correct_index"}.issubset(row.columns.headings)

    def split(self, row: Row) -> str | None:
        # The name of a lone file, such as my_test.csv, is no claim about its split.
        if name := row.text("split"):
            return split_name(name)
        return self.source.split if self.source.prefix else None

    def remarks(self, items: Sequence[Item]) -> list[str]:
        named = self.table.first.columns.named if self.table.first else {}
        read = [f"{named[field]!r} as {field}" for field in SYNONYMS if plain(named.get(field, field)) != field]
        return [f"Read the column {', '.join(read)}."] if read else []


class OwnTable(Native):
    format = "table"

    @classmethod
    def recognises(cls, row: Row) -> bool:
        return "question" in row.columns and ("answer" in row.columns or "correct_index" in row.columns)

    def question(self, row: Row) -> tuple[str, list[str]]:
        stem, options = super().question(row)
        if not options:
            stem, options = split_question(stem)
            if not options and not row.columns.options and "options" not in row.columns:
                raise Skip("no options in the question or in a column (--columns '{options: \"X,Y,Z\"}' names them)")
            return stem, options
        if (bare := without_labels(options)) != options:
            self.table.note(f"{self.table.path}: labels such as 'A.' were taken off the options.")
        return stem, bare

"""The native format, and any table with a question, options and an answer."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice
from typing import ClassVar

from mogr.data.config import AnswerFormat
from mogr.data.item import Item
from mogr.data.readers.answers import ANSWER_PARSERS, read_answer
from mogr.data.readers.media_columns import ROWS_SEARCHED, MediaColumns, find_media_columns
from mogr.data.readers.options import split_question, without_labels, without_padding
from mogr.data.readers.reader import Reader, Skip
from mogr.data.splits import split_name
from mogr.data.tables.columns import SYNONYMS, plain
from mogr.data.tables.row import TableRow
from mogr.data.tables.table import TableError
from mogr.errors import MogrError


class Native(Reader):
    """Reads the native format, which is what `mogr convert` writes."""

    format = "native"
    answers: ClassVar[AnswerFormat | None] = None
    empty_field_error: ClassVar[type[Exception]] = MogrError

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row has `question`, `options` and `correct_index`, spelled just so."""
        return {"question", "options", "correct_index"}.issubset(row.columns.headings)

    def rows(self) -> Iterator[TableRow]:
        """Yield each row. Where no heading names the images or the video, they are found by what the columns hold."""
        images, video = self._media_columns
        for row in super().rows():
            if images:
                row.columns.images = images
            if video:
                row.columns.named["video"] = video
            yield row

    @cached_property
    def _media_columns(self) -> MediaColumns:
        found = find_media_columns(super().rows(), self.files, self._ignored)
        if found.video:
            self.table.note(f"The column {found.video!r} holds videos, so it was read as the video.")
        elif len(found.images) == 1:
            self.table.note(f"The column {found.images[0]!r} holds images, so it was read as the image.")
        elif found.images:
            self.table.note(
                f"The columns {', '.join(map(repr, found.images))} hold images, so the model sees them all, in that"
                " order. --ignore-columns leaves some out."
            )
        return found

    def split(self, row: TableRow) -> str | None:
        """Return the split that the row names or, for a table in a folder, its file's."""
        # The name of a lone file, such as my_test.csv, is no claim about its split.
        if name := row.text("split"):
            return split_name(name)
        return self.source.split if self.source.prefix else None

    def remarks(self, items: Sequence[Item]) -> list[str]:
        """Return which columns were read under another name, and whether a `context` column was left unread."""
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
    """Reads a user's own table, whose headings and answers may be spelled in many ways."""

    format = "table"

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row has a question and an answer, under any of their usual headings."""
        return "question" in row.columns and ("answer" in row.columns or "correct_index" in row.columns)

    def question(self, row: TableRow) -> tuple[str, list[str]]:
        """Return the stem and the options without their letters, from their own columns or from the question."""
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
        if row.columns.options and options[-1] == "nan":
            options = without_padding(options, read_answer(str(row.peek("answer")), options, "letter"))
        if (bare := without_labels(options)) != options:
            self.table.note(f"{self.table.path}: labels such as 'A.' were taken off the options.")
        return stem, bare

    def label(self, row: TableRow) -> str | None:
        """Return the modality that the row names. A `label` column of something else is carried along."""
        if "label" not in row.columns or self._labels_are_modalities:
            return super().label(row)
        row.cells["original_label"] = row.take("label")
        return None

    @cached_property
    def _labels_are_modalities(self) -> bool:
        labels = {str(row.peek("label") or "").strip().lower() for row in islice(self.rows(), ROWS_SEARCHED)}
        return labels == {""} or bool(labels & {"vision", "text"})

    def counts_from_zero(self, row: TableRow) -> bool:
        """Return whether the index is known to count from 0. A spreadsheet's `Correct Index` may count from 1."""
        mapped = "correct_index" in map(plain, self.table.mapping)
        return mapped or row.columns.named["correct_index"] in SYNONYMS["correct_index"]

    def answer(self, row: TableRow, options: Sequence[str]) -> int:
        """Return the index of the right option, and refuse a table whose answer columns disagree."""
        if len(row.columns.answers) < 2:
            return super().answer(row, options)
        answer_cells = {heading: row.cells.get(heading) for heading in row.columns.answers}
        index = super().answer(row, options)
        for heading, cell in answer_cells.items():
            indices = {read_answer(str(cell), options, form) for form in ANSWER_PARSERS} - {None}
            if cell is not None and indices and index not in indices:
                raise TableError(
                    f"{row.origin}: the columns {' and '.join(map(repr, answer_cells))} give different answers;"
                    f" say which is right, as in --columns '{{answer: {heading}}}'"
                )
        return index

"""Questions that are answered by yes or no, such as POPE's. They are read as two options."""

import re
from collections.abc import Sequence
from typing import ClassVar

from mogr.data.config import AnswerFormat
from mogr.data.derived import YES_NO
from mogr.data.image import Image
from mogr.data.item import Item
from mogr.data.readers.answers import is_no_answer
from mogr.data.readers.options import split_question
from mogr.data.readers.own import OwnTable
from mogr.data.readers.reader import Skip
from mogr.data.readers.vlmevalkit import VLMEvalKit
from mogr.data.tables.row import TableRow

POPE_SAMPLINGS = ("random", "popular", "adversarial")


class YesNoTable(OwnTable):
    """Reads any table that has no options, and whose answers are yes and no."""

    format = "yes-no"
    columns: ClassVar[tuple[str, ...]] = ("question", "answer")
    answers: ClassVar[AnswerFormat | None] = "text"

    @classmethod
    def recognises_table(cls, rows: Sequence[TableRow]) -> bool:
        """Return whether all the answers are yes or no. In a table of open questions, some are by chance."""
        cells = [(row, row.peek(cls.headings.get("answer", "answer"))) for row in rows]
        answered = [(row, cell) for row, cell in cells if cell is not None and not is_no_answer(str(cell), YES_NO)]
        only_yes_no = all(_is_yes_or_no(cell) and not _has_options(row) for row, cell in answered)
        return only_yes_no and any(cls.recognises(row) for row, _ in answered)

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row has all of `columns`."""
        return all(name in row.columns for name in cls.columns)

    def question(self, row: TableRow) -> tuple[str, list[str]]:
        """Return the question, with the options Yes and No."""
        answer = row.peek("answer")
        if answer is not None and not _is_yes_or_no(answer) and not is_no_answer(str(answer), YES_NO):
            raise Skip("the answer is neither yes nor no")
        return row.text("question") or "", list(YES_NO)

    def remarks(self, items: Sequence[Item]) -> list[str]:
        """Return that mogr supplied the options."""
        return [*super().remarks(items), "The answers are yes and no, so each question got the options Yes and No."]


class YesNoTsv(YesNoTable, VLMEvalKit):
    """Reads VLMEvalKit's yes/no files, whose rows may share an image by its index."""

    columns = ("index", "question", "answer", "image")


class Pope(YesNoTable):
    """Reads the hub's copy of POPE."""

    format = "pope"
    columns = ("question_id", "question", "answer", "image", "category")

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row has POPE's columns, and one of its three ways to choose absent objects."""
        return super().recognises(row) and row.peek("category") in POPE_SAMPLINGS

    def uid(self, row: TableRow) -> str:
        """Return the category and the question's id, which starts again in each."""
        return f"{row.required('category')}-{row.required('question_id')}"

    def category(self, row: TableRow) -> str:
        """Return the category, and leave it in the row for `uid`."""
        return row.required("category")


class PopeJson(YesNoTable):
    """Reads the authors' files, such as `coco_pope_random.json`, beside COCO's `val2014` folder."""

    format = "pope"
    columns = ("question_id", "image", "text", "label")
    headings: ClassVar[dict[str, str]] = {"question": "text", "answer": "label"}

    def uid(self, row: TableRow) -> str:
        """Return the file's name and the question's id, which starts again in each file."""
        return f"{self.table.path.stem}-{row.required('question_id')}"

    def image_file(self, *names: str) -> Image:
        """Return the image, which may be in COCO's folder."""
        return super().image_file(*names, f"val2014/{names[0]}")

    def category(self, row: TableRow) -> str | None:
        """Return the way of choosing absent objects that the file's name gives."""
        words = re.split(r"[\W_]", self.table.path.stem)
        return next((name for name in POPE_SAMPLINGS if name in words), super().category(row))


def _has_options(row: TableRow) -> bool:
    return bool(row.columns.options or "options" in row.columns or split_question(str(row.peek("question")))[1])


def _is_yes_or_no(answer: object) -> bool:
    return str(answer).strip().capitalize() in YES_NO

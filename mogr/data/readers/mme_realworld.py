"""MME-RealWorld, as the hub's copy, as VLMEvalKit's TSV, and as its authors' JSON."""

# ruff: noqa: RUF001 (its labels can have full-width brackets)

import re
from typing import ClassVar

from mogr.data.config import AnswerFormat
from mogr.data.item import LETTERS
from mogr.data.readers.reader import Reader
from mogr.data.readers.vlmevalkit import VLMEvalKit
from mogr.data.tables.row import TableRow
from mogr.errors import MogrError

_LABEL = re.compile(r"\s*[(（]\s*([A-Z])\s*[)）]\s*")


class MMERealWorldJson(Reader):
    """Reads the authors' JSON, which names image files."""

    format = "mme-realworld"
    columns: ClassVar[tuple[str, ...]] = ("question_id", "image", "text", "answer_choices", "ground_truth")
    headings: ClassVar[dict[str, str]] = {"question": "text"}

    def question(self, row: TableRow) -> tuple[str, list[str]]:
        """Return the stem and the options. Each loses its own label, so that one odd label leaves none on the rest."""
        stem, options = Reader.question(self, row)
        labels = [_LABEL.match(option) for option in options]
        answer = str(row.peek("answer")).strip()
        labelled = [letter for letter, label in zip(LETTERS, labels, strict=False) if label and label[1] == answer]
        if labelled and answer not in labelled:
            raise MogrError(f"the answer is {answer}, and that label stands in the place of option {labelled[0]}")
        return stem, [option[label.end() :] if label else option for option, label in zip(options, labels, strict=True)]


class MMERealWorld(MMERealWorldJson, VLMEvalKit):
    """Reads the copies that hold the images in base64."""

    columns = ("index", "question", "multi_choice_options", "l2_category")
    headings: ClassVar[dict[str, str]] = {"options": "multi_choice_options", "image": "bytes"}
    answers: ClassVar[AnswerFormat | None] = "letter"

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row has these columns. With a column for each option, it is VLMEvalKit's usual form."""
        return all(name in row.columns for name in cls.columns) and not row.columns.options

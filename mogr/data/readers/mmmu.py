"""MMMU and MMMU-Pro, whose questions and options place up to seven images by markers."""

import re
from collections.abc import Sequence
from typing import ClassVar

from mogr.data.image import Image
from mogr.data.readers.markers import marked_numbers
from mogr.data.readers.reader import Reader, Skip
from mogr.data.sources import DEVELOPMENT
from mogr.data.tables.row import TableRow
from mogr.data.tables.table import TableError

_ID = re.compile(r"(dev|validation|test)_(\w+)_\d+")
_NESTED = re.compile(r"\s*\[\s*(\[\s*['\"].*['\"]\s*\])\s*\]\s*", re.DOTALL)
_SPLITS = {"dev": DEVELOPMENT, "validation": "val", "test": "test"}


def mmmu_split(row: TableRow) -> str | None:
    """Return the split that begins the id of one of MMMU's rows, or None for any other row."""
    parts = "subfield" in row.columns and _ID.fullmatch(str(row.peek("id")))
    return _SPLITS[parts[1]] if parts else None


class MMMU(Reader):
    """Reads MMMU. Its explanations stay out of prompts, and so do the images that only they mention."""

    format = "mmmu"
    columns: ClassVar[tuple[str, ...]] = ("id", "question", "options", "image_1", "topic_difficulty", "subfield")

    def uid(self, row: TableRow) -> str:
        """Return the row's id, and leave it in the row, where the split is read from it."""
        return row.required("id")

    def question(self, row: TableRow) -> tuple[str, list[str]]:
        """Return the stem and the options, which one row wraps in a second list. An open question is skipped."""
        if row.peek("question_type") == "open":
            raise Skip("an open-ended question")
        heading = row.columns.named["options"]
        if isinstance(cell := row.peek("options"), str) and (nested := _NESTED.fullmatch(cell)):
            row.cells[heading] = nested[1]
        elif isinstance(cell, list) and len(cell) == 1 and isinstance(cell[0], list):
            row.cells[heading] = cell[0]
        return super().question(row)

    def shown(self, slots: Sequence[Image | None], texts: Sequence[str]) -> Sequence[Image | None]:
        """Return the images that the question and its options mention, or all if they mention none."""
        numbers = marked_numbers(texts)
        return [image if not numbers or number in numbers else None for number, image in enumerate(slots, 1)]

    def split(self, row: TableRow) -> str | None:
        """Return the split that the id names. MMMU's `dev` is a few-shot set, and no part of `validation`."""
        split = mmmu_split(row) or super().split(row)
        row.take("id")
        return split

    def category(self, row: TableRow) -> str | None:
        """Return the subject."""
        parts = _ID.fullmatch(row.required("id"))
        return row.peek("subject") or (parts[2] if parts else None)


class MMMUPro(MMMU):
    """Reads MMMU-Pro's standard configs."""

    format = "mmmu-pro"
    columns = ("id", "question", "options", "image_1", "topic_difficulty", "subject")

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row has MMMU-Pro's columns, and refuse its config that has no written question."""
        if set(row.columns.headings) == {"id", "image", "options", "answer", "subject"}:
            raise TableError(
                f"{row.origin}: in MMMU-Pro's vision config the question is inside the image, and mogr needs it as"
                " text. Use --subset 'standard (10 options)', which has the same questions"
            )
        return super().recognises(row) and "subfield" not in row.columns

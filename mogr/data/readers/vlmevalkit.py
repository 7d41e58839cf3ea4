"""VLMEvalKit's TSV files, and MMBench, which set their form."""

import re
from typing import ClassVar

from mogr.data.config import AnswerFormat, DataSettings
from mogr.data.image import Image
from mogr.data.item import LETTERS
from mogr.data.readers.answers import read_answer
from mogr.data.readers.own import OwnTable
from mogr.data.readers.reader import Skip
from mogr.data.sources import DataSource
from mogr.data.tables.row import TableRow
from mogr.data.tables.table import TableFile
from mogr.errors import MogrError

ROTATION_STEP = 1_000_000
_ROW_INDEX = re.compile(r"[^./\\]{1,64}")


class VLMEvalKit(OwnTable):
    """Reads VLMEvalKit's TSV files. A user's own table may have these columns too, so it gets the same care."""

    format = "vlmevalkit"
    columns: ClassVar[tuple[str, ...]] = ("index", "question", "a", "b")
    answers: ClassVar[AnswerFormat | None] = None
    empty_field_error: ClassVar[type[Exception]] = Skip

    def __init__(self, table: TableFile, source: DataSource, settings: DataSettings) -> None:
        super().__init__(table, source, settings)
        self._first_index: dict[tuple[str, str], str] = {}
        self._images_by_index: dict[str, Image | Skip | None] = {}
        self._unsearched_rows = table.rows()

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row has an index, options under A and B, and an answer that is a letter or blank."""
        answer = row.peek("answer")
        lettered = answer in (None, "nan") or read_answer(str(answer), LETTERS, "letter") is not None
        return lettered and all(name in row.columns for name in cls.columns)

    def split(self, row: TableRow) -> str | None:
        """Return the split that the row names or, failing that, its file's."""
        return super().split(row) or self.source.split

    def uid(self, row: TableRow) -> str:
        """Return the row's index."""
        index = row.required("index")
        row.take("index")
        return index

    def question(self, row: TableRow) -> tuple[str, list[str]]:
        """Return the stem and the options. A row that only rotates an earlier row's options is skipped."""
        index = row.required("index")
        group = row.peek("g_index") or (int(index) % ROTATION_STEP if re.fullmatch(r"\d{1,18}", index) else index)
        stem, options = super().question(row)
        if self._first_index.setdefault((str(group), stem), index) != index:
            raise Skip("a rotation of an earlier row")
        return stem, options

    def image(self, row: TableRow) -> Image | None:
        """Return the row's image, which its cell may also give as the index of another row."""
        if _refers_to_a_row(row):
            return self._image_of_row(row.take("image"))
        if row.columns.named.get("image") == "image_path":  # The kit unpacks each benchmark's images into a folder.
            name = self.single(row.take("image"))
            return self.image_file(str(name), f"images/{self.table.path.stem}/{name}") if name else None
        return super().image(row)

    def _image_of_row(self, index: str) -> Image | None:
        """The image of the row with this index, which may come later or have been left out."""
        while index not in self._images_by_index:
            if (row := next(self._unsearched_rows, None)) is None:
                raise MogrError(f"the image {index!r} is neither base64 nor the index of a row with an image")
            try:
                if not _refers_to_a_row(row):
                    self._images_by_index[row.required("index")] = self.image(row)
            except Skip as skip:
                self._images_by_index[row.required("index")] = Skip(str(skip))
        if isinstance(found := self._images_by_index[index], Skip):
            raise Skip(str(found))
        return found


class MMBench(VLMEvalKit):
    """Reads MMBench. The hub's copy writes `nan` for an unused option, hint or answer."""

    format = "mmbench"
    columns = (*VLMEvalKit.columns, "hint", "l2_category")
    answers = "letter"

    def hint(self, row: TableRow) -> str | None:
        """Return the hint, or None if the cell says `nan`."""
        return None if (hint := row.text("hint")) == "nan" else hint


def _refers_to_a_row(row: TableRow) -> bool:
    cell = row.peek("image")
    return row.columns.named.get("image") != "image_path" and isinstance(cell, str) and bool(_ROW_INDEX.fullmatch(cell))

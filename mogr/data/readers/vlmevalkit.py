"""VLMEvalKit's TSV files, and MMBench, which set their form."""

import re
from typing import ClassVar

from mogr.data.config import AnswerFormat, DataSettings
from mogr.data.image import Image
from mogr.data.item import LETTERS
from mogr.data.readers.answers import read_answer
from mogr.data.readers.file_finder import IMAGE_SUFFIXES
from mogr.data.readers.mmmu import mmmu_split
from mogr.data.readers.own import OwnTable
from mogr.data.readers.reader import Skip
from mogr.data.sources import DataSource
from mogr.data.tables.row import TableRow
from mogr.data.tables.table import TableFile
from mogr.errors import MogrError

ROTATION_STEP = 1_000_000
_ROW_INDEX = re.compile(r"[^./\\\[]{1,64}")


class VLMEvalKit(OwnTable):
    """Reads VLMEvalKit's TSV files. A user's own table may have these columns too, so it gets the same care."""

    format = "vlmevalkit"
    columns: ClassVar[tuple[str, ...]] = ("index", "question", "a", "b")
    answers: ClassVar[AnswerFormat | None] = None
    empty_field_error: ClassVar[type[Exception]] = Skip

    def __init__(self, table: TableFile, source: DataSource, settings: DataSettings) -> None:
        super().__init__(table, source, settings)
        self._first_index: dict[tuple[str, str], str] = {}
        self._images_by_index: dict[str, list[Image | None]] = {}
        self._unsearched_rows = self.rows()

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row has an index, options under A and B, and an answer that is a letter or blank."""
        answer = row.peek("answer")
        lettered = answer in (None, "nan") or read_answer(str(answer), LETTERS, "letter") is not None
        return lettered and all(name in row.columns for name in cls.columns)

    def split(self, row: TableRow) -> str | None:
        """Return the split that the row names or, failing that, its file's."""
        named = super().split(row)
        return mmmu_split(row) or named or self.source.split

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

    def images(self, row: TableRow) -> list[Image | None]:
        """Return the row's images, which its cell may also give as the index of another row."""
        if _may_refer_to_a_row(row) and "image" not in self._ignored:
            name = row.take("image")
            if (images := self._images_of_row(name)) is not None:
                return images
            if not self.files.exists(name) and not self.files.completions(name, IMAGE_SUFFIXES):
                raise MogrError(f"the image {name!r} is neither base64, a file, nor the index of a row with an image")
            return [self.image_file(name)]
        if row.columns.named.get("image") == "image_path":  # The kit unpacks each benchmark's images into a folder.
            folder = f"images/{self.table.path.stem}"
            names = self.image_cells(row)
            return [None if name is None else self.image_file(str(name), f"{folder}/{name}") for name in names]
        return super().images(row)

    def _images_of_row(self, index: str) -> list[Image | None] | None:
        """The images of the row with this index, which may come later or have been left out."""
        while index not in self._images_by_index and (row := next(self._unsearched_rows, None)):
            if not _may_refer_to_a_row(row):
                self._images_by_index[row.required("index")] = self.images(row)
        return self._images_by_index.get(index)


class MMBench(VLMEvalKit):
    """Reads MMBench. The hub's copy writes `nan` for an unused option, hint or answer."""

    format = "mmbench"
    columns = (*VLMEvalKit.columns, "hint", "l2_category")
    answers = "letter"

    def hint(self, row: TableRow) -> str | None:
        """Return the hint, or None if the cell says `nan`."""
        return None if (hint := row.text("hint")) == "nan" else hint


def _may_refer_to_a_row(row: TableRow) -> bool:
    cell, alone = row.peek("image"), len(row.columns.images) == 1
    is_index = isinstance(cell, str) and bool(_ROW_INDEX.fullmatch(cell))
    return is_index and alone and row.columns.named["image"] != "image_path"

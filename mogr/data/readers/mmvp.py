"""MMVP as its authors publish it: `Questions.csv`, beside a folder of images that are named by row."""

import re

from mogr.data.image import Image
from mogr.data.readers.reader import Reader
from mogr.data.tables.row import TableRow


class MMVP(Reader):
    """Reads MMVP's table, which has no column of images. A copy that has one is read like any other table."""

    format = "mmvp"
    columns = ("index", "question", "options", "correct_answer")

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row has MMVP's columns, no image, and two options on one line."""
        two_on_a_line = re.fullmatch(r"\(a\)[^|\n]+\(b\)[^|\n(]+", str(row.peek("options")))
        return super().recognises(row) and "image" not in row.columns and bool(two_on_a_line)

    def image(self, row: TableRow) -> Image:
        """Return the image that is named after the row's index."""
        return self.image_file(f"MMVP Images/{row.required('index')}.jpg")

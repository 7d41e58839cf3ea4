"""MMVP as its authors publish it: `Questions.csv`, beside a folder of images that are named by row."""

import re

from mogr.data.image import Image
from mogr.data.readers.reader import Reader
from mogr.data.tables.row import TableRow


class MMVP(Reader):
    """Reads MMVP's table, and the hub's copy that holds the images too."""

    format = "mmvp"
    columns = ("index", "question", "options", "correct_answer")

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row has MMVP's columns, and two options on one line."""
        two_on_a_line = re.fullmatch(r"\(a\)[^|\n]+\(b\)[^|\n(]+", str(row.peek("options")))
        if row.columns.images and row.peek("answer") not in ("(a)", "(b)"):  # Then it may be anyone's table.
            return False
        return super().recognises(row) and bool(two_on_a_line)

    def images(self, row: TableRow) -> list[Image | None]:
        """Return the row's own image or, without one, the file that is named after its index."""
        if row.columns.images:
            return super().images(row)
        return [self.image_file(f"MMVP Images/{row.required('index')}.jpg")]

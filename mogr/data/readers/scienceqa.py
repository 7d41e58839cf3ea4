"""ScienceQA, from the hub or as `problems.json`. Its lecture and solution stay out of prompts."""

from mogr.data.image import Image
from mogr.data.readers.reader import Reader
from mogr.data.tables.row import TableRow


class ScienceQA(Reader):
    """Reads ScienceQA."""

    format = "scienceqa"
    columns = ("question", "choices", "answer", "lecture", "solution")
    answers = "zero-based"

    def images(self, row: TableRow) -> list[Image | None]:
        """Return the embedded image or, for `problems.json`, the file in the folder of the row's split and id."""
        if not isinstance(row.peek("image"), str) or "uid" not in row.columns:
            return super().images(row)
        name = row.name("image")
        nested = f"{row.required('split')}/{row.required('uid')}/{name}"
        return [self.image_file(nested, f"images/{nested}", *([name] if name and "/" in name else []))]

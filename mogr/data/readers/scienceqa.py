"""ScienceQA, from the hub or as `problems.json`. Its lecture and solution stay out of prompts."""

from mogr.data.image import Image
from mogr.data.readers.reader import Reader
from mogr.data.tables.row import Row


class ScienceQA(Reader):
    format = "scienceqa"
    columns = ("question", "choices", "answer", "lecture", "solution")
    answers = "zero-based"

    def image(self, row: Row) -> Image | None:
        if not isinstance(row.peek("image"), str) or not row.peek("uid"):
            return super().image(row)
        name = row.name("image")
        nested = f"{row.peek('split')}/{row.peek('uid')}/{name}"
        return self.image_file(nested, f"images/{nested}", *([name] if name and "/" in name else []))

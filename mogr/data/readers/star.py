"""STAR: clips of Charades videos, with the answer as text."""

from mogr.data.readers.reader import Reader
from mogr.data.tables.row import TableRow
from mogr.data.video import Video


class Star(Reader):
    """Reads STAR."""

    format = "star"
    columns = ("question_id", "question", "video_id", "start", "end", "choices")
    answers = "text"

    def question(self, row: TableRow) -> tuple[str, list[str]]:
        """Return the stem and the text of each choice."""
        if isinstance(choices := row.peek("choices"), list):
            texts = [choice.get("choice") if isinstance(choice, dict) else choice for choice in choices]
            row.cells[row.columns.named["choices"]] = texts
        return super().question(row)

    def video(self, row: TableRow) -> Video:
        """Return the row's clip of a Charades video."""
        name = f"{row.required('video_id')}.mp4"
        return self.clip(row, f"Charades_v1_480/{name}", name, f"videos/{name}")

    def category(self, row: TableRow) -> str:
        """Return the question's type, with which its id begins."""
        return row.required("question_id").partition("_")[0]

"""NExT-QA, and NExT-GQA, which gives the answer as text."""

from functools import cached_property
from typing import Any, ClassVar

from mogr.data.config import AnswerFormat
from mogr.data.readers.reader import Reader
from mogr.data.tables.row import TableRow
from mogr.data.tables.table import TableFile
from mogr.data.video import Video

MAP_FILE = "map_vid_vidorID.json"


class NextQA(Reader):
    """Reads NExT-QA."""

    format = "nextqa"
    columns = ("question", "qid", "type", "a0", "a4", "frame_count")
    answers: ClassVar[AnswerFormat] = "zero-based"

    def uid(self, row: TableRow) -> str:
        """Return the video's id and the question's, since the second alone repeats."""
        return f"{row.cells['video_id']}-{row.required('qid')}"

    def video(self, row: TableRow) -> Video:
        """Return the row's video, from the subfolder that the benchmark's map gives it or from the top folder."""
        column = "video" if "video" in row.columns else "video_id"
        name = row.required(column)
        row.take(column)
        row.cells["video_id"] = name  # In the native format, `video` is a path.
        nested = self._folders.get(name, name)
        return self.clip(row, f"NExTVideo/{nested}.mp4", f"{nested}.mp4", f"NExTVideo/{name}.mp4", f"{name}.mp4")

    def category(self, row: TableRow) -> str | None:
        """Return the question's type."""
        return row.name("type")

    @cached_property
    def _folders(self) -> dict[str, Any]:
        for path in (self.table.path.with_name(MAP_FILE), self.files.root / MAP_FILE):
            if self.source.first_file(path) and (ids := TableFile(path).first):
                return ids.cells
        return {}


class NextGQA(NextQA):
    """Reads NExT-GQA, which has NExT-QA's columns."""

    format = "nextgqa"
    answers = "text"

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row has NExT-QA's columns, and an answer that is no number."""
        return super().recognises(row) and "video_id" in row.columns and not str(row.peek("answer") or 0).isdigit()

"""Video-MME, from the hub or as VLMEvalKit's TSV."""

from mogr.data.readers.options import without_labels
from mogr.data.readers.reader import Reader
from mogr.data.tables.row import TableRow
from mogr.data.video import Video


class VideoMME(Reader):
    """Reads Video-MME."""

    format = "video-mme"
    columns = ("question", "options", "answer", "duration", "sub_category", "task_type")

    def question(self, row: TableRow) -> tuple[str, list[str]]:
        """Return the stem and the options without their letters."""
        stem, options = super().question(row)
        return stem, without_labels(options)

    def video(self, row: TableRow) -> Video:
        """Return the video that is named after the row's YouTube id."""
        given = row.name("video_path")
        name = row.name("video") or row.required("videoid")  # The YouTube id, not `video_id`.
        usual = [f"{folder}{name}{end}" for folder in ("data/", "", "video/") for end in (".mp4", ".MP4", ".mkv")]
        return self.clip(row, *filter(None, [given, *usual]))

    def category(self, row: TableRow) -> str | None:
        """Return the question's task type."""
        return row.name("task_type")

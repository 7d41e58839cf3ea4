"""SEED-Bench, as its authors' JSON and as the hub's copy with images."""

from mogr.data.image import Image
from mogr.data.readers.file_finder import VIDEO_SUFFIXES
from mogr.data.readers.media_columns import media_parts
from mogr.data.readers.options import parse_list
from mogr.data.readers.reader import Reader
from mogr.data.tables.row import TableRow
from mogr.data.video import Video
from mogr.errors import MogrError

TYPES = (
    *("Scene Understanding", "Instance Identity", "Instance Attributes", "Instance Location", "Instances Counting"),
    *("Spatial Relation", "Instance Interaction", "Visual Reasoning", "Text Understanding", "Action Recognition"),
    *("Action Prediction", "Procedure Understanding"),
)
NAMES = {str(number): name for number, name in enumerate(TYPES, 1)}
COUNTED_IN_FRAMES, FRAME_RATE = "12", 15


class SeedBench(Reader):
    """Reads SEED-Bench."""

    format = "seed-bench"
    columns = ("question_id", "choice_a", "data_id", "data_type", "question_type_id")

    def images(self, row: TableRow) -> list[Image | None]:
        """Return the embedded images, which for a video are its frames, or the files that `data_id` names."""
        if row.peek("image") or _is_video(row):
            return super().images(row)
        names = list(filter(None, media_parts(row.peek("data_id")))) or [row.required("data_id")]
        return [self.image_file(f"SEED-Bench-image/{name}", f"{name}", f"cc3m-image/{name}") for name in names]

    def video(self, row: TableRow) -> Video | None:
        """Return the clip of a video question, whose `segment` is in seconds or, for one type, in frames.

        The hub's copy holds eight frames in place of each video, and those are read as images.
        """
        if not _is_video(row) or row.peek("image"):
            return None
        path, segment = self.files.locate(row.required("data_id"), suffixes=VIDEO_SUFFIXES), row.take("segment")
        if not segment:
            return Video(path)
        rate = FRAME_RATE if row.required("question_type_id") == COUNTED_IN_FRAMES else 1
        try:
            start, end = (
                float(bound) / rate for bound in (parse_list(segment) if isinstance(segment, str) else segment)
            )
        except (TypeError, ValueError):
            raise MogrError(f"segment must be a start and an end, not {segment!r:.60}") from None
        return Video(path, start, end)

    def category(self, row: TableRow) -> str:
        """Return the name of the question's type."""
        # The second version numbers its types differently.
        first_version = row.required("data_type").lower() in ("image", "video")
        number = row.required("question_type_id")
        return (first_version and NAMES.get(number)) or f"type {number}"


def _is_video(row: TableRow) -> bool:
    kind = row.required("data_type").lower()
    if "image" not in kind and "video" not in kind:
        raise MogrError(f"data_type must be image or video, not {kind!r}")
    return "video" in kind

"""What all readers share: the fields that every format spells alike, and finding media."""

import hashlib
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

from mogr.data.config import AnswerFormat, DataSettings
from mogr.data.hub import DownloadError
from mogr.data.image import Image
from mogr.data.item import Item, MediaFile
from mogr.data.pool import Broken, Skipped
from mogr.data.readers.answers import COMMA_ZERO, AnswerRow, answer_index, infer_format, is_no_answer
from mogr.data.readers.file_finder import IMAGE_SUFFIXES, VIDEO_SUFFIXES, FileFinder
from mogr.data.readers.markers import renumbered
from mogr.data.readers.media_columns import BASE64, media_parts, unread_media
from mogr.data.readers.options import listed_options
from mogr.data.sources import DataSource
from mogr.data.splits import split_name
from mogr.data.tables.columns import FIELDS, NATIVE, plain
from mogr.data.tables.record import Embedded, from_base64
from mogr.data.tables.row import TableRow, as_text, is_blank
from mogr.data.tables.spool import Spool
from mogr.data.tables.table import TableError, TableFile
from mogr.data.video import Video
from mogr.errors import MogrError

NO_ANSWER = "no answer"


class Skip(Exception):
    """The row is no multiple-choice question that can be scored. The message says why, without naming the row."""


def _answer_field(row: TableRow) -> str:
    return "correct_index" if "correct_index" in row.columns else "answer"


class Reader:
    """Turns one table's rows into items. A format overrides the parts that it spells in its own way.

    Args:
        table: The table to read.
        source: What the table's place in its data set says about it.
        settings: The user's settings, such as `answer_format` and `media_root`.
    """

    format: ClassVar[str]
    columns: ClassVar[tuple[str, ...]]
    """The columns that the format is recognised by."""
    headings: ClassVar[dict[str, str]] = {}
    """The column of each field that the format calls by an unusual name."""
    source_columns: ClassVar[tuple[str, ...]] = ()
    """The columns that only say which file an image came from."""
    answers: ClassVar[AnswerFormat | None] = "letter"
    """How the answer column names an option. Where the format leaves that open, the rows settle it."""
    empty_field_error: ClassVar[type[Exception]] = Skip
    """What an empty question or option raises. Users cannot mend a published file, so its row is left out."""

    def __init__(self, table: TableFile, source: DataSource, settings: DataSettings) -> None:
        self.table, self.source, self.settings = table, source, settings
        self.files = FileFinder(source, Path(settings.media_root or table.path.parent).expanduser().resolve())
        self.answer_formats: dict[tuple[str, AnswerFormat], None] = {}
        """Each column that answers have come from so far, and how it was read."""
        self._images: dict[str, Image] = {}
        self._ignored = set(map(plain, settings.ignore_columns or ()))

    @classmethod
    def recognises_table(cls, rows: Sequence[TableRow]) -> bool:
        """Return whether a table that starts with `rows` is in this format. By default it is if any of them is."""
        return any(map(cls.recognises, rows))

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row is in this format. By default it is if it has all of `columns`."""
        return all(name in row.columns for name in cls.columns)

    def read(self) -> Iterator[Item | Skipped]:
        """Yield each row as an item, or as the reason why it is none. A faulty row is a `Broken`."""
        for row in self.rows():
            try:
                yield Item(**self._fields(row))
            except Skip as skip:
                yield Skipped(row.origin, str(skip))
            except (TableError, DownloadError):
                raise
            except MogrError as error:  # An item's own errors name the row already.
                yield Broken(row.origin, re.sub(rf"^{re.escape(row.origin)}.*?: ", "", str(error)))

    def remarks(self, items: Sequence[Item]) -> list[str]:
        """Return sentences for the user about the items that were kept."""
        return []

    def rows(self) -> Iterator[TableRow]:
        """Yield a row for each question, from the start of the table."""
        for row in self.table.rows():
            row.columns.rename(self.headings)
            yield row

    def uid(self, row: TableRow) -> str:
        """Return the row's id or, if it has none, one made from its file and number."""
        return row.name("uid") or f"{self.source.prefix}{row.ordinal}"

    def question(self, row: TableRow) -> tuple[str, list[str]]:
        """Return the question's stem and its options."""
        if row.columns.options:
            cells = [row.cells.pop(heading, None) for heading in row.columns.options]
        else:
            cells = [] if (cell := row.take("options")) is None else listed_options(cell)
        if cells and self._is_an_image(cells[0]):
            raise TableError(
                f"{row.origin}: the options are images. Put those in the columns image_1, image_2 and so on, and write"
                " <image 1>, <image 2> and so on as the options"
            )
        options = ["" if is_blank(cell) else as_text(cell, "an option") for cell in cells]
        while options and not options[-1]:
            options.pop()
        return row.text("question") or "", options

    def answer(self, row: TableRow, options: Sequence[str]) -> int:
        """Return the index of the right one among `options`. A row without an answer is skipped."""
        field = _answer_field(row)
        if (answer := self._answer_text(row)) is None or is_no_answer(answer, options):
            raise Skip(NO_ANSWER)
        form = self.settings.answer_format
        if not form and field == "correct_index" and self.counts_from_zero(row):
            form = "zero-based"
        if form := form or self.answers or self._inferred_format:
            self.answer_formats[row.columns.named[field], form] = None
        return answer_index(answer, options, form)

    def counts_from_zero(self, row: TableRow) -> bool:
        """Return whether the row's `correct_index` is known to count from 0."""
        return True

    def images(self, row: TableRow) -> list[Image | None]:
        """Return the images that the row embeds, holds in base64 or names, in order, with None for each blank."""
        return [self._image(part) for part in self.image_cells(row)]

    def image_cells(self, row: TableRow) -> list[Any]:
        """Take the row's columns of images, and return what stands in them for each image."""
        headings = row.columns.images
        cells = [None if plain(heading) in self._ignored else row.cells.pop(heading, None) for heading in headings]
        parts = [part for cell in cells for part in media_parts(cell) or [None]]
        if "images" in row.columns and "images" not in self._ignored:  # Rows of the native format use one of the two.
            if all(part is None for part in parts):
                return media_parts(row.take("images"))
            if not row.peek("images"):
                row.take("images")
        return parts

    def shown(self, slots: Sequence[Image | None], texts: Sequence[str]) -> Sequence[Image | None]:
        """Return the row's images, with None for each that is not part of the question that `texts` spell out."""
        return slots

    def image(self, row: TableRow) -> Image | None:
        """Return the only image of a row such as an image-caption pair, or None. A row with several is skipped."""
        if len(images := list(filter(None, self.images(row)))) > 1:
            raise Skip("several images")
        return images[0] if images else None

    def video(self, row: TableRow) -> Video | None:
        """Return the row's video, cut to its `start` and `end`, or None."""
        if "video" not in row.columns or plain(row.columns.named["video"]) in self._ignored:
            return None
        if len(parts := [part for part in media_parts(row.take("video")) if part is not None]) > 1:
            raise MogrError(f"a question takes one video, and this has {len(parts)}")
        if not parts or isinstance(parts[0], Video):
            return parts[0] if parts else None
        if isinstance(parts[0], Image):
            raise MogrError("a video must be given by its file's path, and not as bytes inside the table")
        return self.clip(row, as_text(parts[0], "video"))

    def label(self, row: TableRow) -> str | None:
        """Return the modality that the row says holds the answer, or None."""
        return None if "label" in self._ignored else row.name("label")

    def hint(self, row: TableRow) -> str | None:
        """Return the context that is part of the question, or None."""
        return row.text("hint")

    def split(self, row: TableRow) -> str | None:
        """Return the split that the row names or, failing that, its file's."""
        return split_name(name) if (name := row.text("split")) else self.source.split

    def category(self, row: TableRow) -> Any:
        """Return the kind of question, as the benchmark names it, or None."""
        return row.take("category")

    def image_file(self, *names: str) -> Image:
        """Return the image at the first of `names` that exists."""
        if names[0] not in self._images:  # Rows share one object, and so its digest.
            self._images[names[0]] = Image(self.files.locate(*names, suffixes=IMAGE_SUFFIXES))
        return self._images[names[0]]

    def clip(self, row: TableRow, *names: str) -> Video:
        """Return the video at the first of `names` that exists, cut to the row's `start` and `end`."""
        return Video(self.files.locate(*names, suffixes=VIDEO_SUFFIXES), row.seconds("start"), row.seconds("end"))

    @cached_property
    def _inferred_format(self) -> AnswerFormat | None:
        return infer_format(self._answer_rows(), skip_broken=self.settings.skip_broken)

    def _answer_text(self, row: TableRow) -> str | None:
        answer = row.text(_answer_field(row))
        if answer and COMMA_ZERO.fullmatch(answer) and self._has_decimal_commas:
            return answer.replace(",", ".")
        return answer

    @cached_property
    def _has_decimal_commas(self) -> bool:
        """Whether every number in the answer column is written as 1,0 is."""
        cells = (str(row.peek(_answer_field(row))) for row in self.rows())
        numbers = [cell for cell in cells if re.fullmatch(r"[\d,.]+", cell)]
        return len(numbers) > 1 and all(re.fullmatch(r"\d+,\d", number) for number in numbers)

    def _answer_rows(self) -> Iterator[AnswerRow]:
        for row in self.rows():
            with suppress(MogrError, Skip):  # A faulty row is reported in its turn.
                options, answer = self.question(row)[1], self._answer_text(row)
                if answer and len(options) > 1 and "" not in options:
                    yield AnswerRow(answer, options, row.origin)

    def _is_an_image(self, cell: Any) -> bool:
        names_one = isinstance(cell, str) and cell[-5:].lower().endswith(IMAGE_SUFFIXES) and self.files.exists(cell)
        return names_one or isinstance(cell, Embedded | Image)

    def _image(self, part: Any) -> Image | None:
        if part is None or isinstance(part, Image):
            return part
        text = as_text(part, "image")
        return self._decoded(text[start.end() :]) if (start := BASE64.match(text)) else self.image_file(text)

    def _decoded(self, text: str) -> Image:
        content = from_base64(text)
        name = f"{hashlib.sha256(content).hexdigest()[:16]} in {self.table.path}"
        if name not in self._images:
            self._images[name] = Image(name, self._spool.keep(content))
        return self._images[name]

    @cached_property
    def _spool(self) -> Spool:
        return Spool()

    def _fields(self, row: TableRow) -> dict[str, Any]:
        question, options = self.question(row)
        if len(options) < 2:
            raise Skip("not multiple-choice")
        if not question:
            raise self.empty_field_error("the question is empty")
        if "" in options:
            raise self.empty_field_error("an option before the last is empty")
        correct_index, hint = self.answer(row, options), self.hint(row)
        texts = [hint or "", question, *options]
        video, slots = self.video(row), self.shown(self.images(row), texts)
        # What mogr wrote is read back as it was, even with a marker that points nowhere.
        if len(slots) > 1 and not (all(slots) and NATIVE.issubset(row.columns.headings)):
            hint, question, *options = renumbered(texts, slots)
        images = list(filter(None, slots))
        if len(images) == 1 and not video and (name := images[0].name).lower().endswith(VIDEO_SUFFIXES):
            images, video = [], self.clip(row, name)  # A column such as `file_name` may hold either.
        category = self.category(row)
        self._refuse_unread_media(row, (video,) if video else images)
        label = (self.label(row) or ("vision" if images or video else "text")).lower()
        fields = {"question": question, "options": tuple(options), "correct_index": correct_index, "hint": hint or None}
        fields |= {"images": images, "video": video, "label": label, "origin": row.origin}
        fields |= {"uid": self.uid(row), "split": self.split(row), "domain": row.name("domain")}
        fields |= {"caption": row.text("caption"), "adv_caption": row.text("adv_caption")}
        return fields | {"extra": self._rest(row) | ({} if category is None else {"category": category})}

    def _refuse_unread_media(self, row: TableRow, media: Sequence[MediaFile]) -> None:
        unread = unread_media(row, media, self.files)
        headings = [heading for heading in unread if plain(heading) not in (*self._ignored, *self.source_columns)]
        if not headings:
            return
        field = "video" if unread[headings[0]] == "videos" else "image"
        beside = list(filter(None, row.columns.images)) if media and field == "image" else []
        mapping = f'{{image: "{",".join([*beside, *headings])}"}}' if beside else f"{{{field}: {headings[0]}}}"
        raise TableError(
            f"{row.origin}: the column {headings[0]!r} holds {unread[headings[0]]} that the model would not see."
            f" Add --columns {shlex.quote(mapping)} to {'show them too' if beside else f'read it as the {field}'},"
            f" or --ignore-columns {shlex.quote(','.join(headings))} to go on without it"
        )

    def _rest(self, row: TableRow) -> dict[str, Any]:
        rest = {}
        for heading, cell in row.cells.items():
            if isinstance(cell, Embedded | Video):
                self.table.note(f"The binary column {heading!r} is not read.")
            elif plain(heading) in FIELDS and (self.table.mapping or plain(heading) in self._ignored):
                # Under its own name it would be read as that field in a converted copy.
                rest[f"original_{plain(heading)}"] = cell
            else:
                rest[heading] = cell
        return rest

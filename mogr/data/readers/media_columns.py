"""Tell by their cells which columns hold images or videos, so that no question loses them unseen."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from enum import IntEnum
from itertools import islice
from typing import Any, NamedTuple

from mogr.data.image import Image
from mogr.data.item import MediaFile
from mogr.data.readers.file_finder import IMAGE_SUFFIXES, MEDIA_SUFFIXES, VIDEO_SUFFIXES, FileFinder
from mogr.data.readers.options import is_list, parse_list
from mogr.data.tables.columns import FIELDS, NATIVE, SYNONYMS, plain
from mogr.data.tables.record import Embedded
from mogr.data.tables.row import TableRow, is_blank
from mogr.data.video import Video
from mogr.errors import MogrError

ROWS_SEARCHED, ROWS_WITH_MEDIA = 2000, 100
"""The search for columns ends at whichever comes first. A column that begins to hold media later is an error."""
SHORTEST_BASE64 = 57
# How JPEG, PNG, GIF, WebP, BMP and TIFF begin in base64.
BASE64 = re.compile(r"data:[\w/+.-]*;base64,|(?=(?:/9j/|iVBORw0K|R0lGOD|UklGR|Qk|SUkq|TU0A)[\w+/=\s]{57})")
_SUFFIX = "|".join(map(re.escape, MEDIA_SUFFIXES))
_FILE = re.compile(rf"({_SUFFIX})(?:\?\S*)?\Z", re.IGNORECASE)
_BETWEEN_FILES = re.compile(rf"({_SUFFIX})[ \r]*[,;|\n]\s*", re.IGNORECASE)
_MENTIONS_MEDIA = re.compile(rf"{_SUFFIX}|base64,", re.IGNORECASE)
_MEDIA_ID = re.compile(r"(image|img|video)_?id")
_NAMES_A_FILE = re.compile(r"(image|img|pic|picture|photo|figure|file|media|video|clip)_?(id|name|path|key|\d+|[a-z])?")
_NOT_FOR_THE_MODEL = re.compile(r"mask|thumb|preview|answer|solution|explanation|rationale|(^|_)gt(_|$)")
_NAMES_THE_SOURCE = {name.replace("_", "") for name in (*SYNONYMS["image"], "path", "file", "file_path", "img_path")}


class MediaColumns(NamedTuple):
    """The headings of the columns that hold a table's images, in order, and of the one that holds its video."""

    images: Sequence[str] = ()
    video: str | None = None


class _Evidence(IntEnum):
    """Where an image is in a cell, a column of paths only says where it came from."""

    FILE = 1
    IN_THE_CELL = 2


def media_parts(cell: Any) -> list[Any]:
    """Return each image or video that a cell holds or names. A blank cell, or a blank in a list, gives one None."""
    if isinstance(cell, Embedded):
        return list(cell)
    if is_blank(cell):
        return [None]
    if isinstance(cell, str):
        if is_list(cell):
            cell = parse_list(cell)
        elif _FILE.search(cell[-200:].rstrip()) and _BETWEEN_FILES.search(cell):
            cell = _BETWEEN_FILES.sub("\\1\0", cell).split("\0")
        else:
            return [cell.strip()]
    parts: list[Any] = []
    for part in cell if isinstance(cell, list) else [cell]:
        if isinstance(part, dict):
            part = part.get("path") or part.get("url") or (part if any(part.values()) else None)
        if isinstance(part, Embedded):
            parts += part
        else:
            parts.append(None if is_blank(part) else part.strip() if isinstance(part, str) else part)
    return parts


def find_media_columns(rows: Iterable[TableRow], files: FileFinder, ignored: Collection[str]) -> MediaColumns:
    """Return the columns that hold images or videos, in a table whose headings name none.

    Args:
        rows: The table's rows, of which the first are read.
        files: Finds the files that cells name. A column of names counts only if one of its files is there.
        ignored: The plain headings of the columns to leave out.
    """
    evidence: dict[str, _Evidence] = {}
    kinds: dict[str, set[str]] = {}
    order: dict[str, None] = {}
    with_media = 0
    for row in islice(rows, ROWS_SEARCHED):
        named = [*row.columns.images, row.columns.named.get("video", ""), row.columns.named.get("images", "")]
        if NATIVE.issubset(row.columns.headings) or any(name and plain(name) not in ignored for name in named):
            return MediaColumns()
        taken = {*row.columns.options, *map(row.columns.named.get, FIELDS)}
        order |= dict.fromkeys(row.cells)
        found = [
            (heading, *held)
            for heading, cell in row.cells.items()
            if heading not in taken and plain(heading) not in ignored and not _NOT_FOR_THE_MODEL.search(plain(heading))
            for held in _usable_media(heading, cell, files, sniff=heading not in evidence)
        ]
        for heading, kind, strength in found:
            evidence[heading] = max(strength, evidence.get(heading, strength))
            kinds.setdefault(heading, set()).add(kind)
        if (with_media := with_media + bool(found)) == ROWS_WITH_MEDIA:
            break
    headings = [heading for heading in order if heading in evidence and evidence[heading] == max(evidence.values())]
    videos = [heading for heading in headings if kinds[heading] == {"videos"}]
    if videos:  # A question takes one video and nothing else, so any other column is left for the user to settle.
        return MediaColumns(video=videos[0]) if len(headings) == 1 else MediaColumns()
    return MediaColumns(images=headings)


def unread_media(row: TableRow, media: Sequence[MediaFile], files: FileFinder) -> dict[str, str]:
    """Return the headings of the row's remaining columns that hold images or videos, each with what it holds.

    Args:
        row: The row, after a reader has taken the cells that it knows.
        media: The images or the video that the reader found, which do not count.
        files: Finds the files that cells name.
    """
    # Beside media that is read, or in what mogr wrote, the name of a file that is not there only records a source.
    must_exist = bool(media) or NATIVE.issubset(row.columns.headings)
    unread = {}
    for heading, cell in row.cells.items():
        if isinstance(cell, str) and not (len(cell) > SHORTEST_BASE64 or _MENTIONS_MEDIA.search(cell)):
            continue  # Most cells are a few words, and this loop runs for every one of them.
        for part in _possible_media(cell):
            if isinstance(part, Image):
                unread[heading] = "images or other binary data"
            elif isinstance(part, Video):
                unread[heading] = "videos"
            elif _is_base64(part):
                unread[heading] = "images"
            elif (kind := _kind_of_file(part)) and (not must_exist or _is_another(part, heading, media, files)):
                unread[heading] = kind
    if not must_exist and not row.columns.images and "video" not in row.columns:
        for heading, cell in row.cells.items():
            if (named := _MEDIA_ID.fullmatch(plain(heading))) and not is_blank(cell):
                unread.setdefault(heading, "videos" if named[1] == "video" else "images")
    return unread


def _possible_media(cell: Any) -> list[Any]:
    """The parts of any cell that could each be an image or a video."""
    is_numbers = isinstance(cell, list) and cell and isinstance(cell[0], (int, float))
    if isinstance(cell, (str, list, tuple, dict, Video)) and not is_numbers:
        with suppress(MogrError):  # Text in brackets need not be a list.
            return [part for part in media_parts(cell) if isinstance(part, str | Image | Video)]
    return []


def _usable_media(heading: str, cell: Any, files: FileFinder, *, sniff: bool) -> Iterator[tuple[str, _Evidence]]:
    """The kind of each image or video that a cell leads to. With `sniff`, binary data must begin as an image does."""
    may_lack_suffix = _NAMES_A_FILE.fullmatch(plain(heading))
    for part in _possible_media(str(cell) if may_lack_suffix and isinstance(cell, int | float) else cell):
        if isinstance(part, Image):
            with suppress(MogrError):
                if not sniff or part.suffix:
                    yield "images", _Evidence.IN_THE_CELL
        elif isinstance(part, Video):
            yield "videos", _Evidence.IN_THE_CELL
        elif _is_base64(part):
            yield "images", _Evidence.IN_THE_CELL
        elif (kind := _kind_of_file(part)) and files.exists(part):
            yield kind, _Evidence.FILE
        elif may_lack_suffix:
            is_video = may_lack_suffix[1] in ("video", "clip")
            if not is_video and files.completions(part, IMAGE_SUFFIXES):
                yield "images", _Evidence.FILE
            elif files.completions(part, VIDEO_SUFFIXES):
                yield "videos", _Evidence.FILE


def _is_base64(text: str) -> bool:
    return bool(BASE64.match(text)) and " " not in text[:64]


def _kind_of_file(name: str) -> str | None:
    if not (suffix := _FILE.search(name)):
        return None
    return "images" if suffix[1].lower() in IMAGE_SUFFIXES else "videos"


def _is_another(name: str, heading: str, media: Sequence[MediaFile], files: FileFinder) -> bool:
    if not files.exists(name):
        return False
    if media and not media[0].path:  # A table that embeds its images may also say which file each came from.
        return plain(heading).replace("_", "") not in _NAMES_THE_SOURCE
    return all(files.path(name) != each.name for each in media)

"""Notice the images and videos in a row that no reader has taken, so that no question loses them unseen."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mogr.data.item import Media
from mogr.data.readers.options import is_list, parse_list
from mogr.data.tables.columns import NATIVE, SYNONYMS, plain
from mogr.data.tables.record import Embedded
from mogr.data.tables.row import TableRow, is_blank
from mogr.errors import MogrError

# How JPEG, PNG, GIF, WebP, BMP and TIFF begin in base64.
BASE64 = re.compile(r"data:[\w/+.-]*;base64,|(?=(?:/9j/|iVBORw0K|R0lGOD|UklGR|Qk|SUkq|TU0A)[\w+/=\s]{57})")
_FILE = re.compile(
    r"\.(?:(?P<image>jpe?g|png|webp|gif|bmp|tiff?|avif|heic)|mp4|mkv|webm|avi|mov|m4v|mpe?g)(?:\?\S*)?\Z", re.IGNORECASE
)
_NAMES_MEDIA = re.compile(r"(image|img|video)_?id")


def is_numbered_image(heading: str) -> bool:
    """Return whether the heading is one of a series such as `image_1`, `image_2`."""
    return bool(re.fullmatch(r"(image|img)_?\d+", plain(heading)))


def unread_media(row: TableRow, media: Media | None, root: Path, has_file: Callable[[str], bool]) -> dict[str, str]:
    """Return the headings of the row's remaining columns that hold images or videos, each with what it holds.

    Args:
        row: The row, after a reader has taken the cells that it knows.
        media: The image or video that the reader found, which does not count.
        root: The folder that paths are relative to.
        has_file: Tells whether there is a file at a path.
    """
    # Beside media that is read, or in what mogr wrote, the name of a file that is not there only records a source.
    must_exist = bool(media) or NATIVE.issubset(row.columns.headings)
    unread = {}
    for heading, cell in row.cells.items():
        if isinstance(cell, Embedded):
            unread[heading] = "images or other binary data"
        for text in _texts(cell):
            if BASE64.match(text) and " " not in text[:64]:
                unread[heading] = "images"
            elif file := _FILE.search(text):
                follows_first = media and is_numbered_image(heading)
                if not must_exist or follows_first or _is_another(text, heading, media, root, has_file):
                    unread[heading] = "images" if file["image"] else "videos"
    if not must_exist and "image" not in row.columns and "video" not in row.columns:
        for heading, cell in row.cells.items():
            if (named := _NAMES_MEDIA.fullmatch(plain(heading))) and not is_blank(cell):
                unread.setdefault(heading, "videos" if named[1] == "video" else "images")
    return unread


def _texts(cell: Any) -> list[str]:
    """The texts in a cell that could each be an image or a video."""
    if isinstance(cell, str) and is_list(cell):
        with suppress(MogrError):
            cell = parse_list(cell)
    parts = cell if isinstance(cell, list) else [cell]
    texts = (part.get("path") or part.get("url") if isinstance(part, dict) else part for part in parts)
    return [text.strip() for text in texts if isinstance(text, str)]


def _is_another(name: str, heading: str, media: Media | None, root: Path, has_file: Callable[[str], bool]) -> bool:
    path = os.path.normpath(root / name.replace("\\", "/"))
    if not has_file(path):
        return False
    if media and not media.path:  # A table that embeds its images may also say which file each came from.
        return plain(heading) not in SYNONYMS["image"]
    return not media or path != media.name

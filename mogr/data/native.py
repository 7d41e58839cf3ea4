"""Write items in the native format: JSON Lines, with media beside it."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mogr.data.image import Image
from mogr.data.item import Item, Media
from mogr.data.media import map_media
from mogr.paths import atomic_write, require_apart, write_json_lines

ITEMS_FILE = "items.jsonl"
OPTIONAL_TEXT = ("caption", "adv_caption", "hint", "domain", "split")


def native_fields(item: Item) -> dict[str, Any]:
    """The item's own fields, but for its media."""
    fields = ("uid", "question", "options", "correct_index", "label", *OPTIONAL_TEXT)
    return {name: value for name in fields if (value := getattr(item, name)) is not None}


def write_items(items: Sequence[Item], folder: Path, *, copy_media: bool) -> Path:
    """Write `folder/items.jsonl`. Media goes into `folder/media`, unless it is a file and `copy_media` is off."""
    target = folder / ITEMS_FILE
    require_apart(source_files(items), target)
    home = folder.resolve()

    def place(media: Media) -> str:
        path = media.path
        if copy_media or not path:
            copy_media_to(media, path := home / "media" / stored_name(media))
        return Path(os.path.relpath(path, home)).as_posix()

    paths = map_media(place, items)
    write_json_lines(target, (native_row(item, paths) for item in items), strict=False)
    return target


def native_row(item: Item, paths: Mapping[Media, str]) -> dict[str, Any]:
    row = native_fields(item)
    if item.image:
        row["image"] = paths[item.image]
    if item.video:
        clip = {"video": paths[item.video], "start": item.video.start, "end": item.video.end}
        row |= {name: value for name, value in clip.items() if value is not None}
    return row | {name: value for name, value in item.extra.items() if name not in row}


def write_rows(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write rows that carry a user's own cells as JSON Lines."""
    write_json_lines(path, rows, strict=False)


def source_files(items: Iterable[Item]) -> set[str]:
    """The files that the items were read from."""
    return {item.origin.rpartition(", ")[0] for item in items} - {""}


def stored_name(media: Media) -> str:
    """Name each copy by its content, so that equal media are stored once and nothing is overwritten."""
    if isinstance(media, Image):
        return media.digest[:24] + media.suffix
    return media.file_digest[:24] + media.path.suffix


def copy_media_to(media: Media, path: Path) -> None:
    if not path.exists():
        with atomic_write(path) as scratch:
            if isinstance(media, Image):
                scratch.write_bytes(media.read())
            else:
                shutil.copyfile(media.path, scratch)

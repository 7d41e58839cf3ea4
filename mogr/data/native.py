"""Write items in the native format: JSON Lines, with media beside it."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from mogr.data.image import Image
from mogr.data.item import Item, MediaFile
from mogr.data.media import map_media
from mogr.paths import atomic_write, require_apart, write_json_lines

ITEMS_FILE = "items.jsonl"
OPTIONAL_TEXT = ("caption", "adv_caption", "hint", "domain", "split")


def native_fields(item: Item) -> dict[str, Any]:
    """Return the item's own fields by name, without its media, its `extra` and those that are None."""
    fields = ("uid", "question", "options", "correct_index", "label", *OPTIONAL_TEXT)
    return {name: value for name in fields if (value := getattr(item, name)) is not None}


def write_items(items: Sequence[Item], folder: Path, *, copy_media: bool) -> Path:
    """Write items as `items.jsonl`, and return that file's path.

    Args:
        items: The items to write.
        folder: The folder to write into. It must not be the one whose `items.jsonl` they were read from.
        copy_media: Whether image and video files are copied into `media` there, or only referred to. An image that has
            no file is always written.
    """
    target = folder / ITEMS_FILE
    require_apart(source_files(items), target)
    home = folder.resolve()

    def place(media: MediaFile) -> str:
        path = media.path
        if copy_media or not path:
            copy_media_to(media, path := home / "media" / stored_name(media))
        return Path(os.path.relpath(path, home)).as_posix()

    paths = map_media(place, items)
    write_json_lines(target, (native_row(item, paths) for item in items), strict=False)
    return target


def native_row(item: Item, paths: Mapping[MediaFile, str]) -> dict[str, Any]:
    """Return the item as a row of `items.jsonl`, taking the paths of its images or video from `paths`."""
    row = native_fields(item)
    if item.image:
        row["image"] = paths[item.image]
    elif item.images:
        row["images"] = [paths[image] for image in item.images]
    if item.video:
        clip = {"video": paths[item.video], "start": item.video.start, "end": item.video.end}
        row |= {name: value for name, value in clip.items() if value is not None}
    return row | {name: value for name, value in item.extra.items() if name not in row}


def source_files(items: Iterable[Item]) -> set[str]:
    """Return the paths of the files that the items were read from."""
    return {item.origin.rpartition(", ")[0] for item in items} - {""}


def stored_name(media: MediaFile) -> str:
    """Return a file name made from the content, so that equal media are stored once and nothing is overwritten."""
    if isinstance(media, Image):
        return media.digest[:24] + media.suffix
    return media.file_digest[:24] + media.path.suffix


def copy_media_to(media: MediaFile, path: Path) -> None:
    """Copy an image or a whole video to `path`, unless a file is there already."""
    if not path.exists():
        with atomic_write(path) as scratch:
            if isinstance(media, Image):
                scratch.write_bytes(media.read())
            else:
                shutil.copyfile(media.path, scratch)

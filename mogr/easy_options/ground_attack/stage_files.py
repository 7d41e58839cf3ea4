"""Descriptions and candidates as files, which one run writes and another can read in place of a model."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from mogr.data.item import Item
from mogr.data.readers.options import listed_options
from mogr.data.tables.row import TableRow, as_text, is_blank
from mogr.data.tables.table import TableFile
from mogr.easy_options.config import MAX_CANDIDATES
from mogr.errors import MogrError

Value = TypeVar("Value")


def read_captions(path: str, items: Sequence[Item]) -> dict[str, str]:
    """Return the descriptions that a file gives for these items, by uid.

    Args:
        path: A table with the columns `uid` (or `index`) and `caption`.
        items: The items whose rows are wanted.
    """
    captions = _by_uid(path, items, "caption", lambda row: row.text("caption"))
    return {uid: caption for uid, caption in captions.items() if caption}


def read_candidates(path: str, items: Sequence[Item]) -> dict[str, list[str]]:
    """Return the candidates that a file gives for these items, by uid.

    Args:
        path: A table with the columns `uid` (or `index`) and `candidates`, which holds a list of texts.
        items: The items whose rows are wanted.
    """
    return _by_uid(path, items, "candidates", _candidates)


def _candidates(row: TableRow) -> list[str]:
    listed = [] if (cell := row.take("candidates")) is None else listed_options(cell)
    if len(listed) > MAX_CANDIDATES:
        raise MogrError(f"{len(listed):,} candidates are past the limit of {MAX_CANDIDATES:,}")
    return [as_text(text, "a candidate") for text in listed if not is_blank(text)]


def _by_uid(name: str, items: Sequence[Item], column: str, read: Callable[[TableRow], Value]) -> dict[str, Value]:
    if not (path := Path(name).expanduser()).is_file():
        advice = "; --candidates takes llm, mined or a file" if column == "candidates" else ""
        raise MogrError(f"there is no file {name}{advice}")
    found: dict[str, Value] = {}
    for row in TableFile(path).rows():
        with row.error_context():
            if "uid" not in row.columns or column not in row.columns:
                raise MogrError(f"a row needs uid (or index) and {column}, and this has {', '.join(row.cells):.200}")
            if (uid := row.required("uid")) in found:
                raise MogrError(f"the uid {uid} is repeated")
            found[uid] = read(row)
    if not (wanted := {item.uid: found[item.uid] for item in items if item.uid in found}):
        raise MogrError(f"{name} has no row for any of these items, the first of which has the uid {items[0].uid!r}")
    return wanted

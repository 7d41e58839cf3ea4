"""A sample of certified items as a spreadsheet for people to check, and their verdicts read back."""

import csv
from collections.abc import Sequence
from pathlib import Path

from mogr.data.export import safe_cell
from mogr.data.item import LETTERS, Item
from mogr.data.release import release_name
from mogr.data.tables.columns import plain
from mogr.data.tables.table import Table
from mogr.errors import MogrError
from mogr.measure.profiles import Profile
from mogr.paths import written_whole

HEADER = ("key", "verdict", "notes", "answerable from", "question", "options", "answer", "caption", "image", "uid")
VERDICTS = {
    **dict.fromkeys(("yes", "y", "keep", "ok", "good", "pass", "true", "1"), True),
    **dict.fromkeys(("no", "n", "drop", "reject", "bad", "fail", "false", "0"), False),
}


def sheet_key(item: Item) -> str:
    """It follows the content, and no spreadsheet takes it for a number or a date, as one might a uid."""
    return f"item-{Profile.of(item).key[:12]}"


def write_sheet(items: Sequence[Item], path: Path) -> None:
    with written_whole(path) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(HEADER)
        for item in items:
            options = "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, item.options, strict=False))
            source = f"the {item.media_kind if item.label == 'vision' else 'caption'} only"
            cells = [sheet_key(item), "", "", source, item.question, options, LETTERS[item.correct_index], item.caption]
            writer.writerow(map(safe_cell, [*cells, item.media and release_name(item.media), item.uid]))


def is_untouched(path: Path) -> bool:
    """Whether a new sheet may take its place."""
    return not path.exists() or all(
        tuple(row.cells) == HEADER and not row.peek("verdict") and not row.peek("notes") for row in Table(path).rows()
    )


def read_sheets(paths: Sequence[Path], items: Sequence[Item]) -> dict[str, bool]:
    """By key, whether everyone who gave a verdict confirmed the item."""
    known, confirmed = set(map(sheet_key, items)), dict[str, bool]()
    for path in paths:
        for row in Table(path).rows():
            if "key" not in row.columns or "verdict" not in row.columns:
                raise MogrError(f"{row.origin}: an audit sheet needs its columns key and verdict")
            if not (said := row.name("verdict")):
                continue
            if plain(said) not in VERDICTS:
                raise MogrError(f"{row.origin}: the verdict must be yes, no or empty, not {said!r}")
            if (key := (row.name("key") or "").lower()) not in known:
                raise MogrError(f"{row.origin}: no item has the key {key!r}; is this sheet from other data?")
            confirmed[key] = confirmed.get(key, True) and VERDICTS[plain(said)]
    return confirmed

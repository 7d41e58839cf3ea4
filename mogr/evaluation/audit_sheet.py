"""The human audit: a spreadsheet of items, whose `verdict` column people fill in with yes or no."""

import csv
import hashlib
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from mogr.data.export import safe_cell
from mogr.data.item import LETTERS, Item
from mogr.data.release import release_name
from mogr.data.tables.columns import plain
from mogr.data.tables.table import TableFile
from mogr.errors import MogrError
from mogr.evaluation.profiles import Profile
from mogr.paths import atomic_write, write_json

SHEET, SHEET_PAGE, STATE = "audit.csv", "audit.html", "audit.json"
ITEM_COLUMNS = ("question", "options", "answer", "caption", "image", "uid")
VERDICTS = {
    **dict.fromkeys(("yes", "y", "keep", "ok", "good", "pass", "true", "1"), True),
    **dict.fromkeys(("no", "n", "drop", "reject", "bad", "fail", "false", "0"), False),
}


def sheet_key(item: Item) -> str:
    """Return the key of an item's row on the sheet.

    It is a hash of the item's content. A uid would not do, since a spreadsheet may turn it into a number or a date.
    """
    return f"item-{Profile.of(item).key[:12]}"


def answerable_from(item: Item) -> str:
    """Return the one modality that should answer a certified item, in words."""
    return f"the {item.media_kind if item.label == 'vision' else 'caption'} only"


class PeoplesAudit:
    """A run's audit sheet, and every verdict that people have given for the run. No rerun loses any of them.

    Args:
        folder: The run's folder, which holds its own sheet.
        given: The paths of further sheets that people have filled in.
        items: The items that the sheets may name.
    """

    def __init__(self, folder: Path, given: Sequence[str], items: Sequence[Item]) -> None:
        self.sheet, self._state = folder / SHEET, folder / STATE
        earlier = json.loads(self._state.read_bytes()) if self._state.exists() else {}
        self._blank: str | None = earlier.get("blank")
        """A hash of the sheet as mogr wrote it."""
        known = set(map(sheet_key, items))
        paths = [path for name in given if (path := Path(name).expanduser().resolve()) != self.sheet.resolve()]
        self._others = earlier.get("others", {}) | {_hash(bytes(path)): _read(path, known) for path in paths}
        self.confirmed: dict[str, bool] = {}
        """For the key of each item that has a verdict, whether everyone who gave one confirmed the item."""
        for verdicts in [*self._others.values(), _read(self.sheet, known) if self.sheet.exists() else {}]:
            self.confirmed |= {key: self.confirmed.get(key, True) and verdict for key, verdict in verdicts.items()}

    def offer(
        self, sample: Sequence[Item], column: str = "answerable from", cell: Callable[[Item], str] = answerable_from
    ) -> list[str]:
        """Write the sample to the sheet unless somebody has edited it, and return the keys that the sheet holds.

        Args:
            sample: The items for people to check.
            column: The heading of the column that says what to check.
            cell: Gives that column's text for an item.
        """
        if not self.sheet.exists() or _hash(self.sheet.read_bytes()) == self._blank:
            _write(sample, self.sheet, column, cell)
            self._blank = _hash(self.sheet.read_bytes())
        write_json(self._state, {"blank": self._blank, "others": self._others}, listed=False)
        return [(row.name("key") or "").lower() for row in TableFile(self.sheet).rows()]


def _write(items: Sequence[Item], path: Path, column: str, cell: Callable[[Item], str]) -> None:
    with atomic_write(path, listed=False) as scratch, scratch.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["key", "verdict", "notes", column, *ITEM_COLUMNS])
        for item in items:
            options = "\n".join(f"{letter}. {option}" for letter, option in zip(LETTERS, item.options, strict=False))
            question = "\n".join(filter(None, (item.hint, item.question)))
            cells = [sheet_key(item), "", "", cell(item), question, options, LETTERS[item.correct_index], item.caption]
            files = "\n".join(map(release_name, item.media_files))
            writer.writerow(map(safe_cell, [*cells, files, item.uid]))


def _read(path: Path, known: set[str]) -> dict[str, bool]:
    confirmed: dict[str, bool] = {}
    for row in TableFile(path).rows():
        if "key" not in row.columns or "verdict" not in row.columns:
            raise MogrError(f"{row.origin}: an audit sheet needs the columns key and verdict")
        if not (said := row.name("verdict")):
            continue
        if plain(said) not in VERDICTS:
            raise MogrError(f"{row.origin}: the verdict must be yes, no or empty, not {said!r}")
        if (key := (row.name("key") or "").lower()) not in known:
            raise MogrError(f"{row.origin}: no item has the key {key!r}; is this sheet from other data?")
        confirmed[key] = confirmed.get(key, True) and VERDICTS[plain(said)]
    return confirmed


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]

"""A loaded set of items, with an account of the rows left out."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mogr.data.item import LETTERS, Item
from mogr.data.media import map_media
from mogr.data.native import native_fields


class Skipped(NamedTuple):
    """A row that was left out: its file and place, and the reason."""

    origin: str
    reason: str


class Broken(Skipped):
    """A faulty row, which stops the command unless `skip_broken` is set. Its reason is particular to it."""


@dataclass(frozen=True, kw_only=True)
class Pool:
    """The items that were loaded from one source, with an account of the rows that were left out."""

    name: str
    format: str
    """The reader that recognised the data."""
    items: list[Item]
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Lines to show the user. They include the counts of skipped rows."""

    @property
    def description(self) -> str:
        """The source's name and its number of items, for a report's heading."""
        return f"{Path(self.name).name}, {len(self.items):,} items"


def digest_items(items: Sequence[Item]) -> str:
    """Return a hash of the items' fields and media, in order. It does not depend on where the files are."""
    digests = map_media(lambda media: media.digest, items)
    whole = hashlib.sha256()
    for item in items:
        media = " ".join(digests[each] for each in item.media_files) or None
        content = [native_fields(item), dict(item.extra), media]
        whole.update(json.dumps(content, sort_keys=True, default=str).encode())
    return whole.hexdigest()


def grouped(items: Iterable[Item], key: Callable[[Item], object]) -> dict[str, list[Item]]:
    """Group the items by `key`, in order of the groups' names.

    Items whose key is None form the group `none`. If that is all of them, there are no groups.
    """
    groups: dict[str, list[Item]] = {}
    for item in items:
        groups.setdefault("none" if (name := key(item)) is None else str(name), []).append(item)
    return {} if groups.keys() == {"none"} else dict(sorted(groups.items()))


def summarise(pool: Pool) -> dict[str, dict[str, int]]:
    """Count the items by label, media, split, domain, number of options and answer, where any item has one."""
    facets: dict[str, Callable[[Item], str | int | None]] = {
        "label": lambda item: item.label,
        "media": lambda item: item.media_kind,
        "split": lambda item: item.split,
        "domain": lambda item: item.domain,
        "options": lambda item: len(item.options),
        "answer": lambda item: LETTERS[item.correct_index],
    }
    summary = {}
    for name, facet in facets.items():
        counts = Counter(map(facet, pool.items))
        if known := sorted(value for value in counts if value is not None):
            summary[name] = {str(value): counts[value] for value in known}
            if None in counts:
                summary[name]["none"] = counts[None]
    return summary

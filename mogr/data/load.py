"""From settings to a pool of items."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from mogr.config import takes
from mogr.data.config import DataSettings
from mogr.data.in_memory import InMemoryData
from mogr.data.item import Item
from mogr.data.media import check_media, try_media
from mogr.data.pool import Broken, Pool, Skipped
from mogr.data.readers.answers import MEANINGS
from mogr.data.readers.reader import NO_ANSWER, Reader
from mogr.data.readers.recognise import NoQuestions, recognise
from mogr.data.sources import DEVELOPMENT, find_sources, wanted_split
from mogr.data.splits import split_name
from mogr.data.tables.objects import mixed_list_error
from mogr.errors import MogrError

MAX_ITEMS = 5_000_000
FILES_NAMED = 5
MAX_BROKEN_ROWS, MAX_BROKEN_SHARE = 5, 0.1
"""With more broken rows than both of these, it is likelier that the file is misread than that the rows are wrong."""
SKIP_ADVICE = "To leave out and count such rows, add --skip-broken"
HIDDEN_ANSWERS = (
    "A benchmark's test answers are often hidden, and mogr cannot score a question without its answer. Use a split that"
    " has answers, such as --split val."
)


def load_pool(settings: DataSettings) -> Pool:
    """Read questions, and return them with the rows that were left out and the notes for the user.

    No image is decoded, and reading stops at the limit. From the hub, only the tables of the chosen split are
    downloaded, and only the image and video files of the items that are returned.

    Args:
        settings: A `mogr.data.config.DataSettings`, which names the data and its filters, as in
            `DataSettings(data="mmstar", limit=100)`. Its fields are the arguments of `load_items`.
    """
    if settings.media_root and not Path(settings.media_root).expanduser().is_dir():
        raise MogrError(f"media_root {settings.media_root} is not a folder")
    if settings.data == "drawn":
        from mogr.data.drawn.pool import SUBSETS, draw_pool

        if (subset := settings.subset or "small") not in SUBSETS:
            raise MogrError(f"the drawn pool has no subset {subset!r}; it has {' and '.join(SUBSETS)}")
        size, difficulties = SUBSETS[subset]
        items, _, notes = _select(draw_pool(size, 0, difficulties), settings)
        return Pool(name="drawn", format="drawn", items=items, notes=notes)
    if isinstance(settings.data, InMemoryData) and settings.data.holds_items:
        items, _, notes = _select(_given_items(settings.data, settings), settings)
        return Pool(name=str(settings.data), format="items", items=items, notes=notes)

    readers: list[Reader] = []
    file_notes: list[str] = []
    items, skipped, notes = _select(_read(settings, readers, file_notes), settings)
    if readers and (repository := readers[0].source.repository):
        repository.download(each.path for item in items for each in item.media_files if each.path)
    first_of_format: dict[str, Reader] = {}
    for reader in readers:
        first_of_format.setdefault(reader.format, reader)
    remarks = [line for reader in first_of_format.values() for line in reader.remarks(items)]
    if bare := sum(not item.media_files and not item.caption for item in items):
        remarks.append(f"{bare:,} of {len(items):,} items have no image, video or caption.")
    notes = [*file_notes, *_skip_counts(skipped), *notes, *remarks, *_answer_notes(readers)]
    return Pool(name=str(settings.data), format="+".join(first_of_format), items=items, skipped=skipped, notes=notes)


@takes(DataSettings)
def load_items(settings: DataSettings) -> list[Item]:
    """Read the questions of a file, a folder, a hub data set, a Python object or the built-in pool, as items.

    No image is decoded. Notes on how the data was read, and on any rows left out, go to standard error.
    """
    pool = load_pool(settings)
    for note in pool.notes:
        print(note, file=sys.stderr)
    return pool.items


def load_checked_pool(settings: DataSettings) -> Pool:
    """Do what `load_pool` does, and make sure that every image and video is there and decodes."""
    pool = load_pool(settings)
    advice = [] if settings.skip_broken else [f"{SKIP_ADVICE}."]
    try:
        if settings.skip_broken:
            return _without_broken_media(pool)
        check_media(pool.items)
    except MogrError as error:  # The notes say how to get a release's missing images.
        raise MogrError("\n".join([str(error), *advice, *pool.notes])) from None
    return pool


def _without_broken_media(pool: Pool) -> Pool:
    _, faults = try_media(lambda media: media.check(), pool.items)
    broken, kept = [], []
    for item in pool.items:
        if causes := [faults[each][1] for each in item.media_files if each in faults]:
            broken.append(Broken(item.origin or f"item {item.uid}", causes[0]))
        else:
            kept.append(item)
    skipped = [*pool.skipped, *broken]
    _require_few_broken(skipped, len(kept))
    notes = [*pool.notes, *_skip_counts(broken, "a missing or unusable image or video")]
    return replace(pool, items=kept, skipped=skipped, notes=notes)


def _require_few_broken(skipped: list[Skipped], kept: int) -> None:
    broken = [row for row in skipped if isinstance(row, Broken)]
    total = len(broken) + kept
    if broken and (not kept or len(broken) > max(MAX_BROKEN_ROWS, MAX_BROKEN_SHARE * total)):
        raise MogrError(
            f"{len(broken):,} of {total:,} rows cannot be used, which is too many for --skip-broken to leave out."
            f" The first is {broken[0].origin}: {broken[0].reason}"
        )


def _answer_notes(readers: list[Reader]) -> list[str]:
    formats = dict.fromkeys(reading for reader in readers for reading in reader.answer_formats)
    return [f"Answers in the column {heading!r} were read as {MEANINGS[form]}." for heading, form in formats]


def _given_items(data: InMemoryData, settings: DataSettings) -> Iterator[Item]:
    for name in ("subset", "columns", "answer_format", "media_root"):
        if getattr(settings, name):
            raise MogrError(f"{name} says how to read a table, so it does not apply to a list of items")
    rows: dict[str, int] = {}
    for number, item in enumerate(data.content, 1):
        if not isinstance(item, Item):
            raise mixed_list_error(data, number, item)
        if (first := rows.setdefault(item.uid, number)) != number:
            raise MogrError(f"{data}, row {number}: the uid {item.uid} is repeated: it is also at row {first}")
        yield item


def _read(settings: DataSettings, readers: list[Reader], notes: list[str]) -> Iterator[Item | Skipped]:
    """Stream every file's rows, adding its reader to `readers`."""
    others = []
    for source in find_sources(settings):
        table = source.table(settings.columns, notes)
        try:
            reader = recognise(table)(table, source, settings)
        except MogrError as error:
            if not isinstance(error, NoQuestions) and source.path.suffix != ".txt":  # It may be a licence.
                raise
            others.append(error)
            if len(others) <= FILES_NAMED:
                table.note(f"Passed over: {error}.")
            continue
        readers.append(reader)
        yield from reader.read()
    if not readers:
        raise MogrError("\n".join(map(str, others[:FILES_NAMED])))
    if len(others) > FILES_NAMED:
        notes.append(f"Passed over {len(others) - FILES_NAMED:,} more files that hold no questions.")


def _select(rows: Iterable[Item | Skipped], settings: DataSettings) -> tuple[list[Item], list[Skipped], list[str]]:
    wanted = {
        "split": settings.split and [split_name(settings.split)],
        "domain": settings.domains,
        "media_kind": settings.media_kind and [settings.media_kind],
    }
    filters = {field: values for field, values in wanted.items() if values}
    seen: dict[str, set[str | None]] = {field: set() for field in filters}
    kept: dict[str, Item] = {}
    skipped, notes, filtered_out, unanswered = [], [], 0, False
    for row in rows:
        if isinstance(row, Broken) and not settings.skip_broken:
            raise MogrError(f"{row.origin}: {row.reason}. {SKIP_ADVICE}")
        if isinstance(row, Skipped):
            skipped.append(row)
            unanswered |= row.reason == NO_ANSWER
            continue
        if settings.split and row.split == DEVELOPMENT:
            wanted_split(settings.split, [DEVELOPMENT])  # This refuses `dev`, which could then mean either.
        for field in filters:
            seen[field].add(getattr(row, field))
        if any(getattr(row, field) not in values for field, values in filters.items()):
            filtered_out += 1
            continue
        if row.uid in kept:
            raise row.error(f"this uid is repeated: it is also at {kept[row.uid].origin}")
        kept[row.uid] = row
        if len(kept) == settings.limit:
            notes.append(f"Stopped at the limit of {len(kept):,} items.")
            break
        if len(kept) > MAX_ITEMS:
            raise MogrError(f"{settings.data} is past the limit of {MAX_ITEMS:,} items; use --limit or --split")
    else:
        for field, values in filters.items():
            if seen[field] and (absent := [value for value in values if value not in seen[field]]):
                present = ", ".join(sorted(filter(None, seen[field]))) or "none"
                fault = f"{settings.data} has no item whose {field} is {absent[0]!r}; it has: {present}"
                raise MogrError(f"{fault}. {HIDDEN_ANSWERS}" if unanswered and absent[0] == "test" else fault)
    _require_few_broken(skipped, len(kept) + filtered_out)
    if not kept:
        passing = " that passes all the filters" if filters else ""
        lines = [f"{settings.data} has no usable question{passing}.", *_skip_counts(skipped)]
        raise MogrError(" ".join([*lines, HIDDEN_ANSWERS] if unanswered else lines))
    return list(kept.values()), skipped, notes


def _skip_counts(skipped: Sequence[Skipped], fault: str = "broken") -> list[str]:
    """A line for each reason. Broken rows, whose reasons all differ, share the line of `fault`."""
    origins = defaultdict(list)
    for row in skipped:
        if isinstance(row, Broken):
            origins[fault].append(f"{row.origin}: {row.reason}")
        else:
            origins[row.reason].append(row.origin)
    return [
        f"Skipped {len(rows):,} row{'s' if len(rows) > 1 else ''}: {reason} (first at {rows[0]})."
        for reason, rows in origins.items()
    ]

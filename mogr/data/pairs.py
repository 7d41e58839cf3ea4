"""Image-caption pairs, streamed from tables, image folders, WebDataset shards or the hub."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

from mogr.data.config import DataSettings
from mogr.data.hub import DownloadError, download_error, published
from mogr.data.image import Image
from mogr.data.in_memory import InMemoryData
from mogr.data.pool import Skipped
from mogr.data.readers.reader import Reader, Skip
from mogr.data.readers.recognise import ROWS_SEEN
from mogr.data.sources import DataSource, find_sources, is_hub_id
from mogr.data.splits import split_name
from mogr.data.tables.columns import Columns
from mogr.data.tables.record import Record
from mogr.data.tables.row import TableRow, as_text
from mogr.data.tables.table import TableFile
from mogr.data.webdataset import IMAGE_ENDINGS, find_shards, read_samples
from mogr.errors import MogrError

CAPTION_COLUMNS = ("caption", "captions", "text", "txt", "description")
ROWS_A_READER = 256
"""A reader remembers every image that it finds."""

Located = tuple[TableRow, Callable[[TableRow], Image | None]]
"""A row, and the way to its image."""


class Pair(NamedTuple):
    """An image and its caption, with the file and row that they came from."""

    image: Image
    caption: str
    origin: str

    @property
    def media_files(self) -> tuple[Image]:
        """The image, as an `Item` lists its own."""
        return (self.image,)


def stream_pairs(settings: DataSettings) -> Iterator[Pair | Skipped] | None:
    """Stream each row as a pair whose image decodes, or as the reason why not. Return None for questions."""
    rows = stream_rows(settings)
    return None if rows is None else (read_pair(*located) for located in rows)


def usable(pairs: Iterable[Pair | Skipped], skipped: list[Skipped] | None) -> Iterator[tuple[int, Pair]]:
    """Yield each sound pair with the number of its row, counted from 1.

    Args:
        pairs: What `stream_pairs` returns.
        skipped: The list that broken pairs are added to. If it is None, a broken pair is an error.
    """
    for number, pair in enumerate(pairs, 1):
        if isinstance(pair, Pair):
            yield number, pair
        elif skipped is None:
            raise MogrError(f"{pair.origin}: {pair.reason}. To leave such pairs out, add --skip-broken")
        else:
            skipped.append(pair)


def stream_rows(settings: DataSettings) -> Iterator[Located] | None:
    """Stream the rows, each with a function that finds its image. Return None if the data holds questions."""
    if isinstance(settings.data, InMemoryData) and settings.data.holds_items:
        return None
    if settings.data == "drawn" or (published(settings.data) and not Path(settings.data).exists()):
        return None
    path = Path(settings.data).expanduser()
    rows: Iterator[Located]
    if shards := find_shards(settings.data):
        if settings.split or settings.subset:
            raise MogrError("shards have no split or subset: name the ones you want, as in 'train-*.tar'")
        rows = chain.from_iterable(_rows(str(shard), read_samples(shard), settings) for shard in shards)
    elif path.exists() or not is_hub_id(settings.data):
        rows = _table_rows(settings)
    else:
        rows = _rows(settings.data, _hub_records(settings), settings)
    top = list(islice(rows, ROWS_SEEN))
    if not shards and not _holds_pairs(settings.data, (row for row, _ in top), alone=True):
        return None
    if settings.domains or settings.media_kind:
        raise MogrError("domains and media_kind choose among questions, and this data holds image-caption pairs")
    return islice(chain(top, rows), settings.limit)


def captions_of(row: TableRow) -> list[str]:
    """Return the row's distinct captions, with its main one first."""
    fields = row.peek("json")
    cells = (*map(row.peek, CAPTION_COLUMNS), fields.get("caption") if isinstance(fields, dict) else None)
    main = next(filter(None, map(_texts, cells)), [])
    return list(dict.fromkeys([*main, *_texts(row.peek("other_captions"))]))


def image_cell(row: TableRow) -> Any:
    """Return the cell that holds or names the row's image, or None if there is none."""
    return next(filter(None, map(row.peek, ("image", *IMAGE_ENDINGS))), None)


def _texts(cell: Any) -> list[str]:
    parts = cell if isinstance(cell, list) else [cell]
    return [text for part in parts if part is not None and (text := as_text(part, "the caption").strip())]


def _holds_pairs(name: str, rows: Iterable[TableRow], *, alone: bool) -> bool:
    """False for questions. A table of something else is passed over, unless it is all there is."""
    columns = [row.columns for row in rows]
    names = dict.fromkeys(name for each in columns for name in each.named)
    if names.keys() & {"options", "answer", "correct_index"} or any(each.options for each in columns):
        return False
    if not (found := names.keys() & {"image", *IMAGE_ENDINGS}) and names and alone:
        raise MogrError(
            f"{name} holds neither questions nor image files (its columns are {', '.join(names):.300}); "
            "--columns '{image: NAME, caption: NAME}' can name a pair's columns"
        )
    return bool(found)


def read_pair(row: TableRow, find_image: Callable[[TableRow], Image | None]) -> Pair | Skipped:
    """Return the row as a pair whose image decodes, or as the reason why it is none."""
    try:
        if not (image := find_image(row)):
            raise MogrError("it has no image")
        if not (captions := captions_of(row)):
            names = ", ".join(CAPTION_COLUMNS)
            raise MogrError(f"it has no caption under {names}; --columns '{{caption: NAME}}' can name one")
        image.check()
    except DownloadError:
        raise
    except (MogrError, Skip) as error:
        return Skipped(row.origin, str(error))
    return Pair(image, captions[0], row.origin)


def _table_rows(settings: DataSettings) -> Iterator[Located]:
    """The rows of the files that hold pairs. An image folder's metadata is such a file."""
    splits = set()
    wanted = settings.split and split_name(settings.split)
    for table, source in _pair_tables(settings):
        for number, row in enumerate(table.rows()):
            if not number % ROWS_A_READER:
                reader = Reader(table, source, settings)
            splits.add(split := reader.split(row))
            if wanted in (None, split):
                yield row, reader.image
    if wanted and splits and wanted not in splits:
        raise MogrError(f"{settings.data} has no pair whose split is {wanted!r}")


def _pair_tables(settings: DataSettings) -> Iterator[tuple[TableFile, DataSource]]:
    """A table of images with no caption column, such as their annotations, counts only if no table has one."""
    uncaptioned, any_captioned = [], False
    for source in find_sources(settings):
        if source.path.suffix == ".txt":
            continue
        table = source.table(settings.columns, [])
        top, alone = list(islice(table.rows(), ROWS_SEEN)), source.path == Path(settings.data).expanduser()
        if not _holds_pairs(settings.data, top, alone=alone):
            continue
        if any(name in row.columns for row in top for name in (*CAPTION_COLUMNS, "json", "other_captions")):
            any_captioned = True
            yield table, source
        else:
            uncaptioned.append((table, source))
    if not any_captioned:
        yield from uncaptioned


def _rows(name: str, records: Iterable[Record], settings: DataSettings) -> Iterator[Located]:
    for ordinal, (place, cells) in enumerate(records, 1):
        yield TableRow(cells, Columns(list(cells), settings.columns or {}), f"{name}, {place}", ordinal), _own_image


def _own_image(row: TableRow) -> Image | None:
    cell = image_cell(row)
    if cell is None or isinstance(cell, Image):
        return cell
    if isinstance(cell, dict) and (content := cell.get("bytes") or _download(str(cell.get("path")))):
        return Image(f"of {row.origin}", partial(bytes, content))
    raise MogrError(f"its image is not in the data set but at {cell!r:.80}: download the images first")


def _hub_records(settings: DataSettings) -> Iterator[Record]:
    import datasets

    try:
        splits = datasets.load_dataset(settings.data, settings.subset, streaming=True)
        named = {split_name(name): rows for name, rows in splits.items()}
        wanted = split_name(settings.split) if settings.split else "train" if "train" in named else next(iter(named))
        if wanted not in named:
            raise LookupError(f"it has no split {wanted}, only {', '.join(named)}")
        for number, cells in enumerate(named[wanted].decode(False), 1):
            yield Record(f"row {number}", cells)
    except Exception as error:  # The hub's client passes on its HTTP library's errors, which vary by version.
        raise MogrError(f"{settings.data} is not on disk and cannot be streamed from the hub: {error}") from None


def _download(address: str) -> bytes | None:
    """A data set of loose image files streams their addresses on the hub. Only the rows in use are followed up."""
    if not address.startswith("hf://"):
        return None
    from huggingface_hub import HfFileSystem

    try:
        return HfFileSystem().cat_file(address)
    except Exception as error:  # The hub's client passes on its HTTP library's errors, which vary by version.
        raise download_error(address, error) from None

"""Cuts the data of `mogr sae collect` into windows, whose images only the process that works on them opens."""

import hashlib
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

from mogr.data.captions import with_captions
from mogr.data.config import DataSettings
from mogr.data.item import Item
from mogr.data.load import SKIP_ADVICE, load_pool
from mogr.data.media import try_media
from mogr.data.pairs import Located, Pair, image_cell, read_pair, stream_rows, usable
from mogr.data.pool import Pool, Skipped
from mogr.data.splits import content_keys, group_keys
from mogr.errors import MogrError
from mogr.evaluation.questions import drawn_subset
from mogr.evaluation.scoring import queries_for
from mogr.sae.config import SaeCollectSettings

WINDOW_ITEMS = 32
"""About how many items are held in memory and run together. Neighbours on one image may make it four times as many."""

Row = TypeVar("Row")


class WindowItems(NamedTuple):
    """The items of one window, whose images have been read and checked."""

    items: list[Item]
    groups: list[int]
    """For each item, a number that it shares with all the items on the same image. A group is held out as a whole."""
    skipped: list[Skipped]


Window = Callable[[], WindowItems]
"""Reads one window. Until it is called, none of the window's images is opened."""


class ItemSource:
    """One source of image-caption pairs or of questions. Pairs are streamed, so `windows` can be used only once.

    Args:
        settings: The command's settings.
        data: The source, which is `settings.data` or one of `settings.more_data`.
    """

    def __init__(self, settings: SaeCollectSettings, data: str) -> None:
        self.settings = replace(settings, data=data)
        self.rows = stream_rows(self.settings)
        self.holds_pairs = self.rows is not None
        self.pool = self._questions(settings.for_source(settings.questions) if self.holds_pairs else self.settings)
        """The source's questions or, for pairs, those that they borrow."""
        if not self.holds_pairs and not queries_for(self.pool.items, settings.conditions):
            raise MogrError(
                f"no item of {data} has the caption and image for {', '.join(settings.conditions)}: "
                "choose other --conditions, or supply captions with --add-captions"
            )

    def windows(self) -> Iterator[Window]:
        """Yield the source's windows, which do not depend on the number of processes."""
        if self.rows is not None:
            size = math.ceil(WINDOW_ITEMS / min(self.settings.questions_per_pair, len(self.pool.items)))
            for rows in _cut(enumerate(self.rows, 1), _image_name, size):
                yield partial(self._read_pairs, rows)
            return
        by_media: dict[object, list[Item]] = {}
        for item in self.pool.items:
            by_media.setdefault(_media_names(item), []).append(item)
        items = [item for own in by_media.values() for item in own]
        linked = self._linked(items) if any(len(item.images) > 1 for item in items) else {}
        for window in _cut(items, lambda item: _media_names(item) or item.uid, WINDOW_ITEMS):
            yield partial(self._read_questions, window, linked)

    def _questions(self, data: DataSettings) -> Pool:
        if data.data == "drawn" and not data.subset:
            data = replace(data, subset=drawn_subset(self.settings))
        pool = load_pool(data)
        return with_captions(pool, self.settings.seed) if self.settings.add_captions else pool

    def _read_pairs(self, rows: list[tuple[int, Located]]) -> WindowItems:
        settings, items = self.settings, []
        skipped: list[Skipped] = []
        pairs = (read_pair(*located) for _, located in rows)
        for number, pair in usable(pairs, skipped if settings.skip_broken else None):
            items += with_questions(
                pair, rows[number - 1][0], self.pool.items, settings.questions_per_pair, settings.seed
            )
        return WindowItems(items, _group_numbers(items, content_keys(items)), skipped)

    def _read_questions(self, window: list[Item], linked: dict[str, str | None]) -> WindowItems:
        items, skipped = self._checked(window)
        keys = [linked[item.uid] for item in items] if linked else content_keys(items)
        return WindowItems(items, _group_numbers(items, keys), skipped)

    def _linked(self, items: list[Item]) -> dict[str, str | None]:
        """Return each item's group by uid. Items may share only some of their images, so all of them must be read."""
        items, _ = self._checked(items)
        return dict(zip((item.uid for item in items), group_keys(items), strict=True))

    def _checked(self, items: list[Item]) -> tuple[list[Item], list[Skipped]]:
        _, faults = try_media(lambda media: media.check(), items)
        kept, skipped = [], []
        for item in items:
            cause = next((faults[media][1] for media in item.media_files if media in faults), None)
            if cause is None:
                kept.append(item)
            elif self.settings.skip_broken:
                skipped.append(Skipped(item.origin, cause))
            else:
                raise item.error(f"{cause}. {SKIP_ADVICE}")
        return kept, skipped


def open_sources(settings: SaeCollectSettings) -> list[ItemSource]:
    """Open all of the settings' sources at once, so that a misspelt one is found before any work is done."""
    return [ItemSource(settings, data) for data in (settings.data, *(settings.more_data or ()))]


def with_questions(pair: Pair, number: int, questions: Sequence[Item], how_many: int, seed: int) -> list[Item]:
    """Return some questions, each with the pair's image and caption in place of its own.

    Args:
        pair: The image and its caption.
        number: The pair's position in the data, which goes into the items' uids and into the random choice.
        questions: The questions to choose from.
        how_many: How many questions to choose.
        seed: Seeds the choice.
    """
    own: dict[str, Any] = {"images": (pair.image,), "video": None, "caption": pair.caption, "origin": pair.origin}
    return [
        replace(question, uid=f"{number}/{question.uid}", extra={}, **own)
        for question in random.Random(f"{seed}/{number}").sample(questions, min(how_many, len(questions)))
    ]


def joint_digest(texts: Sequence[str]) -> str:
    """Return one SHA-256 digest for a sequence of texts."""
    return hashlib.sha256(" ".join(texts).encode(errors="replace")).hexdigest()


def _group_numbers(items: Sequence[Item], keys: Sequence[str | None]) -> list[int]:
    return [int(joint_digest([key or item.uid])[:15], 16) for item, key in zip(items, keys, strict=True)]


def _cut(rows: Iterable[Row], key: Callable[[Row], object], size: int) -> Iterator[list[Row]]:
    """Yield about `size` rows at a time. Neighbours with one key stay together, so that their image is encoded once."""
    window: list[Row] = []
    for row in rows:
        if len(window) >= 4 * size or (len(window) >= size and key(row) != key(window[-1])):
            yield window
            window = []
        window.append(row)
    if window:
        yield window


def _media_names(item: Item) -> object:
    """Comparing the images themselves would read those that are no files."""
    return item.video or tuple(image.name for image in item.images)


def _image_name(numbered: tuple[int, Located]) -> object:
    number, (row, _) = numbered
    return cell if isinstance(cell := image_cell(row), str) else number

"""Streams prompts through a model, and writes their residuals in shards."""

import hashlib
import random
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, groupby, islice, takewhile
from pathlib import Path

import torch
from torch import Tensor

from mogr.data.item import Item
from mogr.data.pairs import Pair
from mogr.data.pool import digest_items
from mogr.data.splits import content_keys
from mogr.errors import MogrError
from mogr.evaluation.scoring import queries_for
from mogr.models.backbone import Backbone
from mogr.models.conditions import View
from mogr.models.features import FeatureCache, Features
from mogr.models.residuals import read_residuals
from mogr.runs.processes import process_group
from mogr.sae.config import CollectionSettings
from mogr.sae.shards import GROUPS, MANIFEST, SHARDS, open_shard, shard_path, write_shard

WINDOW_ITEMS = 32
"""About how many items are held in memory and run together."""


class ReadOnlyCache(FeatureCache):
    """A feature cache that is never added to, since a corpus that is seen once would push out all that is reused."""

    def put(self, features: Features) -> None:
        """Store nothing."""


def with_questions(pair: Pair, number: int, questions: Sequence[Item], how_many: int, seed: int) -> list[Item]:
    """Return some questions, each with the pair's image and caption in place of its own.

    Args:
        pair: The image and its caption.
        number: The pair's position in the data, which goes into the items' uids and into the random choice.
        questions: The questions to choose from.
        how_many: How many questions to choose.
        seed: Seeds the choice.
    """
    return [
        replace(question, uid=f"{number}/{question.uid}", video=None, extra={}, **pair._asdict())
        for question in random.Random(f"{seed}/{number}").sample(questions, min(how_many, len(questions)))
    ]


def in_windows(items: Iterable[Item]) -> Iterator[list[Item]]:
    """Yield the items a few at a time. Neighbours on one image stay together, so that it is encoded once."""
    window: list[Item] = []
    for _, neighbours in groupby(items, lambda item: item.media or item.uid):
        window += neighbours
        if len(window) >= WINDOW_ITEMS:
            yield window
            window = []
    if window:
        yield window


class Collector:
    """Runs items through a model, and writes their residuals in shards.

    Each shard records a digest of its items, so a rerun can check and skip them without a list of the whole corpus.

    Args:
        backbone: The model.
        layers: The layers whose outputs to keep.
        settings: Which prompts and positions to keep, and when to write a shard.
        folder: Where the shards go.
    """

    def __init__(self, backbone: Backbone, layers: list[int], settings: CollectionSettings, folder: Path) -> None:
        self.backbone, self.layers, self.settings, self.folder = backbone, layers, settings, folder
        self.shard_rows: list[int] = []
        self.digests: list[str] = []
        """The digest of each window of items so far."""
        self._pending: list[tuple[Tensor, Tensor]] = []

    def collect(self, windows: Iterator[list[Item]]) -> Iterator[list[Item]]:
        """Collect each window of items, and then yield it. The processes take turns, and rank zero writes."""
        yield from self._skip_written(windows)
        processes = process_group()
        processes.wait()  # All must have seen the same shards.
        written_at = time.monotonic()
        try:
            while turn := list(islice(windows, processes.count)):
                own = [(digest_items(window), self._rows(window)) for window in processes.shard(turn)]
                for digest, rows in chain.from_iterable(processes.gather_to_rank_zero(own)):
                    self._pending.append(rows)
                    self.digests.append(digest)
                    full = sum(len(groups) for _, groups in self._pending) >= self.settings.shard_rows
                    if full or time.monotonic() - written_at >= self.settings.checkpoint_seconds:
                        self._write()
                        written_at = time.monotonic()
                yield from turn
        finally:  # A bad row or Ctrl-C then loses nothing that was finished.
            self._write()
        self.shard_rows, self.digests = processes.gather((self.shard_rows, self.digests))[0]

    def _skip_written(self, windows: Iterator[list[Item]]) -> Iterator[list[Item]]:
        written = list(takewhile(Path.exists, (shard_path(self.folder, number) for number in count())))
        for path in written:
            with open_shard(path) as shard:
                header, (rows,) = shard.metadata(), shard.get_slice(GROUPS).get_shape()
            first = len(self.digests)
            for window in islice(windows, int(header["windows"])):
                self.digests.append(digest_items(window))
                yield window
            if joint_digest(self.digests[first:]) != header["digest"]:
                raise MogrError(f"the data has changed since {path} was written: start again with --overwrite")
            self.shard_rows.append(rows)
        if process_group().is_global_zero:
            for stray in set(self.folder.glob(SHARDS)) - set(written):  # They come after a shard that was deleted.
                stray.unlink()

    def _rows(self, window: list[Item]) -> tuple[Tensor, Tensor]:
        """Return the residuals, with shape [rows, layers, d], and for each row a number that stands for its image."""
        layers, all_positions = self.layers, self.settings.positions == "all"
        if not (queries := queries_for(window, self.settings.conditions)):
            return torch.empty(0, len(layers), self.backbone.width, dtype=self.backbone.model.dtype), torch.arange(0)
        if self.settings.prompt == "caption":
            prompts = self.backbone.view_prompts(queries, [_caption_view(*query) for query in queries])
        else:
            prompts = self.backbone.prompts(queries)
        found = read_residuals(self.backbone, prompts, layers, all_positions)
        opening = opening_length(self.backbone)
        blocks = [states[opening:] if all_positions else states[None] for states in found]
        items = [item for item, _ in queries]
        for item, block in zip(items, blocks, strict=True):
            if not block.isfinite().all():
                raise item.error("the model's residuals are not finite: try --dtype float32")
        names = [content or item.uid for item, content in zip(items, content_keys(items), strict=True)]
        groups = torch.tensor([int(joint_digest([name])[:15], 16) for name in names])
        return torch.cat(blocks), groups.repeat_interleave(torch.tensor(list(map(len, blocks))))

    def _write(self) -> None:
        if not (rows := sum(len(groups) for _, groups in self._pending)):
            return
        windows = len(self._pending)
        residuals, groups = map(torch.cat, zip(*self._pending, strict=True))
        (self.folder / MANIFEST).unlink(missing_ok=True)
        write_shard(
            shard_path(self.folder, len(self.shard_rows)),
            dict(zip(self.layers, residuals.unbind(1), strict=True)),
            groups,
            windows=str(windows),
            digest=joint_digest(self.digests[-windows:]),
        )
        self.shard_rows.append(rows)
        self._pending = []


def _caption_view(item: Item, condition: str) -> View:
    """Return the default user turn as far as its question: the caption, and then the media."""
    caption = [f"Caption: {item.caption}\n"] if item.caption and condition in ("t", "vt") else []
    return View((*caption, *(() if condition == "t" else item.media_files)))


def opening_length(backbone: Backbone) -> int:
    """Return how many tokens the chat template puts before anything of the user's.

    Their residuals are the same in every prompt, and the first is so large that it would hide all other variance.
    """
    template = backbone.template
    one, other = (template.token_ids(template.render(View((text,), backbone.layout))) for text in ("A", "B"))
    return next(index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)


def joint_digest(texts: Sequence[str]) -> str:
    """Return one SHA-256 digest for a sequence of texts."""
    return hashlib.sha256(" ".join(texts).encode(errors="replace")).hexdigest()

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
from mogr.models.conditions import View, view
from mogr.models.features import FeatureCache, Features
from mogr.models.residuals import read_residuals
from mogr.runs.processes import process_group
from mogr.sae.config import CollectionSettings
from mogr.sae.shards import GROUPS, MANIFEST, SHARDS, open_shard, shard_path, write_shard

WINDOW_ITEMS = 32


class ReadOnlyCache(FeatureCache):
    """A corpus is seen once, and would push out the features that other commands use again."""

    def put(self, features: Features) -> None:
        pass


def with_questions(pair: Pair, number: int, questions: Sequence[Item], how_many: int, seed: int) -> list[Item]:
    """The pair as the image and caption of borrowed questions."""
    return [
        replace(question, uid=f"{number}/{question.uid}", video=None, extra={}, **pair._asdict())
        for question in random.Random(f"{seed}/{number}").sample(questions, min(how_many, len(questions)))
    ]


def in_windows(items: Iterable[Item]) -> Iterator[list[Item]]:
    """A few items at a time. Neighbours on one image stay together, so that it is encoded once."""
    window: list[Item] = []
    for _, neighbours in groupby(items, lambda item: item.media or item.uid):
        window += neighbours
        if len(window) >= WINDOW_ITEMS:
            yield window
            window = []
    if window:
        yield window


class Collector:
    """Each shard records which items it came from, so a rerun checks and skips them without listing the corpus."""

    def __init__(self, backbone: Backbone, layers: list[int], settings: CollectionSettings, folder: Path) -> None:
        self.backbone, self.layers, self.settings, self.folder = backbone, layers, settings, folder
        self.shard_rows: list[int] = []
        self.digests: list[str] = []
        """One for each window so far."""
        self._pending: list[tuple[Tensor, Tensor]] = []

    def collect(self, windows: Iterator[list[Item]]) -> Iterator[list[Item]]:
        """Yield each window once it is done with. The processes take one each in turn, and the leader writes."""
        yield from self._skip_written(windows)
        team = process_group()
        team.wait()  # All must have seen the same shards.
        written_at = time.monotonic()
        try:
            while turn := list(islice(windows, team.count)):
                own = [(digest_items(window), self._rows(window)) for window in team.shard(turn)]
                for digest, rows in chain.from_iterable(team.send_to_leader(own)):
                    self._pending.append(rows)
                    self.digests.append(digest)
                    full = sum(len(groups) for _, groups in self._pending) >= self.settings.shard_rows
                    if full or time.monotonic() - written_at >= self.settings.checkpoint_seconds:
                        self._write()
                        written_at = time.monotonic()
                yield from turn
        finally:  # A bad row or Ctrl-C then loses nothing that was finished.
            self._write()
        self.shard_rows, self.digests = team.gather((self.shard_rows, self.digests))[0]

    def _skip_written(self, windows: Iterator[list[Item]]) -> Iterator[list[Item]]:
        written = list(takewhile(Path.exists, (shard_path(self.folder, number) for number in count())))
        for path in written:
            with open_shard(path) as shard:
                about, (rows,) = shard.metadata(), shard.get_slice(GROUPS).get_shape()
            first = len(self.digests)
            for window in islice(windows, int(about["windows"])):
                self.digests.append(digest_items(window))
                yield window
            if joint_digest(self.digests[first:]) != about["digest"]:
                raise MogrError(f"the data has changed since {path} was written: start again with --overwrite")
            self.shard_rows.append(rows)
        if process_group().is_global_zero:
            for stray in set(self.folder.glob(SHARDS)) - set(written):  # They come after a shard that was deleted.
                stray.unlink()

    def _rows(self, window: list[Item]) -> tuple[Tensor, Tensor]:
        """[rows, layers, d], and each row's group."""
        layers, everywhere = self.layers, self.settings.positions == "all"
        if not (queries := queries_for(window, self.settings.conditions)):
            return torch.empty(0, len(layers), self.backbone.width, dtype=self.backbone.model.dtype), torch.arange(0)
        views = [view(*query) for query in queries]
        if self.settings.prompt == "caption":
            views = [seen._replace(after="") for seen in views]
        prompts = self.backbone.tokenized(queries, [self.backbone.template.render(seen) for seen in views])
        found = read_residuals(self.backbone, prompts, layers, everywhere)
        opening = opening_length(self.backbone)
        pieces = [states[opening:] if everywhere else states[None] for states in found]
        items = [item for item, _ in queries]
        for item, piece in zip(items, pieces, strict=True):
            if not piece.isfinite().all():
                raise item.error("the model's residuals are not finite: try --dtype float32")
        names = [content or item.uid for item, content in zip(items, content_keys(items), strict=True)]
        groups = torch.tensor([int(joint_digest([name])[:15], 16) for name in names])
        return torch.cat(pieces), groups.repeat_interleave(torch.tensor(list(map(len, pieces))))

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


def opening_length(backbone: Backbone) -> int:
    """How many tokens the chat template puts before anything of the user's.

    Their residuals are the same in every prompt, and the first is so large that it would hide all other variance.
    """
    template = backbone.template
    one, other = (template.token_ids(template.render(View("", None, text))) for text in ("A", "B"))
    return next(place for place, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)


def joint_digest(texts: Sequence[str]) -> str:
    return hashlib.sha256(" ".join(texts).encode(errors="replace")).hexdigest()

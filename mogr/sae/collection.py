"""Streams prompts through a model, and writes their residuals in shards."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, islice, takewhile
from pathlib import Path
from typing import NamedTuple

import torch

from mogr.data.item import Item, MediaFile
from mogr.data.media import map_media
from mogr.data.pool import Pool, Skipped, digest_items
from mogr.errors import MogrError
from mogr.evaluation.loaded_model import LoadedModel, load_model
from mogr.evaluation.scoring import queries_for
from mogr.models.backbone import Backbone
from mogr.models.conditions import Query, View
from mogr.models.features import FeatureCache, Features
from mogr.models.layouts import DEFAULT_LAYOUT
from mogr.models.prompt import Prompt
from mogr.models.residuals import ResidualStream
from mogr.runs.processes import process_group
from mogr.sae.config import CollectionSettings, SaeCollectSettings
from mogr.sae.editing import opening_length, span_positions
from mogr.sae.origins import PromptOrigin, PromptRows, origin_tensors, thumbnail, token_patches, token_texts
from mogr.sae.shards import GROUPS, MANIFEST, SHARDS, open_shard, shard_path, write_shard
from mogr.sae.sources import Window, WindowItems, joint_digest


class ReadOnlyCache(FeatureCache):
    """A feature cache that is never added to, since a corpus that is seen once would push out all that is reused."""

    def put(self, features: Features) -> None:
        """Store nothing."""


class WindowSummary(NamedTuple):
    """What every process learns of a window, whichever of them read it."""

    digest: str
    items: int
    prompts: int
    skipped: list[Skipped]


def load_for_collection(settings: SaeCollectSettings, pool: Pool) -> LoadedModel:
    """Load the model with a feature cache that it only reads. `pool` stands for the data, which is streamed."""
    loaded = load_model(settings, pool)
    encoder = loaded.backbone.encoder
    encoder.cache = ReadOnlyCache(encoder.cache.folder, encoder.cache.max_bytes)
    return loaded


def collection_prompts(backbone: Backbone, queries: Sequence[Query], prompt: str) -> list[Prompt]:
    """Return the queries' prompts: those that mogr scores if `prompt` is `question`, and otherwise the paper's."""
    if prompt == "question":
        return backbone.prompts(queries)
    layout = replace(DEFAULT_LAYOUT, system_prompt=backbone.layout.system_prompt)
    return backbone.view_prompts(queries, [View(_caption_and_media(*query), layout) for query in queries])


class Collector:
    """Runs items through a model, and writes their residuals in shards.

    The processes take turns at the windows, and each opens only the images of its own. Rank zero writes. A shard
    records a digest of its items, so a rerun can check and skip them without a list of the whole corpus.

    Args:
        stream: The model's residual stream.
        layers: The layers whose outputs to keep.
        settings: Which prompts and positions to keep, and when to write a shard.
        folder: Where the shards go.
    """

    def __init__(self, stream: ResidualStream, layers: list[int], settings: CollectionSettings, folder: Path) -> None:
        self.stream, self.layers, self.settings, self.folder = stream, layers, settings, folder
        self.opening = opening_length(stream.backbone)
        self.shard_rows: list[int] = []
        self.digests: list[str] = []
        """The digest of each window of items so far."""
        self._pending: list[tuple[str, list[PromptRows]]] = []

    def collect(self, windows: Iterator[Window]) -> Iterator[WindowSummary]:
        """Collect each window of items, and then yield its summary."""
        yield from self._skip_written(windows)
        processes = process_group()
        processes.wait()  # All must have seen the same shards.
        rows, written_at = 0, time.monotonic()
        try:
            for summary, prompts in self._in_turns(windows, self._rows):
                self._pending.append((summary.digest, prompts))
                rows += sum(len(prompt.positions) for prompt in prompts)
                if (
                    rows >= self.settings.shard_rows
                    or time.monotonic() - written_at >= self.settings.checkpoint_seconds
                ):
                    self._write()
                    rows, written_at = 0, time.monotonic()
                yield summary
        finally:  # A bad row or Ctrl-C then loses nothing that was finished.
            self._write()
        self.shard_rows = processes.gather(self.shard_rows)[0]

    def _in_turns(
        self, windows: Iterator[Window], work: Callable[[WindowItems], list[PromptRows]]
    ) -> Iterator[tuple[WindowSummary, list[PromptRows]]]:
        """Yield each window's summary in order and, in rank zero, what `work` made of it. All raise the same errors."""
        processes = process_group()
        while turn := list(islice(windows, processes.count)):
            outcome: WindowSummary | MogrError | None = None
            prompts = []
            for window in processes.shard(turn):
                try:
                    read = window()
                    queries = queries_for(read.items, self.settings.conditions)
                    outcome = WindowSummary(digest_items(read.items), len(read.items), len(queries), read.skipped)
                    prompts = work(read)
                except MogrError as error:
                    outcome = error
            gathered = processes.gather_to_rank_zero(prompts)
            for rank, summary in enumerate(processes.gather(outcome)):
                if isinstance(summary, MogrError):
                    raise summary
                if summary:
                    self.digests.append(summary.digest)
                    yield summary, gathered[rank] if gathered else []

    def _skip_written(self, windows: Iterator[Window]) -> Iterable[WindowSummary]:
        written = list(takewhile(Path.exists, (shard_path(self.folder, number) for number in count())))
        for path in written:
            with open_shard(path) as shard:
                header, (rows,) = shard.metadata(), shard.get_slice(GROUPS).get_shape()
            first = len(self.digests)
            yield from (summary for summary, _ in self._in_turns(islice(windows, int(header["windows"])), lambda _: []))
            if joint_digest(self.digests[first:]) != header["digest"]:
                raise MogrError(f"the data has changed since {path} was written: start again with --overwrite")
            self.shard_rows.append(rows)
        if process_group().is_global_zero:
            for stray in set(self.folder.glob(SHARDS)) - set(written):  # They come after a shard that was deleted.
                stray.unlink()

    def _rows(self, window: WindowItems) -> list[PromptRows]:
        backbone, span = self.stream.backbone, self.settings.positions
        own_queries = [queries_for([item], self.settings.conditions) for item in window.items]
        queries = list(chain(*own_queries))
        if not queries:
            return []
        groups = [group for group, own in zip(window.groups, own_queries, strict=True) for _ in own]
        prompts = collection_prompts(backbone, queries, self.settings.prompt)
        residuals = self.stream.read_prompts(prompts, self.layers, span == "all")
        thumbnails = map_media(thumbnail, (item for item, condition in queries if condition != "t"))
        found = []
        for (item, condition), group, prompt, states in zip(queries, groups, prompts, residuals, strict=True):
            positions = span_positions(prompt, span, self.opening)
            rows = states[positions] if span == "all" else states[None].clone()
            if not rows.isfinite().all():
                raise item.error("the model's residuals are not finite: try --dtype float32")
            shown = () if condition == "t" else item.media_files
            patches = token_patches(backbone, prompt, len(shown)) if span == "all" else {}
            text = token_texts(backbone, prompt, self.opening)
            origin = PromptOrigin(item.uid, condition, text, patches, [thumbnails[media] for media in shown])
            found.append(PromptRows(rows, group, positions, prompt.ids[positions], prompt.is_media[positions], origin))
        return found

    def _write(self) -> None:
        if not (prompts := [prompt for _, own in self._pending for prompt in own]):
            return
        residuals = torch.cat([prompt.residuals for prompt in prompts])
        groups = torch.cat([torch.full_like(prompt.positions, prompt.group) for prompt in prompts])
        digests = [digest for digest, _ in self._pending]
        (self.folder / MANIFEST).unlink(missing_ok=True)
        write_shard(
            shard_path(self.folder, len(self.shard_rows)),
            dict(zip(self.layers, residuals.unbind(1), strict=True)),
            groups,
            origin_tensors(prompts),
            windows=str(len(digests)),
            digest=joint_digest(digests),
        )
        self.shard_rows.append(len(groups))
        self._pending = []


def _caption_and_media(item: Item, condition: str) -> tuple[str | MediaFile, ...]:
    """Return the default user turn as far as its question."""
    caption = [f"Caption: {item.caption}\n"] if item.caption and condition in ("t", "vt") else []
    return (*caption, *(() if condition == "t" else item.media_files))

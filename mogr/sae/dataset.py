"""Reads one layer's rows from the shards, split by image and shuffled in a buffer of fixed size."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import count
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mogr.errors import MogrError
from mogr.sae.shards import GROUPS, Activations, layer_name, open_shard

BLOCK_ROWS = 128
"""This many adjacent rows are read together."""
BUFFER_BATCHES = 16
"""The shuffling buffer holds this many batches."""
SAMPLED_GROUPS = 10_000
"""The held-out share is set on about this many images."""
READERS = 4
"""This many threads fill a buffer."""


class _Block(NamedTuple):
    """Adjacent rows of a shard, and where their training rows come in the endless sequence of all passes."""

    shard: int
    start: int
    size: int
    offset: int


class ActivationDataset:
    """One layer's residuals, split into training and held-out rows so that no image is on both sides.

    Args:
        activations: The collected shards.
        layer: The layer to read.
        held_out: The share of the images whose rows are held out.
        seed: Seeds the split and the shuffling.
    """

    def __init__(self, activations: Activations, layer: int, held_out: float, seed: int) -> None:
        self.paths, self.width = activations.paths, activations.width
        self.name = layer_name(layer)
        self.seed = seed
        with open_shard(self.paths[0]) as shard:
            self.dtype = shard.get_slice(self.name)[:1].dtype
        self.threshold = self._threshold(held_out, activations)
        blocks = []
        for number in range(len(self.paths)):
            trains = self._ranks(number) >= self.threshold
            starts = np.arange(0, len(trains), BLOCK_ROWS)
            blocks.append(np.stack([np.full_like(starts, number), starts, np.add.reduceat(trains, starts)], axis=1))
        self.blocks = np.concatenate(blocks)
        """One row for each block: its shard, where it starts, and how many training rows it has."""
        self.training_rows = int(self.blocks[:, 2].sum())

    def training(self, batch_size: int, first_step: int = 0) -> Iterator[Tensor]:
        """Yield training batches without end, in the stored dtype. Each pass reads every training row once.

        While one buffer's batches are used, threads fill the next.

        Args:
            batch_size: The number of rows in a batch.
            first_step: The step to start at. The seed and the step alone fix a batch.
        """
        first_fill, done = divmod(first_step, BUFFER_BATCHES)
        with ThreadPoolExecutor(READERS) as readers:
            fills = self._fills(readers, BUFFER_BATCHES * batch_size, first_fill)
            ahead = next(fills)
            while True:
                (buffer, reads), ahead = ahead, next(fills)
                for read in reads:
                    read.result()
                yield from buffer.split(batch_size)[done:]
                done = 0

    def held_out(self, batch_size: int) -> Iterator[Tensor]:
        """Yield every held-out row once, in float32 batches of about `batch_size` rows."""
        blocks: list[Tensor] = []
        for number, path in enumerate(self.paths):
            with open_shard(path) as shard:
                rows = shard.get_tensor(self.name)
                for part in torch.from_numpy(np.flatnonzero(self._ranks(number) < self.threshold)).split(BLOCK_ROWS):
                    if len(part):
                        blocks.append(rows.index_select(0, part).float())
                    if sum(map(len, blocks)) >= batch_size:
                        yield torch.cat(blocks)
                        blocks = []
        if blocks:
            yield torch.cat(blocks)

    def holds_out(self, groups: Sequence[int]) -> np.ndarray:
        """Return for each group's number whether its rows are kept out of training."""
        return _scrambled(torch.tensor(groups, dtype=torch.long), self.seed) < self.threshold

    def _fills(self, readers: ThreadPoolExecutor, size: int, first: int) -> Iterator[tuple[Tensor, list[Future[None]]]]:
        """Start to fill one buffer after another, and yield each with the reads that must end before it is used."""
        blocks = self._passes(first * size // self.training_rows)
        block = next(blocks)
        for fill in count(first):
            begin, end, by_shard = fill * size, (fill + 1) * size, defaultdict(list)
            while True:
                if block.offset + block.size > begin:
                    by_shard[block.shard].append(block._replace(offset=block.offset - begin))
                if block.offset + block.size >= end:
                    break
                block = next(blocks)
            places = np.empty(size, np.int64)
            places[np.random.default_rng([self.seed, 1, fill]).permutation(size)] = np.arange(size)
            # A GPU copies from pinned memory without making the CPU wait.
            buffer = torch.empty(size, self.width, dtype=self.dtype, pin_memory=torch.cuda.is_initialized())
            yield buffer, [readers.submit(self._read, own, buffer, places) for own in by_shard.values()]

    def _passes(self, first: int) -> Iterator[_Block]:
        offset = first * self.training_rows
        for number in count(first):
            for shard, start, size in np.random.default_rng([self.seed, 0, number]).permutation(self.blocks).tolist():
                yield _Block(shard, start, size, offset)
                offset += size

    def _read(self, blocks: Sequence[_Block], buffer: Tensor, places: np.ndarray) -> None:
        """Copy the training rows of some blocks of one shard straight to their shuffled places in the buffer."""
        # A shard left open would stay mapped, and the pages read would count as this process's memory.
        with open_shard(self.paths[blocks[0].shard]) as shard:
            groups, rows = shard.get_tensor(GROUPS), shard.get_tensor(self.name)
            sources = np.concatenate(
                [np.arange(each.start, min(each.start + BLOCK_ROWS, len(rows))) for each in blocks]
            )
            sources = sources[_scrambled(groups[torch.from_numpy(sources)], self.seed) >= self.threshold]
            offsets = np.concatenate([np.arange(each.offset, each.offset + each.size) for each in blocks])
            inside = (offsets >= 0) & (offsets < len(buffer))
            wanted = rows.index_select(0, torch.from_numpy(sources[inside]))
            buffer.index_copy_(0, torch.from_numpy(places[offsets[inside]]), wanted)

    def _ranks(self, number: int) -> np.ndarray:
        with open_shard(self.paths[number]) as shard:
            return _scrambled(shard.get_tensor(GROUPS), self.seed)

    def _threshold(self, share: float, activations: Activations) -> np.uint64:
        """Return the rank below which an image is held out. Only the first images are read, to bound memory."""
        ranks = np.empty(0, np.uint64)
        for number in range(len(self.paths)):
            ranks = np.union1d(ranks, self._ranks(number))
            if len(ranks) >= SAMPLED_GROUPS:
                break
        if len(ranks) < 2:
            raise MogrError(f"all the rows in {activations.folder} come from one image, so none can be held out")
        return ranks[np.clip(round(share * len(ranks)), 1, len(ranks) - 1)]


def _scrambled(groups: Tensor, seed: int) -> np.ndarray:
    """Return a one-to-one mixing of the groups' numbers, which puts them in another order for each seed."""
    mixed = groups.numpy().astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
        mixed = (mixed ^ (mixed >> shift)) * np.uint64(factor)
    return mixed

"""Reads one layer's rows from the shards, split by image and shuffled in a buffer of fixed size."""

from collections.abc import Iterator
from itertools import count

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
        """Yield training batches without end. Each pass reads every training row once.

        Args:
            batch_size: The number of rows in a batch.
            first_step: The step to start at. The seed and the step alone fix a batch.
        """
        buffer = torch.empty(BUFFER_BATCHES * batch_size, self.width)
        first_fill, done = divmod(first_step, BUFFER_BATCHES)
        blocks, block = self._passes(skip=first_fill * len(buffer)), buffer[:0]
        for fill in count(first_fill):
            filled = 0
            while filled < len(buffer):
                block = block if len(block) else next(blocks)
                size = min(len(block), len(buffer) - filled)
                buffer[filled : filled + size] = block[:size]
                block, filled = block[size:], filled + size
            order = np.random.default_rng([self.seed, 1, fill]).permutation(len(buffer)).reshape(BUFFER_BATCHES, -1)
            yield from (buffer.index_select(0, indices) for indices in torch.from_numpy(order)[done:])
            done = 0

    def held_out(self, batch_size: int) -> Iterator[Tensor]:
        """Yield every held-out row once, in batches of about `batch_size` rows."""
        blocks: list[Tensor] = []
        for shard, start, _ in self.blocks:
            if len(block := self._read(shard, start, held_out=True)):
                blocks.append(block)
            if sum(map(len, blocks)) >= batch_size:
                yield torch.cat(blocks)
                blocks = []
        if blocks:
            yield torch.cat(blocks)

    def _passes(self, skip: int) -> Iterator[Tensor]:
        first_pass, skip = divmod(skip, self.training_rows)
        for number in count(first_pass):
            for shard, start, size in np.random.default_rng([self.seed, 0, number]).permutation(self.blocks):
                if size > skip:
                    yield self._read(shard, start, held_out=False)[skip:]
                skip = max(0, skip - size)

    def _read(self, number: int, start: int, *, held_out: bool) -> Tensor:
        # A shard left open would stay mapped, and the pages read would count as this process's memory.
        with open_shard(self.paths[number]) as shard:
            groups, rows = (shard.get_slice(name)[start : start + BLOCK_ROWS] for name in (GROUPS, self.name))
            wanted = (_scrambled(groups, self.seed) < self.threshold) == held_out
            return rows.index_select(0, torch.from_numpy(wanted.nonzero()[0])).float()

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

"""A layer's rows, split by image and shuffled across shards in a buffer of fixed size."""

from collections.abc import Iterator
from itertools import count

import numpy as np
import torch
from torch import Tensor

from mogr.errors import MogrError
from mogr.sae.shards import GROUPS, Activations, layer_name, open_shard

BLOCK_ROWS = 128
"""Adjacent rows that are read together."""
BUFFER_BATCHES = 16
SAMPLED_GROUPS = 10_000


class ActivationDataset:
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
        """A row a block: its shard, where it starts, and how many training rows it has."""
        self.training_rows = int(self.blocks[:, 2].sum())

    def training(self, batch_size: int, first_step: int = 0) -> Iterator[Tensor]:
        """Endless [batch_size, d] batches, each fixed by the seed and its step. A pass reads every row once."""
        buffer = torch.empty(BUFFER_BATCHES * batch_size, self.width)
        first_fill, done = divmod(first_step, BUFFER_BATCHES)
        pieces, piece = self._passes(skip=first_fill * len(buffer)), buffer[:0]
        for fill in count(first_fill):
            filled = 0
            while filled < len(buffer):
                piece = piece if len(piece) else next(pieces)
                size = min(len(piece), len(buffer) - filled)
                buffer[filled : filled + size] = piece[:size]
                piece, filled = piece[size:], filled + size
            order = np.random.default_rng([self.seed, 1, fill]).permutation(len(buffer)).reshape(BUFFER_BATCHES, -1)
            yield from (buffer.index_select(0, indices) for indices in torch.from_numpy(order)[done:])
            done = 0

    def held_out(self, batch_size: int) -> Iterator[Tensor]:
        """Every held-out row once, in batches of about that size."""
        pieces: list[Tensor] = []
        for shard, start, _ in self.blocks:
            if len(piece := self._read(shard, start, held_out=True)):
                pieces.append(piece)
            if sum(map(len, pieces)) >= batch_size:
                yield torch.cat(pieces)
                pieces = []
        if pieces:
            yield torch.cat(pieces)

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
        """Groups that rank below it are held out. It comes from the first groups, so that no list of all is kept."""
        process_group = np.empty(0, np.uint64)
        for number in range(len(self.paths)):
            if len(process_group := np.union1d(process_group, self._ranks(number))) >= SAMPLED_GROUPS:
                break
        if len(process_group) < 2:
            raise MogrError(f"all the rows in {activations.folder} come from one image, so none can be held out")
        return process_group[np.clip(round(share * len(process_group)), 1, len(process_group) - 1)]


def _scrambled(groups: Tensor, seed: int) -> np.ndarray:
    """A one-to-one mixing of the groups' numbers, which puts them in another order for each seed."""
    mixed = groups.numpy().astype(np.uint64) + np.uint64((seed + 1) * 0x9E3779B97F4A7C15 % 2**64)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64
        mixed = (mixed ^ (mixed >> shift)) * np.uint64(factor)
    return mixed

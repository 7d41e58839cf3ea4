"""Exact nearest neighbours in a corpus that is seen one chunk at a time."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice

import torch
from torch import Tensor

from mogr.progress import progress_bar
from mogr.runs.journal import NO_JOURNAL, Journal

CHUNK_TEXTS = 8192
CHUNK_QUERIES = 2048


def nearest(
    queries: Tensor,
    texts: Iterable[str],
    total: int,
    embed: Callable[[Sequence[str]], Tensor],
    count: int,
    journal: Journal = NO_JOURNAL,
) -> tuple[Tensor, Tensor]:
    """Return the cosine similarities and the indices of each query's nearest texts, nearest first.

    Args:
        queries: Unit vectors of shape [queries, d].
        texts: The corpus, which is read once.
        total: How many texts the corpus has.
        embed: Turns a chunk of texts into unit vectors.
        count: How many neighbours to find for each query.
        journal: Where each chunk's result is stored, so that a stopped search can resume.
    """

    def search(chunk: list[str], start: int) -> Tensor:
        vectors = embed(chunk)
        tops = [(part @ vectors.T).topk(min(count, len(chunk))) for part in queries.split(CHUNK_QUERIES)]
        return torch.cat([torch.stack([top.values.double(), (start + top.indices).double()], -1) for top in tops])

    best, remaining = torch.empty(len(queries), 0, 2, dtype=torch.float64), iter(texts)
    with progress_bar("Searching the corpus", total) as advance:
        for start in range(0, total, CHUNK_TEXTS):
            chunk = list(islice(remaining, CHUNK_TEXTS))
            both = torch.cat([best, journal.get_or_compute(str(start), partial(search, chunk, start))], dim=1)
            order = both[..., 0].argsort(descending=True, stable=True)[:, :count]
            best = both.take_along_dim(order[..., None], dim=1)
            advance(len(chunk))
    return best[..., 0], best[..., 1].long()

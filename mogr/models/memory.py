"""Work in batches that get smaller if the device runs out of memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch

from mogr.errors import MogrError
from mogr.progress import console

Thing = TypeVar("Thing")
Result = TypeVar("Result")


def in_batches(
    work: Callable[[list[Thing]], Result], things: Sequence[Thing], size: int
) -> Iterator[tuple[list[Thing], Result]]:
    """Each batch, in order, with its result."""
    start = 0
    while batch := list(things[start : start + size]):
        try:
            result = work(batch)
        except torch.OutOfMemoryError:
            if len(batch) == 1:
                raise MogrError("the device has too little memory for a single input") from None
            size = len(batch) // 2
            console.print(f"The device ran out of memory, so batches now hold {size:,}.")
            continue
        start += len(batch)
        yield batch, result

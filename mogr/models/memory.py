"""Does work again in smaller pieces when the device runs out of memory."""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TypeVar

import torch

from mogr.errors import MogrError
from mogr.progress import console

LESS_MEMORY = "--quantize 4bit, or fewer image tokens by --image-settings, needs less"

Thing = TypeVar("Thing")
Result = TypeVar("Result")


def free_memory() -> None:
    """Give the device back the memory that nothing uses any longer."""
    gc.collect()
    torch.cuda.empty_cache()


def within_memory(work: Callable[[], Result], back_off: Callable[[], None]) -> Result:
    """Return `work()`. Whenever it runs out of memory, `back_off()` makes it smaller or raises, and it is run again."""
    while True:
        with suppress(torch.OutOfMemoryError):
            return work()
        free_memory()  # Only here, since the exception's traceback keeps the failed pass's tensors alive.
        back_off()


def in_batches(
    work: Callable[[list[Thing]], Result], things: Sequence[Thing], size: int
) -> Iterator[tuple[list[Thing], Result]]:
    """Yield each batch of at most `size` things, in order, with the result of `work` on it."""
    start = 0

    def batch() -> list[Thing]:
        return list(things[start : start + size])

    def halve() -> None:
        nonlocal size
        if len(batch()) == 1:
            raise MogrError("the device has too little memory for a single input")
        size = len(batch()) // 2
        console.print(f"The device ran out of memory, so batches now hold {size:,}.")

    while start < len(things):
        result = within_memory(lambda: work(batch()), halve)
        yield batch(), result
        start += size

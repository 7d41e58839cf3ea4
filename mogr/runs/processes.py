"""The processes that share one command, a device each. All run the same code, and only rank 0 writes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from lightning import Fabric
    from torch import Tensor

Value = TypeVar("Value")


@dataclass(frozen=True)
class ProcessGroup:
    """This process's rank among `count` processes, and the ways to exchange values with the others.

    By default it is a process on its own, for which every method is trivial.
    """

    rank: int = 0
    count: int = 1
    fabric: "Fabric | None" = None
    messages: Any = None
    """The process group for Python objects, which stay off the devices."""
    shard_weights: bool = False
    """Whether the decoder's weights are split over the processes, as `--fsdp` asks."""

    @property
    def is_global_zero(self) -> bool:
        """Whether this is the process of rank 0, which alone writes and prints."""
        return self.rank == 0

    def shard(self, values: Sequence[Value]) -> Sequence[Value]:
        """Return this process's share. Shares differ in size by one at most, and no value is repeated."""
        return values[self.rank :: self.count]

    def gather(self, own: Value) -> list[Value]:
        """Return every process's value, by rank, once all of them have called this with their `own`."""
        gathered = [own] * self.count
        if self.fabric:
            from torch.distributed import all_gather_object

            all_gather_object(gathered, own, self.messages)
        return gathered

    def gather_to_rank_zero(self, own: Value) -> list[Value]:
        """Send `own` to rank 0. Return there every process's value, by rank, and elsewhere an empty list."""
        gathered = [own] * self.count if self.is_global_zero else []
        if self.fabric:
            from torch.distributed import gather_object

            gather_object(own, gathered or None, 0, self.messages)
        return gathered

    def wait(self) -> None:
        """Block until every process has called this."""
        self.gather(None)

    def all_reduce(self, *tensors: "Tensor") -> None:
        """Replace each tensor by its sum over the processes, in one exchange."""
        if self.fabric:
            import torch

            sums: Any = self.fabric.all_reduce(torch.cat([tensor.flatten() for tensor in tensors]), reduce_op="sum")
            for tensor, total in zip(tensors, sums.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(total.view(tensor.shape))


_current: ContextVar[ProcessGroup | None] = ContextVar("process_group", default=None)


def process_group() -> ProcessGroup:
    """Return the processes that share the running command. Outside of one, that is this process alone."""
    return _current.get() or ProcessGroup()


@contextmanager
def in_process_group(group: ProcessGroup) -> Iterator[None]:
    """Inside this block, make `process_group` return `group`."""
    outside = _current.set(group)
    try:
        yield
    finally:
        _current.reset(outside)

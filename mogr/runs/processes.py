"""The processes that share one command, a device each. All run the same code, and only the leader writes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from lightning import Fabric
    from torch import Tensor

Thing = TypeVar("Thing")


@dataclass(frozen=True)
class ProcessGroup:
    """By default a process on its own, for which every method is trivial."""

    rank: int = 0
    count: int = 1
    fabric: "Fabric | None" = None
    messages: Any = None
    """The process group for Python objects, which stay off the devices."""
    shard_weights: bool = False

    @property
    def is_global_zero(self) -> bool:
        return self.rank == 0

    def shard(self, things: Sequence[Thing]) -> Sequence[Thing]:
        """This process's part. The parts differ in size by one at most, and nothing is repeated to even them out."""
        return things[self.rank :: self.count]

    def gather(self, own: Thing) -> list[Thing]:
        """Every process's value, by rank. It returns once all have called it."""
        everyones = [own] * self.count
        if self.fabric:
            from torch.distributed import all_gather_object

            all_gather_object(everyones, own, self.messages)
        return everyones

    def send_to_leader(self, own: Thing) -> list[Thing]:
        """For the leader every process's value, by rank, and for the others none."""
        everyones = [own] * self.count * self.is_global_zero
        if self.fabric:
            from torch.distributed import gather_object

            gather_object(own, everyones or None, 0, self.messages)
        return everyones

    def wait(self) -> None:
        self.gather(None)

    def all_reduce(self, *tensors: "Tensor") -> None:
        """Replace each tensor by its sum over the processes, in one exchange."""
        if self.fabric:
            import torch

            sums: Any = self.fabric.all_reduce(torch.cat([tensor.flatten() for tensor in tensors]), reduce_op="sum")
            for tensor, total in zip(tensors, sums.split([tensor.numel() for tensor in tensors]), strict=True):
                tensor.copy_(total.view(tensor.shape))


_current: ContextVar[ProcessGroup | None] = ContextVar("ranks", default=None)


def process_group() -> ProcessGroup:
    return _current.get() or ProcessGroup()


@contextmanager
def in_process_group(team: ProcessGroup) -> Iterator[None]:
    outside = _current.set(team)
    try:
        yield
    finally:
        _current.reset(outside)

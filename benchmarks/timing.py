import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

Result = TypeVar("Result")


class Cost(NamedTuple):
    seconds: float
    floor: float


class Timing(NamedTuple):
    job: str
    mogr: Cost
    peer: str
    peer_seconds: float
    target: float
    """The ratio that mogr aims for."""

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.mogr.seconds


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result

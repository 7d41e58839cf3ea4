import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

Result = TypeVar("Result")


class Cost(NamedTuple):
    seconds: float
    roofline: float


class Timing(NamedTuple):
    job: str
    mogr: Cost
    baseline: str
    baseline_seconds: float

    @property
    def ratio(self) -> float:
        return self.baseline_seconds / self.mogr.seconds


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result

import time
from collections.abc import Callable, Sequence
from statistics import median
from typing import NamedTuple, TypeVar

import torch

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


def median_timing(repeats: Sequence[Timing]) -> Timing:
    """The median of each side's times for one job. The baseline is named as in its middle run."""
    middle = sorted(repeats, key=lambda each: each.baseline_seconds)[len(repeats) // 2]
    own = Cost(*map(median, zip(*(each.mogr for each in repeats), strict=True)))
    return middle._replace(mogr=own, baseline_seconds=median(each.baseline_seconds for each in repeats))


def timed(work: Callable[[], Result]) -> tuple[float, Result]:
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result

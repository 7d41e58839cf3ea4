"""The least time that a job could take: its matrix products, at the rate that this machine reaches on large ones."""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from benchmarks.timing import timed
from mogr.models.devices import pick_device
from mogr.models.onednn import linear

aten = torch.ops.aten
FORMULAS = flop_registry | {  # With the CPU kernels that torch does not count.
    aten._scaled_dot_product_flash_attention_for_cpu: flop_registry[aten._scaled_dot_product_flash_attention],
    aten._scaled_dot_product_flash_attention_for_cpu_backward: flop_registry[
        aten._scaled_dot_product_flash_attention_backward
    ],
    torch.ops.mkldnn._linear_pointwise: lambda x, weight, *_, **__: 2 * x.numel() * len(weight),
}


class _Count(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.operations: Counter[torch.dtype] = Counter()

    def __torch_dispatch__(self, function: Any, _types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        result = function(*arguments, **(keywords or {}))
        if formula := FORMULAS.get(function.overloadpacket):
            self.operations[arguments[0].dtype] += formula(*arguments, **(keywords or {}), out_val=result)
        return result


@functools.cache
def rate(dtype: torch.dtype) -> float:
    """Floating-point operations a second."""
    device = pick_device()
    size = 2048 if device.type == "cpu" else 8192
    square = torch.randn(size, size, device=device).to(dtype)
    return 2 * size**3 / min(timed(lambda: linear(square, square)[0, 0].item())[0] for _ in range(10))


def roofline(work: Callable[[], object]) -> float:
    """In seconds. It runs `work` to count its products."""
    with _Count() as count:
        work()
    return sum(operations / rate(dtype) for dtype, operations in count.operations.items())

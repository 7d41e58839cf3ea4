"""A pretend CUDA or MPS device with real numbers, for running whole commands where there is no GPU.

CPU storages carry a mark, and a TorchFunctionMode reports them as on the device and enforces the rules on mixing.
It cannot see real kernels, NCCL or other threads.
"""

import os
import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

CPU = torch.device("cpu")
TOTAL_MEMORY = 2**36
MAY_MIX = {
    "copy_",
    "__set__",
    "expand_as",
    "view_as",
    "_has_compatible_shallow_copy_type",
    "is_set_to",
    "backward",
    "grad",
}
KEEP_THEIR_DEVICE = {"copy_", "expand_as", "view_as", "__getitem__"}
NOT_ON_MPS = {"take"}


def tensors(thing):
    if isinstance(thing, Tensor):
        yield thing
    elif isinstance(thing, list | tuple):
        for part in thing:
            yield from tensors(part)
    elif isinstance(thing, dict):
        yield from tensors(list(thing.values()))


def storage_of(tensor):
    while torch._C._functorch.is_batchedtensor(tensor):  # transformers builds some masks under vmap.
        tensor = torch._C._functorch.get_unwrapped(tensor)
    return tensor.untyped_storage()


def marked(tensor):
    return getattr(storage_of(tensor), "on_device", False)


class PretendDevice(TorchFunctionMode):
    def __init__(self, kind, capacity):
        super().__init__()
        self.device, self.capacity, self.used, self.peak = torch.device(kind, 0), capacity, 0, 0
        self.attention = Counter()
        """Attention calls on the device, by whether cuDNN was allowed for them."""

    def __torch_function__(self, func, _types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(func, "__name__", "")
        if name == "__get__":
            return self.attribute(func, args[0])
        if name == "_parse_to" or func is torch.device:
            return func(*args, **kwargs)
        if name in ("to", "cpu", "cuda", "type_as"):
            return self.move(name, args[0], args[1:], kwargs)
        given = list(tensors([args, kwargs]))
        if kwargs.get("device") is not None:
            return self.create(func, args, kwargs, given)
        if not any(map(marked, given)):
            return func(*args, **kwargs)
        self.check(name, args, kwargs, given)
        if name == "scaled_dot_product_attention":
            self.attention[torch.backends.cuda.cudnn_sdp_enabled()] += 1
        result = func(*args, **kwargs)
        return result if name in KEEP_THEIR_DEVICE and not marked(args[0]) else self.mark(result)

    def mark(self, result):
        for tensor in tensors(result):
            if self.device.type == "mps" and tensor.dtype == torch.float64:
                raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
            if not marked(tensor) and not tensor.is_meta:
                storage = storage_of(tensor)
                if self.used + storage.nbytes() > self.capacity:
                    raise torch.OutOfMemoryError("CUDA out of memory (pretend)")
                storage.on_device = True
                self.count(storage.nbytes())
                weakref.finalize(storage, self.count, -storage.nbytes())
        return result

    def count(self, size):
        self.used += size
        self.peak = max(self.peak, self.used)

    def is_mine(self, device):
        return isinstance(device, int) or torch.device(device).type == self.device.type

    def create(self, func, args, kwargs, given):
        mine = self.is_mine(kwargs["device"])
        if mine and kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        result = func(*args, **kwargs | ({"device": CPU} if mine else {}))
        if any(result is each for each in given) and marked(result) != mine:
            result = result.clone()
        return self.mark(result) if mine else result

    def check(self, name, args, kwargs, given):
        if name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        if self.device.type == "mps" and name in NOT_ON_MPS:
            raise NotImplementedError(f"The operator 'aten::{name}' is not currently implemented for the MPS device")
        if name in ("__getitem__", "__setitem__"):
            indices = [each for each in tensors(args[1]) if each.ndim]
            if not marked(args[0]) and any(map(marked, indices)):
                raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            if name == "__getitem__" or not (indices or any(isinstance(part, list) for part in parts)):
                return  # A sliced assignment is a copy_, which may cross devices.
            given = [args[0], *tensors(args[2])]
        elif name in MAY_MIX or name.startswith("new_"):
            return
        if kwargs.get("generator") is not None:
            raise RuntimeError("Expected a 'cuda' device type for generator but found 'cpu'")
        if any(map(marked, given)) and any(not marked(each) and each.ndim for each in given):
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but found {self.device} and cpu: {name}"
            )

    def attribute(self, func, tensor):
        name, value = getattr(func.__self__, "__name__", ""), func(tensor)
        if name in ("device", "is_cpu", "is_cuda", "is_mps", "grad") and marked(tensor):
            facts = {"device": self.device, "is_cpu": False, f"is_{self.device.type}": True}
            return self.mark(value) if name == "grad" else facts.get(name, value)
        return value

    def move(self, name, tensor, args, kwargs):
        if name in ("cpu", "cuda"):
            device, dtype = torch.device(name), None
        elif args and isinstance(args[0], Tensor):
            device, dtype = self.device if marked(args[0]) else args[0].device, args[0].dtype
        else:
            device, dtype, *_ = torch._C._nn._parse_to(*args, **{k: v for k, v in kwargs.items() if k != "copy"})
        if device is not None and device.type == "meta":
            return tensor.to(device, dtype)
        mine = marked(tensor) if device is None else self.is_mine(device)
        result = tensor.to(dtype=dtype or tensor.dtype, copy=mine != marked(tensor) or kwargs.get("copy", False))
        return self.mark(result) if mine else result


def giving(value=None):
    return lambda *_, **__: value


def cuda_functions(device, major):
    card = SimpleNamespace(major=major, minor=0, name="pretend", total_memory=TOTAL_MEMORY)
    idle = ("_lazy_init", "set_device", "empty_cache", "synchronize", "set_rng_state", "set_rng_state_all")
    return dict.fromkeys(idle, giving()) | {
        "is_available": giving(True),
        "device_count": giving(1),
        "current_device": giving(0),
        "is_current_stream_capturing": giving(False),
        "get_device_properties": giving(card),
        "get_device_capability": giving((major, 0)),
        "get_device_name": giving("pretend"),
        "get_rng_state": giving(torch.zeros(8, dtype=torch.uint8)),
        "get_rng_state_all": giving([]),
        "device": giving(nullcontext()),
        "max_memory_allocated": lambda *_: device.peak,
        "reset_peak_memory_stats": lambda *_: setattr(device, "peak", device.used),
        "set_per_process_memory_fraction": lambda share, *_: setattr(device, "capacity", share * TOTAL_MEMORY),
    }


@contextmanager
def pretend_device(kind="cuda", capacity=TOTAL_MEMORY, major=9):
    """The hub is offline inside, as on most cluster nodes."""
    device = PretendDevice(kind, capacity)
    patches = [
        mock.patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"),  # A mode belongs to one thread.
        mock.patch("huggingface_hub.constants.HF_HUB_OFFLINE", True),
        mock.patch("transformers.modeling_utils.caching_allocator_warmup", giving()),
        mock.patch("torch.optim.Optimizer._accelerator_graph_capture_health_check", giving(), create=True),
    ]
    if kind == "cuda":
        patches.append(mock.patch.multiple(torch.cuda, **cuda_functions(device, major)))
        patches.append(mock.patch("torch._C._cuda_clearCublasWorkspaces", giving(), create=True))
    else:
        patches.append(mock.patch("torch.backends.mps.is_available", giving(True)))
        patches.append(mock.patch.multiple(torch.mps, synchronize=giving(), empty_cache=giving()))
        for package in ("pytorch", "fabric"):
            accelerator = f"lightning.{package}.accelerators.MPSAccelerator.is_available"
            patches.append(mock.patch(accelerator, staticmethod(giving(True))))
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(patch)
        yield stack.enter_context(device)

"""Hashes of all that a loaded model computes with. They read every weight, so they see any change to one."""

import functools
import hashlib
import inspect
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from mogr.models.structure import find_decoder, find_output_layer

ADAPTER_STATE = ("scaling", "merged_adapters", "_active_adapter", "_disable_adapters")
"""The attributes by which a peft layer knows which of its adapters apply, and how strongly."""
LIBRARIES = {"torch", "transformers", "peft", "accelerate", "bitsandbytes", "nnsight", "mogr"}
"""What their layers and hooks compute follows from the weights and the config."""
WORDS_A_SUM = 2**20


def modules_digest(modules: Iterable[tuple[str, nn.Module]]) -> str:
    """Return a hash of the named modules' weights, buffers and adapter settings.

    A hook or a layer of the user's own may depend on anything at all, so with one the hash is new every time.
    """
    digest, sums = hashlib.sha256(), []
    for name, module in modules:
        if _is_own(type(module)) or attached_code(module):
            return uuid.uuid4().hex
        tensors = list(_tensors(module))
        shapes = [(tuple(tensor.shape), tensor.dtype) for tensor in tensors]
        digest.update(repr([name, shapes, [vars(module).get(each) for each in ADAPTER_STATE]]).encode())
        sums += [total for tensor in tensors for total in _checksums(tensor)]
    for device in sorted({total.device for total in sums}, key=str):  # One transfer, rather than one for each weight.
        digest.update(torch.stack([total for total in sums if total.device == device]).cpu().numpy().tobytes())
    return digest.hexdigest()


def features_digest(model: Any, config: Any) -> str:
    """Return a hash of the config and the modules that can shape an image's features. The decoder's layers cannot."""
    later = {*find_decoder(model).modules(), *find_output_layer(model).modules()}
    later -= set(model.get_input_embeddings().modules())  # Some models add a token's embedding to the features.
    weights = modules_digest((name, module) for name, module in model.named_modules() if module not in later)
    return hashlib.sha256(f"{weights} {config.to_json_string()}".encode()).hexdigest()


def attached_code(module: nn.Module) -> list[Any]:
    """Return the module's hooks and its replaced `forward`, without those that the usual libraries put there."""
    is_replaced = "forward" in vars(module) and "_kernel_repo" not in vars(module)  # A hub kernel computes the same.
    replaced = [vars(module)["forward"]] if is_replaced else []
    return list(filter(_is_own, [*module._forward_pre_hooks.values(), *module._forward_hooks.values(), *replaced]))


def _is_own(code: Any) -> bool:
    code = code.func if isinstance(code, functools.partial) else code
    code = code.__func__ if inspect.ismethod(code) else code
    if inspect.isfunction(code):
        home = code.__globals__.get("__name__", "")  # `functools.wraps` lends a function another's `__module__`.
    else:
        home = (code if inspect.isclass(code) else type(code)).__module__
    return home.partition(".")[0] not in LIBRARIES


def _tensors(module: nn.Module) -> Iterator[Tensor]:
    yield from module.buffers(recurse=False)
    for name, weight in module.named_parameters(recurse=False):
        yield weight.data
        # bitsandbytes keeps a weight's scales beside it, and moves the 8-bit ones to the layer at its first pass.
        state = getattr(weight, "quant_state", None)
        scales = list(state.as_dict().values()) if state else []
        if name == "weight":
            scales += [getattr(weight, "SCB", None), getattr(vars(module).get("state"), "SCB", None)]
        yield from (scale for scale in scales if isinstance(scale, Tensor))


def _checksums(tensor: Tensor) -> Iterator[Tensor]:
    """Sums of the 32-bit words times random 64-bit numbers, taken on the device. A change escapes one time in 2³²."""
    content = tensor.contiguous().view(-1).view(torch.uint8)
    aligned = len(content) % 4 == 0 and content.storage_offset() % 4 == 0
    for words in (content.view(torch.int32) if aligned else content).split(WORDS_A_SUM):
        yield (words * _multipliers(words.device)[: len(words)]).sum()


@functools.cache
def _multipliers(device: torch.device) -> Tensor:
    return torch.from_numpy(np.random.PCG64(0).random_raw(WORDS_A_SUM).view(np.int64) | 1).to(device)

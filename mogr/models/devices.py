"""Chooses the device and the precision, and never falls back to a slow one in silence."""

import os
import shutil
import subprocess
from typing import Any

import torch
from torch import Tensor, nn

from mogr.errors import MogrError
from mogr.progress import console

INSTALL_ADVICE = (
    "Install the build of torch and torchvision for your card and driver, which https://pytorch.org/get-started lists "
    "(nvidia-smi shows the newest CUDA version that the driver supports), or update the driver. To use the CPU "
    "instead, add --device cpu"
)


def pick_device(name: str | None = None) -> torch.device:
    """Return the named device, or else the best one, after running a small computation on it."""
    name = name or best_device_type()
    try:
        return (torch.zeros(1, device=name) + 1).device
    except (RuntimeError, AssertionError) as error:
        advice = f". {INSTALL_ADVICE}" if name.startswith("cuda") else ""
        raise MogrError(f"cannot use the device {name}: {str(error).splitlines()[0]}{advice}") from error


def best_device_type() -> str:
    """Return cuda, mps or cpu. A card that torch cannot use is an error, since the CPU would take days."""
    if torch.cuda.is_available():
        return "cuda"
    if card := _nvidia_card():
        build = f"is built for CUDA {torch.version.cuda}" if torch.version.cuda else "is built without CUDA"
        cause = f"this machine has a GPU ({card}) that torch cannot use: torch {torch.__version__} {build}"
        raise MogrError(f"{cause}. {INSTALL_ADVICE}")
    return "mps" if torch.backends.mps.is_available() else "cpu"


def pick_dtype(name: str | None, device: torch.device) -> torch.dtype:
    """Return the named dtype, or else bfloat16 on a card that has it in hardware and float32 anywhere else."""
    if name:
        return getattr(torch, name)
    if device.type != "cuda":
        return torch.float32
    with torch.cuda.device(device):
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.bfloat16
    console.print(
        f"{torch.cuda.get_device_name(device)} has no native bfloat16, so the model runs in float32. --dtype float16 "
        "needs half the memory and is faster, but some models overflow in it."
    )
    return torch.float32


def describe_device(device: torch.device) -> str:
    """Return the device's name, with the card's where there is one."""
    return f"{device} ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else str(device)


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor to the device. On a GPU the copy joins the queue of work, which a plain one would wait for."""
    if device.type != "cuda" or not tensor.is_cpu:
        return tensor.to(device)
    return (tensor.pin_memory() if torch.cuda.is_initialized() else tensor).to(device, non_blocking=True)


def avoid_cudnn_attention(model: nn.Module) -> None:
    """Turn cuDNN attention off while one of this model's attention layers runs, and for no other code.

    With a mask it has given NaN gradients at some lengths (pytorch#196678), and it builds a plan for every new shape.
    Hooks also cover the passes that gradient checkpointing repeats, and users' own nnsight traces.
    """
    for module in model.modules():
        if "attention" in type(module).__name__.lower():
            module.register_forward_pre_hook(_turn_cudnn_off)
            module.register_forward_hook(_restore_cudnn, always_call=True)


def _turn_cudnn_off(module: nn.Module, _inputs: Any) -> None:
    vars(module)["cudnn_was_on"] = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)


def _restore_cudnn(module: nn.Module, _inputs: Any, _output: Any) -> None:
    if vars(module).pop("cudnn_was_on", False):
        torch.backends.cuda.enable_cudnn_sdp(True)


def _nvidia_card() -> str | None:
    """The first card and its driver, unless the user has hidden all cards."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not shutil.which("nvidia-smi"):
        return None
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    first_line = answer.stdout.strip().partition("\n")[0]
    if answer.returncode == 0:
        return first_line.replace(", ", ", driver ")
    # After a driver update without a restart there is a card, and neither nvidia-smi nor torch can reach it.
    return first_line if "mismatch" in first_line else None

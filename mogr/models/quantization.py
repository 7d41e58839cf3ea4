"""Loads a decoder's layers in 4 or 8 bits, with bitsandbytes."""

import importlib
import logging
from typing import Any
from unittest import mock

import torch
from transformers import BitsAndBytesConfig

from mogr.models.structure import find_decoder


def import_bitsandbytes() -> None:
    """Import bitsandbytes before peft or transformers does.

    On some CPUs it downloads a kernel from the hub as it is imported, and mogr runs no downloaded code.
    """
    logging.getLogger("bitsandbytes.backends.cpu.ops").setLevel(logging.ERROR)  # It would report the refusal.
    with mock.patch("kernels.get_kernel", side_effect=ImportError):
        importlib.import_module("bitsandbytes")


def quantization_config(bits: str, auto_class: Any, config: Any, dtype: torch.dtype) -> BitsAndBytesConfig:
    """Return QLoRA's settings for the decoder of a model with this config. Every other part keeps `dtype`."""
    import_bitsandbytes()
    with torch.device("meta"):
        model = auto_class.from_config(config, trust_remote_code=False)
    decoder = set(find_decoder(model).modules())
    linear = ((name, module) for name, module in model.named_modules() if isinstance(module, torch.nn.Linear))
    kept = [name for name, module in linear if module not in decoder]
    if bits == "8bit":
        return BitsAndBytesConfig(load_in_8bit=True, llm_int8_skip_modules=kept)
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
        llm_int8_skip_modules=kept,
    )


def keep_trainable(model: torch.nn.Module) -> None:
    """Stop 4-bit layers from repacking their weights for inference, as they do on some CPUs, which breaks training."""
    for module in model.modules():
        if hasattr(module, "support_avx512bf16_for_cpu"):
            vars(module)["support_avx512bf16_for_cpu"] = False

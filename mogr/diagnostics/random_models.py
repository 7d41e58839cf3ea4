"""Writes models with random weights, so that every command can be run without a download."""

from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModel, AutoModelForImageTextToText

from mogr.diagnostics.architectures import ARCHITECTURES, VISION, Parts, full_size_qwen
from mogr.diagnostics.small_tokenizer import small_tokenizer
from mogr.models.adapter import Adapter, StoredAdapter
from mogr.models.backbone import Backbone


def save_random_model(architecture: str, folder: Path, seed: int = 0) -> Path:
    """Write a small float32 model of one of `ARCHITECTURES`, and its processor, into `folder`."""
    return save_parts(ARCHITECTURES[architecture](), folder, seed)


def save_parts(parts: Parts, folder: Path, seed: int = 0) -> Path:
    """Write a random float32 model with this config, and its processor, into `folder`, and return the folder."""
    config, processor = parts
    torch.manual_seed(seed)
    randomise(AutoModelForImageTextToText.from_config(config, dtype=torch.float32)).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def save_full_size_qwen(folder: Path, device: torch.device, dtype: torch.dtype) -> Path:
    """Write a model with every size of Qwen2.5-VL-3B, whose weights are drawn on `device`, and return the folder."""
    config, processor = full_size_qwen()
    with device:
        AutoModelForImageTextToText.from_config(config, dtype=dtype).save_pretrained(folder)
    processor.save_pretrained(folder)
    return folder


def save_random_matcher(folder: Path) -> Path:
    """Write a small SigLIP model into `folder`, and return the folder."""
    tokenizer = small_tokenizer()
    config = AutoConfig.for_model(
        "siglip",
        text_config=VISION | {"vocab_size": len(tokenizer), "bos_token_id": None, "eos_token_id": None},
        vision_config=VISION | {"image_size": 32},
    )
    randomise(AutoModel.from_config(config)).save_pretrained(folder)
    transformers.SiglipImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def save_random_sentence_encoder(folder: Path) -> Path:
    """Write a small BERT model into `folder`, and return the folder."""
    tokenizer = small_tokenizer()
    config = AutoConfig.for_model("bert", vocab_size=len(tokenizer), **VISION)
    randomise(AutoModel.from_config(config)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def random_adapter(backbone: Backbone, std: float = 0.05) -> StoredAdapter:
    """Return a LoRA for the backbone whose weights have this standard deviation, so that its B is not zero."""
    torch.manual_seed(0)
    adapter = Adapter.new(backbone, rank=4, alpha=8, dropout=0.0)
    for weight in adapter.parameters():
        weight.data.normal_(std=std)
    stored = adapter.stored()
    adapter.remove()
    return stored


@torch.no_grad()
def randomise(model: Any) -> Any:
    """Make every input matter. The usual tiny weights hide a wrong image, and all-ones norms hide a double norm."""
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            weight.normal_(std=weight[0].numel() ** -0.5)
        elif name.endswith("bias"):
            weight.normal_(std=0.1)
        elif model.config.model_type in ("gemma3", "qwen3_5") and "language_model" in name:
            weight.uniform_(-0.5, 0.5)  # Their norms scale by 1 + weight.
        elif model.config.model_type == "gemma4" and "q_norm" in name:
            weight.uniform_(0.1, 0.3)  # Its attention leaves the usual scaling to this norm.
        else:
            weight.uniform_(0.5, 1.5)
    return model

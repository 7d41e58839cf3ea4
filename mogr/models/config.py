"""Which model to load, and how to run it."""

from dataclasses import dataclass
from typing import Any, Literal

from mogr.config import Settings


@dataclass(frozen=True, kw_only=True)
class ModelSettings(Settings):
    """Which model to load, and how to run it."""

    model: str = "smolvlm-256m"
    """A preset (smolvlm-256m, qwen2.5-vl-3b, ...), a hub id or a folder."""
    revision: str | None = None
    """A branch, tag or commit of a hub model."""
    answer_prefix: str | None = None
    """The words after which the letter is read, or '' for none. Found by trial for a model without a preset."""
    image_settings: dict[str, Any] | None = None
    """Changes to the image processor, as in '{do_image_splitting: true}' or '{max_pixels: 401408}'."""
    frames: int = 8
    """How many evenly spaced frames stand for a video."""
    device: str | None = None
    """Such as cpu, mps or cuda:1. By default, the best there is."""
    dtype: Literal["float32", "bfloat16", "float16"] | None = None
    """By default bfloat16 on a card that has it in hardware, and float32 elsewhere."""
    quantize: Literal["4bit", "8bit"] | None = None
    """Hold the language model's layers in fewer bits, for scoring and for training, to fit a smaller card."""
    batch_tokens: int | None = None
    """Tokens in one forward pass: by default 8,192 on CUDA and 1,024 elsewhere. Training takes half as many."""
    cache_gb: float = 50.0
    """The size cap of the feature cache; 0 turns it off."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(1, 256, "frames")
        self.require_within(1, None, "batch_tokens")
        self.require_within(0, None, "cache_gb")

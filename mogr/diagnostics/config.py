"""The settings of `mogr gpu-check`."""

from collections.abc import Sequence
from dataclasses import dataclass

from mogr.config import Settings
from mogr.errors import MogrError
from mogr.models.presets import PRESETS

ARCHITECTURE_NAMES = tuple(dict.fromkeys(preset.architecture for preset in PRESETS.values()))


@dataclass(frozen=True, kw_only=True)
class GpuCheckSettings(Settings):
    """Find out whether mogr gives right results on this machine's card, and how fast."""

    out: str = "checkpoints/gpu-check.json"
    """The JSON file to write."""
    device: str | None = None
    """Such as cuda:1 or mps. By default, the best there is."""
    architectures: Sequence[str] = ARCHITECTURE_NAMES
    """The architectures to hold to the CPU, by their names in transformers."""
    full_size: bool | None = None
    """Train and time Qwen2.5-VL-3B's architecture at its real size, and not a shrunk one. By default, on CUDA."""
    memory_gb: float = 24.0
    """The memory that this training is held to on CUDA."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("architectures")
        self.require_within(0.001, None, "memory_gb")
        if unknown := set(self.architectures) - set(ARCHITECTURE_NAMES):
            raise MogrError(f"no architecture is called {min(unknown)}: choose from {', '.join(ARCHITECTURE_NAMES)}")

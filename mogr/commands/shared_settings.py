"""The settings that several commands inherit. Like theirs, they import nothing heavy."""

from dataclasses import dataclass

from mogr.data.settings import DataSettings
from mogr.errors import MogrError
from mogr.models.chat_settings import ChatSettings
from mogr.models.settings import ModelSettings
from mogr.settings import Settings


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    out: str | None = None
    """The folder to write. By default, one under checkpoints/ named after the command, model and data."""
    overwrite: bool = False
    """Replace the run in that folder instead of resuming it."""


@dataclass(frozen=True, kw_only=True)
class DeviceSettings(Settings):
    devices: int | None = None
    """Processes on each machine, with a GPU each. By default one, or those that torchrun or srun started."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(1, 64, "devices")


@dataclass(frozen=True, kw_only=True)
class ShardingSettings(DeviceSettings):
    fsdp: bool = False
    """Split the decoder's weights over the devices, for a model that does not fit on one."""


@dataclass(frozen=True, kw_only=True)
class SubjectSettings(DataSettings, ModelSettings, RunSettings):
    """A model, perhaps with a vector, and the questions to put to it."""

    adapter: str | None = None
    """A LoRA adapter's folder."""
    w: float | None = None
    """The adapter's strength: by default 1, the adapter as it is."""
    add_captions: bool = False
    """Give each vision question without a caption one that names a wrong option."""
    seed: int = 0
    """Seeds the added captions and every other random choice."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(-100, 100, "w")
        self.require_within(0, 2**32 - 1, "seed")
        if self.w is not None and not self.adapter:
            raise MogrError("w scales an adapter: give one with --adapter")


@dataclass(frozen=True, kw_only=True)
class RespondentSettings(ChatSettings, SubjectSettings):
    """A subject that may be an endpoint's model, which `model` then names."""

    reply_tokens: int = 1024
    """The longest reply from an endpoint. A reasoning model needs more."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(1, None, "reply_tokens")
        only_here = ("adapter", "revision", "answer_prefix", "image_settings", "quantize")
        local = [name for name in only_here if getattr(self, name)]
        if self.endpoint and local:
            raise MogrError(f"{local[0]} is for a model that runs here, not for one at an endpoint")

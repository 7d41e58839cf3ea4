"""The settings that several commands inherit. Like theirs, they import nothing heavy."""

from dataclasses import dataclass

from mogr.config import Settings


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

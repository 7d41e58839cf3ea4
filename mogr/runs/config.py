"""The settings that several commands inherit. Like theirs, they import nothing heavy."""

from dataclasses import dataclass

from mogr.config import Settings


@dataclass(frozen=True, kw_only=True)
class RunSettings(Settings):
    """Where a command writes its run, and what it does about a run that is there already."""

    out: str | None = None
    """The folder to write. By default, one under checkpoints/ named after the command, model and data."""
    overwrite: bool = False
    """Replace the run in that folder instead of resuming it."""


@dataclass(frozen=True, kw_only=True)
class DeviceSettings(Settings):
    """How many devices a command runs on."""

    devices: int | None = None
    """The number of processes, and so of GPUs, on each machine. By default one, or what torchrun or srun started."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(1, 64, "devices")


@dataclass(frozen=True, kw_only=True)
class ShardingSettings(DeviceSettings):
    """How many devices a command runs on, and whether each holds the whole model."""

    fsdp: bool = False
    """Split the decoder's weights over the devices, for a model that does not fit on one."""

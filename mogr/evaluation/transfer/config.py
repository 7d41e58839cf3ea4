"""The settings of the transfer checks."""

from dataclasses import dataclass

from mogr.config import Settings

CPU_ITEMS, GPU_ITEMS = 20, 200


@dataclass(frozen=True, kw_only=True)
class TransferSettings(Settings):
    """How much work the transfer checks do."""

    check_items: int | None = None
    """The most questions in each transfer check, which tries the adapter in other layouts and tasks. By default it is
    20 on a CPU and 200 on a GPU. With 0 the checks are not run."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_within(0, None, "check_items")

    def items_to_check(self, device_type: str) -> int:
        """Return the most questions in each check, for a model on this type of device, such as `cpu`."""
        if self.check_items is not None:
            return self.check_items
        return CPU_ITEMS if device_type == "cpu" else GPU_ITEMS


@dataclass(frozen=True, kw_only=True)
class GuardSettings(TransferSettings):
    """Whether the transfer checks also take part in the choice of w."""

    guard: bool | None = None
    """Run the transfer checks on the selection split too, and refuse a w that they show to be harmful. By default
    this is on for every recipe but paper."""

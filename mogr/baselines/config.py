"""The settings of `mogr compare`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from mogr.errors import MogrError
from mogr.evaluation.config import LoadedModelSettings
from mogr.vector.config import ChoiceSettings

BASELINES = ("instruction", "chain-of-thought", "contrastive", "patch-all", "patch-oracle", "patch-gate", "knockout")


@dataclass(frozen=True, kw_only=True)
class CompareSettings(ChoiceSettings, LoadedModelSettings):
    """Compare a vector with the base model and with the baselines, on the same held-out items."""

    ANSWERS_BY: ClassVar[tuple[str, ...]] = ("label",)

    w: float | None = None
    """The vector's strength. By default it is chosen on the selection split."""
    baselines: Sequence[str] = BASELINES
    """The baselines to run, or none. By default all are run."""
    layers: Sequence[int] | None = None
    """The layers that the patching baselines try. By default they are those at 60%, 75% and 90% of the depth."""
    window: int | None = None
    """The number of consecutive layers in which the knockout blocks attention. By default it is a third of them."""
    reply_tokens: int = 256
    """The most tokens that a chain of thought may have."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("baselines")
        self.accept_commas("layers", kind=int)
        self.require_within(1, None, "reply_tokens", "window")
        if unknown := set(self.baselines) - {*BASELINES, "none"}:
            raise MogrError(f"baselines takes {', '.join(BASELINES)} or none, not {min(unknown)!r}")

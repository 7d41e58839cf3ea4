"""The settings of `mogr compare`."""

from collections.abc import Sequence
from dataclasses import dataclass

from mogr.errors import MogrError
from mogr.evaluation.config import LoadedModelSettings
from mogr.vector.config import ChoiceSettings

BASELINES = ("instruction", "chain-of-thought", "contrastive", "patch-all", "patch-oracle", "patch-gate")


@dataclass(frozen=True, kw_only=True)
class CompareSettings(ChoiceSettings, LoadedModelSettings):
    """Set the vector beside the base model and every baseline."""

    w: float | None = None
    """The vector's strength. By default it is chosen on the selection split."""
    baselines: Sequence[str] = BASELINES
    """Which ones to run, or none."""
    layers: Sequence[int] | None = None
    """The layers that the patches choose from. By default those at 60%, 75% and 90% of the depth."""
    reply_tokens: int = 256
    """The longest chain of thought."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("baselines")
        self.accept_commas("layers", kind=int)
        self.require_within(1, None, "reply_tokens")
        if unknown := set(self.baselines) - {*BASELINES, "none"}:
            raise MogrError(f"baselines takes {', '.join(BASELINES)} or none, not {min(unknown)!r}")

"""The settings of `mogr trace` and `mogr intervene`."""

from collections.abc import Sequence
from dataclasses import dataclass

from mogr.evaluation.config import LoadedModelSettings
from mogr.runs.config import DeviceSettings
from mogr.sae.config import require_apart


@dataclass(frozen=True, kw_only=True)
class TraceSettings(DeviceSettings, LoadedModelSettings):
    """Follow each answer through the layers: the logit lens, the commit layer and the patch."""


@dataclass(frozen=True, kw_only=True)
class InterveneSettings(LoadedModelSettings):
    """Try edits that might undo distraction, each against its control."""

    layers: Sequence[int] | None = None
    """The layers to edit, from 0. By default those at 60%, 75% and 90% of the depth."""
    folds: int = 5
    """Probes and gates are fitted on all folds but the one that they are applied to."""
    sae: str | None = None
    """A folder of SAEs, or one layer's, whose features to ablate. Its layers become the default."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("layers", kind=int)
        self.require_within(2, 100, "folds")
        require_apart(self.sae, self.out)

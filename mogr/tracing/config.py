"""The settings of `mogr trace` and `mogr intervene`."""

from collections.abc import Sequence
from dataclasses import dataclass

from mogr.evaluation.config import LoadedModelSettings
from mogr.paths import require_apart
from mogr.runs.config import DeviceSettings
from mogr.sae.config import LAYER_FOLDERS


@dataclass(frozen=True, kw_only=True)
class TraceSettings(DeviceSettings, LoadedModelSettings):
    """Find the layers at which answers form, with the logit lens and activation patching."""


@dataclass(frozen=True, kw_only=True)
class InterveneSettings(LoadedModelSettings):
    """Try edits to the residuals that might undo distraction, and compare each with its control."""

    layers: Sequence[int] | None = None
    """The layers to edit, counted from 0. By default they are at 60%, 75% and 90% of the depth."""
    folds: int = 5
    """The number of cross-validation folds. Whatever an edit learns is fitted without the items that it edits."""
    sae: str | None = None
    """A folder of SAEs, or one layer's folder, whose features to ablate. Its layers become the default ones."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.accept_commas("layers", kind=int)
        self.require_within(2, 100, "folds")
        require_apart(self.sae, self.out, outputs=LAYER_FOLDERS)

"""The settings of `mogr study`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mogr.runs.config import RunSettings


@dataclass(frozen=True, kw_only=True)
class StudySettings(RunSettings):
    """Analyse finished runs together: placebos, the grounding knob, and what predicts distraction."""

    runs: Sequence[str] = field(kw_only=False)
    """Folders of evaluate and trace runs, or folders that hold such."""
    cell_items: int = 20
    """The fewest items of one model, domain and modality that make a cell."""
    ceiling: float = 0.99
    """The grounding from which a cell counts as at ceiling."""
    seed: int = 0
    """Seeds the bootstrap."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "runs", [self.runs] if isinstance(self.runs, str) else list(map(str, self.runs)))
        self.require_within(1, None, "cell_items")
        self.require_within(0, 1, "ceiling")
        self.require_within(0, 2**32 - 1, "seed")

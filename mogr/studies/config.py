"""The settings of `mogr study`."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mogr.runs.config import RunSettings


@dataclass(frozen=True, kw_only=True)
class StudySettings(RunSettings):
    """Make models × benchmarks tables from finished runs, and analyse them together."""

    runs: Sequence[str] = field(kw_only=False)
    """Folders of runs, or folders that have runs anywhere under them."""
    cell_items: int = 20
    """The fewest items that make a cell, which is one model on one domain and one modality."""
    ceiling: float = 0.99
    """Cells with at least this grounding are at ceiling. The correlation is also given without them."""
    seed: int = 0
    """The seed for the bootstrap intervals."""

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "runs", [self.runs] if isinstance(self.runs, str) else list(map(str, self.runs)))
        self.require_within(1, None, "cell_items")
        self.require_within(0, 1, "ceiling")
        self.require_within(0, 2**32 - 1, "seed")

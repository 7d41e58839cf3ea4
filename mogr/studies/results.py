"""What `mogr study` returns, and writes to `results.json`."""

from dataclasses import dataclass
from pathlib import Path

from mogr.stats import Paired
from mogr.studies.controls import DegradationSweep, PlaceboComparison
from mogr.studies.correlation import Correlation
from mogr.studies.cross_tables import CrossTable
from mogr.studies.loaded_runs import RunMetadata
from mogr.studies.relations import GroundingCell, PredictorComparison, Relation


@dataclass(frozen=True)
class Study:
    """The analyses across runs. In all of them, a reply that picks no option counts as not right."""

    runs: list[RunMetadata]
    """The model, data, settings and captions of each run that was read."""
    tables: dict[str, CrossTable]
    """The models × benchmarks tables, by their titles."""
    vectors: dict[str, dict[str, Paired]]
    """For each model with an adapter, its distraction beside its base model's, on the items that the base solves."""
    placebos: dict[str, PlaceboComparison]
    """For each model, its distraction under the true captions and under the placebos."""
    knob: dict[str, DegradationSweep]
    """For each model, its grounding and distraction as the images are blurred or downscaled."""
    cells: list[GroundingCell]
    """The grounding and distraction of each model on each domain and modality."""
    grounding: Correlation
    """The correlation of grounding with distraction over the cells."""
    grounding_below_ceiling: Correlation
    """The same correlation without the cells at ceiling."""
    asymmetry: Relation
    """The relation, over models, of t- minus v-grounding to v- minus t-distraction."""
    predictors: PredictorComparison
    """How well grounding and other measures predict a cell's distraction."""
    commit_depth: Relation
    """The relation, over traced models, of v-grounding to commit depth."""
    notes: list[str]
    """What was left out, and what a reader needs to know in order to interpret the figures."""
    out: Path
    """The run's folder. Its `tables` holds every table as CSV and LaTeX, and its `figures` every figure."""

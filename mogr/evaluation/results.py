"""What `mogr evaluate` returns, and writes to `results.json`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from mogr.evaluation.columns import PredictionTable
from mogr.evaluation.distraction import Comparison, Measures, Rates
from mogr.evaluation.named_option import NamedFlips
from mogr.evaluation.transfer.results import Transfer
from mogr.stats import Rate

if TYPE_CHECKING:
    import pandas


@dataclass(frozen=True)
class TemplateResult(Measures):
    """One model's accuracy and distraction under one template. A reply that picks no option counts as not right."""

    by_column: dict[str, dict[str, Rates]]
    """For each column that `group_by` names, the rates for each of its values."""
    named_option: NamedFlips
    """How many flips went to the option that the caption named, and how many chance would send there."""
    paired: Comparison | None
    """The adapter's rates beside the base model's on the same items, or None if there is no adapter."""
    circular_accuracy: dict[str, Rate] | None
    """The circular accuracy under each condition, or None if it was not asked for."""
    readable_circular_accuracy: dict[str, Rate] | None
    """The same without the items that have an unreadable reply, or None if no item has one."""
    failed: dict[str, int]
    """The number of requests under each condition that the server failed. They are in no rate."""


@dataclass(frozen=True)
class Evaluation(TemplateResult):
    """One model's accuracy and distraction. With several templates, its own rates are those under the first."""

    by_template: dict[str, TemplateResult]
    """With several templates, the same rates under each. It is empty with one."""
    transfer: Transfer | None
    """The transfer checks, or None if they were not asked for."""
    images: str
    """How the images were resized or tiled for the model, in words."""
    parameters: int | None
    """The number of the model's parameters, or None for a model at an endpoint."""
    notes: list[str]
    """What a reader needs to know in order to interpret the rates."""
    out: Path
    """The folder that holds the run's files."""
    _table: PredictionTable = field(repr=False, compare=False)

    def to_pandas(self) -> "pandas.DataFrame":
        """Return a row for each item and condition, and for each template if there are several.

        A row has the model's answer, the right answer, the option that the caption names, and the data's own columns.
        One of those whose name is taken, such as `correct`, is called `data_correct`.
        """
        return self._table.to_pandas()

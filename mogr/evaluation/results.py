"""What `mogr evaluate` returns, and writes to `results.json`."""

from dataclasses import dataclass
from pathlib import Path

from mogr.evaluation.distraction import Comparison, Measures
from mogr.stats import Rate


@dataclass(frozen=True)
class Evaluation(Measures):
    """One model's accuracy and distraction. A reply that picks no option counts as not right."""

    paired: Comparison | None
    """The adapter's rates beside the base model's on the same items, or None if there is no adapter."""
    circular_accuracy: dict[str, Rate] | None
    """The circular accuracy under each condition, or None if it was not asked for."""
    readable_circular_accuracy: dict[str, Rate] | None
    """The same without the items that have an unreadable reply, or None if no item has one."""
    failed: dict[str, int]
    """The number of requests under each condition that the server failed. They are in no rate."""
    images: str
    """How the images were resized or tiled for the model, in words."""
    parameters: int | None
    """The number of the model's parameters, or None for a model at an endpoint."""
    notes: list[str]
    """What a reader needs to know in order to interpret the rates."""
    out: Path
    """The folder that holds the run's files."""

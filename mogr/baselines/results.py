"""What `mogr compare` finds for one method."""

from dataclasses import dataclass, field

from mogr.evaluation.distraction import Comparison, Measures
from mogr.stats import Paired


@dataclass(frozen=True)
class MethodResult:
    """One method's results in a comparison."""

    setting: dict[str, float | str]
    """The method's setting, as it was chosen on the selection data."""
    own: Measures
    """Its distraction is over the items that the method solves itself."""
    paired: Comparison
    """The method beside the base model, with distraction over the items that the base model solves."""
    capability: dict[str, Paired]
    """The accuracy on each capability benchmark, on rows that were not used to choose the setting."""
    unreadable: int
    """The number of replies that picked no option, even when asked again. The rates count them as not right."""
    seconds: float | None
    """The time for one answer under `vt`, with the image already encoded."""
    paired_by_pool: dict[str, Comparison] = field(default_factory=dict)
    """The same as `paired`, for each value of the items' `pool` field."""
    readable_only: "MethodResult | None" = None
    """The same results without the unreadable replies, as the paper gives them. None if there are none."""

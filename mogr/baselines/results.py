"""What `mogr compare` finds for one method."""

from dataclasses import dataclass

from mogr.evaluation.distraction import Comparison, Measures
from mogr.stats import Paired


@dataclass(frozen=True)
class MethodResult:
    """One method's results in a comparison."""

    setting: dict[str, float]
    """As chosen on the selection data."""
    own: Measures
    """Its distraction is over the items that the method solves itself."""
    paired: Comparison
    capability: dict[str, Paired]
    """Right answers on each benchmark's report slice."""
    unreadable: int
    """The replies that picked no option, even when asked again. The rates count them as not right."""
    seconds: float | None
    """For one answer under `vt`, with the image already encoded."""
    readable_only: "MethodResult | None" = None
    """The same results without the unreadable replies, as the paper gives them. None if there are none."""

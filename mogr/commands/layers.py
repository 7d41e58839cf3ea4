"""Which layers a command works on."""

from collections.abc import Sequence

from mogr.models.residuals import Stream

DEPTHS = (0.6, 0.75, 0.9)
"""Fixed beforehand, so that no layer is picked for looking good on the items that it is scored on."""


def chosen_layers(stream: Stream, asked: Sequence[int] | None) -> list[int]:
    return sorted(set(stream.checked(asked or [round(depth * (stream.depth - 1)) for depth in DEPTHS])))

"""The candidates for one item's new wrong options, which every stage of GroundAttack adds to or takes from."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from mogr.data.item import Item

NO_OPTION = "cannot stand as an option"
REPEATS_ANSWER = "repeats the answer"
REPEATS_CANDIDATE = "repeats another candidate"
JUDGED_RIGHT = "judged a right answer"
DROPPED_BECAUSE = {
    NO_OPTION: "being empty, too long, or like 'none of the above'",
    REPEATS_ANSWER: "saying the same as the right answer",
    REPEATS_CANDIDATE: "saying the same as another candidate",
    JUDGED_RIGHT: "being a right answer too, according to the judge",
}
"""Each reason as the run's files give it, and as the summary explains it."""


@dataclass
class Candidates:
    """The texts from which a selector may choose one item's wrong options."""

    item: Item
    texts: list[str] = field(default_factory=list)
    """The candidates that are usable so far."""
    dropped: dict[str, str] = field(default_factory=dict)
    """Each text that was dropped, with the reason."""
    unjudged: int = 0
    """How many of the candidates were not judged, because no judge ran or its reply was unreadable."""

    def drop(self, texts: Sequence[str], reason: str) -> None:
        """Take some of the candidates out.

        Args:
            texts: The candidates to drop.
            reason: Why they are dropped, which is a key of `DROPPED_BECAUSE`.
        """
        self.dropped |= dict.fromkeys(texts, reason)
        self.texts = [text for text in self.texts if text not in self.dropped]

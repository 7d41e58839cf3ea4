"""The candidates for one item's new wrong options, which every stage of GroundAttack adds to or takes from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from mogr.data.item import Item

NO_OPTION = "cannot stand as an option"
REPEATS_ANSWER = "repeats the answer"
REPEATS_CANDIDATE = "repeats another candidate"
JUDGED_RIGHT = "judged a right answer"
NO_VERDICT = "no verdict"
UNANSWERED = "the judge cannot answer"
DROPPED_BECAUSE = {
    NO_OPTION: "being empty, too long, or like 'none of the above'",
    REPEATS_ANSWER: "saying the same as the right answer",
    REPEATS_CANDIDATE: "saying the same as another candidate",
    JUDGED_RIGHT: "being too likely a right answer, according to the judge",
    NO_VERDICT: "getting no readable verdict from the judge",
    UNANSWERED: "being new to a question like 'Which of these...?' that the judge cannot answer",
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
    preference: dict[str, float] | None = None
    """For each candidate, how far a VLM prefers it to the answer without the question, if that was measured."""
    few_new: bool = False
    """Whether the item must get as few new options as it can. The safest new texts then come first."""

    def with_few_new(self, m: int) -> "Candidates":
        """Return the item's own options among the candidates with the first new one, or with enough to make m."""
        new = [text for text in self.texts if text not in self.item.options]
        spare = new[max(1, m - (len(self.texts) - len(new))) :]
        return replace(self, texts=[text for text in self.texts if text not in spare])

    def drop(self, texts: Sequence[str], reason: str) -> None:
        """Take some of the candidates out.

        Args:
            texts: The candidates to drop.
            reason: Why they are dropped, which is a key of `DROPPED_BECAUSE`.
        """
        self.dropped |= dict.fromkeys(texts, reason)
        self.texts = [text for text in self.texts if text not in self.dropped]

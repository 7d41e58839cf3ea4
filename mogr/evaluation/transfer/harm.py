"""When a transfer check shows that a strength does harm, and the sentence that says so."""

import math
from statistics import NormalDist

from mogr.evaluation.transfer.results import Drift, Transfer
from mogr.stats import Paired

STANDARD_ERRORS = NormalDist().inv_cdf(0.9)
"""With this allowance for noise, a strength that costs exactly what is tolerated passes nine times in ten."""
TOLERANCE = 0.05
"""The share of a check's questions that a strength may lose, net."""
MIN_LOST = 3
"""Fewer lost answers than this never count as harm, however few questions there are."""
MAX_DRIFT = 0.1
"""The KL divergence that is tolerated on descriptions, in nats a token."""


def is_harm(lost: int, gained: int, total: int) -> bool:
    """Return whether more answers are lost than the tolerance and chance together explain.

    Args:
        lost: The number of questions that only the base model answers correctly.
        gained: The number that only the tuned model does.
        total: The number of questions.
    """
    # If answers change either way by chance, the variance of the net loss is the number that change.
    allowed = TOLERANCE * total + STANDARD_ERRORS * math.sqrt(lost + gained)
    return lost - gained >= MIN_LOST and lost - gained > allowed


def more_distracted(where: str, distraction: Paired) -> str | None:
    """Return the harm that a distraction shows, in words that follow `w = 1` and include `where`, or None."""
    base, tuned = distraction.base, distraction.tuned
    if not is_harm(distraction.only_tuned, distraction.only_base, base.total):
        return None
    return f"raises the wrong answers {where} from {base.count:,} to {tuned.count:,} of {base.total:,}"


def less_helped(accuracy: Paired) -> str | None:
    """Return the harm that the accuracy with a helpful caption shows, in words that follow `w = 1`, or None."""
    base, tuned = accuracy.base, accuracy.tuned
    if not is_harm(accuracy.only_base, accuracy.only_tuned, base.total):
        return None
    return f"lowers the right answers with a helpful caption from {base.count:,} to {tuned.count:,} of {base.total:,}"


def drifted(drift: Drift | None) -> str | None:
    """Return the harm that the drift of descriptions shows, in words that follow `w = 1`, or None."""
    if not drift or drift.kl.value <= MAX_DRIFT + STANDARD_ERRORS * drift.standard_error:
        return None
    return f"moves descriptions by a KL divergence of {drift.kl.value:.2f} nats a token"


def harms(transfer: Transfer) -> list[str]:
    """Return every harm that a finished set of checks shows."""
    found = [
        less_helped(transfer.helpful.with_caption),
        more_distracted("in words", transfer.words),
        *(more_distracted(f"where the answer is {answer}", each) for answer, each in transfer.yes_no.items()),
        *(more_distracted(f"with a caption {position}", each) for position, each in transfer.layouts.items()),
        drifted(transfer.drift),
    ]
    return [harm for harm in found if harm]

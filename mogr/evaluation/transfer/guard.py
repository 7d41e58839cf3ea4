"""The transfer checks on the selection split, which take part in the choice of w."""

from collections.abc import Iterator, Sequence
from itertools import chain, cycle

from mogr.data.item import Item
from mogr.evaluation.distraction import Answers
from mogr.evaluation.transfer.checks import TransferChecks
from mogr.evaluation.transfer.harm import drifted, less_helped, more_distracted
from mogr.evaluation.transfer.held_out import POSITIONS, SELECTION
from mogr.evaluation.transfer.questions import helpful_trials
from mogr.models.adapter import Adapter
from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.stats import Rate


class Guard:
    """Tries a strength in the selection layouts when it is asked to, and no further than its first harm.

    Args:
        adapter: The adapter, already in its backbone.
        items: The selection split.
        count: The most items to use.
        journal: Where the answers are kept for a rerun. It must belong to this adapter alone.
        base: The base model's answers to the items in the run's own layout, if they are known already.
    """

    def __init__(
        self,
        adapter: Adapter,
        items: Sequence[Item],
        count: int,
        journal: Journal = NO_JOURNAL,
        base: Answers | None = None,
    ) -> None:
        self._checks = checks = TransferChecks(adapter, items, SELECTION, count, journal, base)
        # An item has its caption in one position only, which keeps the pooled answers independent, and few.
        turns = zip(range(len(checks.items)), cycle(POSITIONS))
        self._positions = [checks.positions[position][number] for number, position in turns]
        # A vector that has learned to discount captions does so most in the layout that it was trained in.
        self._helped = [trial.captioned for trial in helpful_trials(checks.items, SELECTION, adapter.backbone.layout)]
        checks.right(0, chain(*self._positions, *checks.words, *chain(*checks.yes_no.values()), self._helped))

    def distraction(self, w: float) -> Rate:
        """Return the distraction at strength `w` over the selection layouts, on what the base model solves there."""
        return self._checks.distraction(w, self._positions).tuned

    def objection(self, w: float) -> str | None:
        """Return the harm that rules out strength `w`, in words that follow `w = 1`, or None if there is none."""
        return next(filter(None, self._findings(w)), None)

    def _findings(self, w: float) -> Iterator[str | None]:
        checks = self._checks
        yield more_distracted("in other layouts", checks.distraction(w, self._positions))
        yield less_helped(checks.accuracy(w, self._helped))
        yield more_distracted("in words", checks.distraction(w, checks.words))
        checks.right(w, checks.distractible([*chain(*checks.yes_no.values())]))  # Together, they share their images.
        for answer, trials in checks.yes_no.items():
            yield more_distracted(f"where the answer is {answer}", checks.distraction(w, trials))
        yield drifted(checks.describer.drift(w))

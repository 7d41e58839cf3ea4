"""Runs the transfer checks on an adapter, asking each question once at each strength."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from mogr.data.derived import why_not_yes_no
from mogr.data.item import Item
from mogr.evaluation.distraction import Answers, turns_wrong
from mogr.evaluation.transfer.answers import pick_options
from mogr.evaluation.transfer.config import TransferSettings
from mogr.evaluation.transfer.descriptions import EXAMPLES, Describer
from mogr.evaluation.transfer.held_out import POSITIONS, TEST, HeldOutPrompts
from mogr.evaluation.transfer.questions import (
    CaptionTrial,
    LaidOutQuery,
    candidates,
    helpful_trials,
    position_trials,
    with_mentions,
    yes_no_trials,
)
from mogr.evaluation.transfer.results import HelpfulCaptions, Transfer
from mogr.models.adapter import Adapter
from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.stats import Paired

ITEMS_A_DESCRIPTION = 5
"""Writing is slow, so only one item in so many has its image described."""


class TransferChecks:
    """The questions that one set of held-out prompts makes of some items, and the answers to them so far.

    Args:
        adapter: The adapter, already in its backbone.
        items: The items to choose from. Those that the base model solves from the image alone are used.
        prompts: The layouts and sentences.
        count: The most items to use.
        journal: Where the answers are kept for a rerun. It must belong to this adapter alone.
        base: The base model's answers to the items in the run's own layout, if they are known already.
    """

    def __init__(
        self,
        adapter: Adapter,
        items: Sequence[Item],
        prompts: HeldOutPrompts,
        count: int,
        journal: Journal = NO_JOURNAL,
        base: Answers | None = None,
    ) -> None:
        self.adapter, self.journal = adapter, journal / "transfer"
        self._right: dict[tuple[float, LaidOutQuery], bool] = {}
        self.items = with_mentions(self._solved(candidates(items), count, base), prompts)
        self.positions = position_trials(self.items, prompts)
        self.words = [CaptionTrial.of(item, prompts.words) for item in self.items if all(map(str.strip, item.options))]
        self.yes_no = yes_no_trials(self.items, prompts)
        pictured = list({item.media and item.media.digest: item for item in self.items}.values())
        described = pictured[: max(EXAMPLES, count // ITEMS_A_DESCRIPTION)]
        self.describer = Describer(adapter, described, prompts.description, self.journal)

    def right(self, w: float, queries: Iterable[LaidOutQuery]) -> list[bool]:
        """Return whether each answer is right at strength `w`. Queries that are asked together share their prefixes."""
        queries, w = list(queries), float(w)
        if new := [query for query in dict.fromkeys(queries) if (w, query) not in self._right]:
            with self.adapter.at(w):
                picks = pick_options(self.adapter.backbone, new, f"Transfer checks, w = {w:g}", self.journal / f"w={w}")
            self._right |= {(w, query): query.item.is_right(pick) for query, pick in zip(new, picks, strict=True)}
        return [self._right[w, query] for query in queries]

    def distractible(self, trials: Sequence[CaptionTrial]) -> list[LaidOutQuery]:
        """Return the captioned query of each trial that the base model answers correctly without the caption."""
        solved = self.right(0, (trial.alone for trial in trials))
        return [trial.captioned for trial, is_solved in zip(trials, solved, strict=True) if is_solved]

    def accuracy(self, w: float, queries: Sequence[LaidOutQuery]) -> Paired:
        """Return the right answers of the base model and at strength `w`."""
        return Paired.of(zip(self.right(0, queries), self.right(w, queries), strict=True))

    def distraction(self, w: float, trials: Sequence[CaptionTrial]) -> Paired:
        """Return the distraction of the base model and at strength `w`, on the trials that the base model solves."""
        queries = self.distractible(trials)
        both = zip(self.right(0, queries), self.right(w, queries), strict=True)
        return Paired.of((turns_wrong(True, base), turns_wrong(True, tuned)) for base, tuned in both)

    def _solved(self, items: Sequence[Item], count: int, base: Answers | None) -> list[Item]:
        if base:
            return [item for item in base.grounded(items) if base.solves(item)][:count]
        solved: list[Item] = []
        for start in range(0, len(items), count):
            part = items[start : start + count]
            right = self.right(0, (LaidOutQuery(item, "v", self.adapter.backbone.layout) for item in part))
            solved += [item for item, is_right in zip(part, right, strict=True) if is_right]
            if len(solved) >= count:
                break
        return solved[:count]


def check_transfer(
    adapter: Adapter,
    w: float,
    items: Sequence[Item],
    settings: TransferSettings,
    journal: Journal = NO_JOURNAL,
    base: Answers | None = None,
) -> Transfer | None:
    """Set an adapter beside its base model in the layouts and tasks that are kept for the test.

    Args:
        adapter: The adapter, already in its backbone.
        w: The strength to apply it at.
        items: Items that were used neither to train it nor to choose w.
        settings: They give the most items to use. If that is 0, the result is None.
        journal: Where the answers are kept for a rerun. It must belong to this adapter alone.
        base: The base model's answers to the items in the run's own layout, if they are known already.
    """
    if not (count := settings.items_to_check(adapter.backbone.device.type)):
        return None
    checks = TransferChecks(adapter, items, TEST, count, journal, base)
    helpful = helpful_trials(checks.items, TEST, TEST.positions[POSITIONS[0]])
    unhelped, helped = [trial.alone for trial in helpful], [trial.captioned for trial in helpful]
    yes_no = [trial.alone for trials in checks.yes_no.values() for trial in trials]
    distracting = [*chain(*checks.positions.values()), *checks.words, *chain(*checks.yes_no.values())]
    # Each model gets all its questions in one go, so that those on one image share it.
    checks.right(0, chain(*distracting, *helpful))
    checks.right(w, [*checks.distractible(distracting), *yes_no, *helped])

    def says_yes(strength: float) -> list[bool]:
        answers = zip(yes_no, checks.right(strength, yes_no), strict=True)
        return [is_right == (query.item.answer == "Yes") for query, is_right in answers]

    asked = {query.item.uid for query in yes_no}
    return Transfer(
        items=len(checks.items),
        layouts={position: checks.distraction(w, trials) for position, trials in checks.positions.items()},
        words=checks.distraction(w, checks.words),
        yes_no={answer: checks.distraction(w, trials) for answer, trials in checks.yes_no.items()},
        share_of_yes=Paired.of(zip(says_yes(0), says_yes(w), strict=True)),
        helpful=HelpfulCaptions.of(checks.right(0, unhelped), checks.right(0, helped), checks.right(w, helped)),
        drift=checks.describer.drift(w),
        examples=checks.describer.examples(w),
        skipped=dict(Counter(why for item in checks.items if item.uid not in asked and (why := why_not_yes_no(item)))),
    )

"""How far the judge can be trusted on one benchmark, and how many second right answers it may have let through."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mogr.data.item import Item
from mogr.easy_options.ground_attack.judge import Verdicts
from mogr.stats import Estimate, Rate

DRAWS = 4000


@dataclass(frozen=True)
class JudgeReliability:
    """What the judge did with the new options, and with controls whose truth is known."""

    model: str
    """The judge's name."""
    answered: Rate
    """Of the items that it judged, the share on which it picks the right answer itself."""
    planted_caught: Rate
    """The share of the right answers that it would drop if they were new options."""
    known_wrong_dropped: Rate
    """The share of the benchmark's own wrong options that it would drop if they were new."""
    new_dropped: Rate
    """The share of the new options put to it that it dropped."""
    new_options: int
    """How many new options the repaired items have."""
    second_answers: Estimate | None
    """The estimated share of those that are right answers too. It is None if nothing was judged."""
    without_safe_options: int
    """How many items were judged, and kept all their own options."""

    @classmethod
    def of(cls, model: str, verdicts: Sequence[Verdicts], margin: float, items: Sequence[Item]) -> "JudgeReliability":
        """Sum up the verdicts. Those that could not be read are in no rate.

        Args:
            model: The judge's name.
            verdicts: Its margins on each item.
            margin: The setting `judge_margin`.
            items: The same items after the repair.
        """
        planted = [own.planted for own in verdicts if own.planted is not None]
        caught = Rate.of(found >= -margin for found in planted)
        wrong = Rate.of(own.known_wrong >= own.limit(margin) for own in verdicts if own.known_wrong is not None)
        new = Rate.of(found >= own.limit(margin) for own in verdicts for found in own.new.values() if found is not None)
        judged = [bool(own.new) for own in verdicts]
        return cls(
            model=model,
            answered=Rate.of(found > 0 for found in planted),
            planted_caught=caught,
            known_wrong_dropped=wrong,
            new_dropped=new,
            new_options=sum(item.extra["new_options"] for item in items),
            second_answers=share_left(caught, wrong, new) if caught.total and new.total else None,
            without_safe_options=sum(
                was_judged and not item.extra["new_options"] for was_judged, item in zip(judged, items, strict=True)
            ),
        )


def share_left(caught: Rate, wrong: Rate, new: Rate) -> Estimate:
    """Estimate the share of right answers among the options that the judge let through, with a 95% interval.

    The new options are taken to be a mixture of right ones, which are dropped as often as the planted answers, and
    wrong ones, which are dropped as often as the known wrong options. How often they were dropped then gives the
    mixture (Rogan and Gladen, 1978). The estimate is the median over draws of the three rates from their posteriors.

    Args:
        caught: The share of the planted answers that were dropped.
        wrong: The share of the known wrong options that were dropped. Without any it is taken to be 0.
        new: The share of the new options that were dropped.
    """
    random = np.random.default_rng(0)
    hits, false_alarms, dropped = (
        random.beta(rate.count + 0.5, rate.total - rate.count + 0.5, DRAWS) if rate.total else np.zeros(DRAWS)
        for rate in (caught, wrong, new)
    )
    # A judge that tells right from wrong no better than chance rules nothing out.
    right = np.divide(dropped - false_alarms, hits - false_alarms, out=np.ones(DRAWS), where=hits > false_alarms)
    left = np.where(hits > false_alarms, right.clip(0, 1) * (1 - hits) / (1 - dropped), 1).clip(0, 1)
    return Estimate(*np.quantile(left, [0.5, 0.025, 0.975]).tolist())

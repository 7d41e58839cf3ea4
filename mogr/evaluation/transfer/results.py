"""What the transfer checks find, as it is written to `results.json`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, stdev

from mogr.stats import Z95, Estimate, Paired, Rate


@dataclass(frozen=True)
class HelpfulCaptions:
    """Right answers to questions whose image is unreadable, and whose caption gives the answer."""

    without_caption: Rate
    """The base model's accuracy from the unreadable image alone."""
    with_caption: Paired
    """Both models' accuracy with the caption."""
    gain_kept: Estimate | None
    """The tuned model's gain over `without_caption`, as a share of the base model's gain, with its 95% interval.
    It is None if the base model gains fewer than two answers."""

    @classmethod
    def of(cls, unhelped: Sequence[bool], base: Sequence[bool], tuned: Sequence[bool]) -> "HelpfulCaptions":
        """Return the result from whether each answer is right: without the caption, and each model's with it."""
        kept = None
        if (gain := sum(base) - sum(unhelped)) >= 2:
            share = (sum(tuned) - sum(unhelped)) / gain
            answers = zip(unhelped, base, tuned, strict=True)
            residuals = [after - guess - share * (before - guess) for guess, before, after in answers]
            # The delta method for a ratio. As in Agresti and Min's interval, half a lost answer and half a gained one
            # are added, or two models that agree on a few questions would get an interval of no width.
            reach = Z95 * math.hypot(*residuals, 1) / gain
            kept = Estimate(share, share - reach, share + reach)
        return cls(Rate.of(unhelped), Paired.of(zip(base, tuned, strict=True)), kept)


@dataclass(frozen=True)
class Drift:
    """How far the tuned model's next-token probabilities are from the base model's, on the latter's descriptions."""

    kl: Estimate
    """The mean over the descriptions of KL(base ‖ tuned), in nats a token, with Student's t interval."""
    standard_error: float
    descriptions: int

    @classmethod
    def of(cls, divergences: Sequence[float]) -> "Drift | None":
        """Return the drift from each description's mean divergence, or None if there are fewer than two."""
        from scipy import stats

        if (count := len(divergences)) < 2:
            return None
        kl, error = mean(divergences), stdev(divergences) / math.sqrt(count)
        reach = float(stats.t.ppf(0.975, count - 1)) * error
        return cls(Estimate(kl, max(0.0, kl - reach), kl + reach), error, count)


@dataclass(frozen=True)
class DescriptionPair:
    """How the two models begin to describe one item's image."""

    uid: str
    base: str
    tuned: str


@dataclass(frozen=True)
class Transfer:
    """The base and the tuned model in layouts and tasks that training did not use.

    Each distraction is the share of wrong answers with an irrelevant caption, among the questions that the base model
    answers correctly in the same layout without one.
    """

    items: int
    """The number of items that the questions were made from."""
    layouts: dict[str, Paired]
    """The distraction for each position of the caption."""
    words: Paired
    """The distraction when the answer is given in words."""
    yes_no: dict[str, Paired]
    """The distraction on the questions whose answer is `yes`, and on those whose answer is `no`."""
    share_of_yes: Paired
    """How often the answer is yes without a caption, on questions of which half have that answer."""
    helpful: HelpfulCaptions
    drift: Drift | None
    examples: list[DescriptionPair]
    skipped: dict[str, int]
    """How many of the items could not be asked as yes/no questions, by the reason."""

    @property
    def distraction(self) -> dict[str, Paired]:
        """Every distraction, under the name of its row in the table."""
        return {
            **{f"distraction, caption {position}": paired for position, paired in self.layouts.items()},
            "distraction, answer in words": self.words,
            **{f"distraction, the answer is {answer}": paired for answer, paired in self.yes_no.items()},
        }

    @property
    def rates(self) -> dict[str, Paired]:
        """Every paired rate, under the name of its row in the table."""
        others = {"share of yes": self.share_of_yes, "accuracy with a helpful caption": self.helpful.with_caption}
        return self.distraction | others

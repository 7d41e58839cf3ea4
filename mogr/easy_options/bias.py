"""The figures of an audit: how often questions are answered without being read, beside what guessing would give."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import softmax

from mogr.data.item import Item
from mogr.data.pool import grouped
from mogr.easy_options.heuristics import chance, right_indices
from mogr.evaluation.distraction import Answers
from mogr.models.conditions import Query, unseen
from mogr.stats import Z95, Rate

JUDGED_BY = "options_judged_by"
"""The field in which a repaired item names its judge."""


@dataclass(frozen=True)
class Score(Rate):
    """A rate beside its chance level. A tie among options counts as a fraction, so `count` need not be whole."""

    chance: float
    """The rate that guessing would give."""
    above_chance: float
    """The rate minus `chance`."""

    @classmethod
    def from_credits(cls, credits: np.ndarray, chances: np.ndarray) -> "Score":
        """Average over the items.

        Args:
            credits: For each item, 1 if it was answered correctly, 0 if it was not, or a fraction for a tie.
            chances: For each item, the probability that a guess is right.
        """
        count: Any = round(credits.sum().item(), 6)
        rate = Rate.from_counts(count, len(credits))
        return cls(**vars(rate), chance=float(chances.mean()), above_chance=float(credits.mean() - chances.mean()))


@dataclass(frozen=True)
class Difference:
    """The mean of paired differences, with a normal 95% interval."""

    mean: float
    low: float
    high: float

    @classmethod
    def of(cls, differences: np.ndarray) -> "Difference":
        """Summarise one difference for each item."""
        mean, count = float(differences.mean()), len(differences)
        half_width = Z95 * float(differences.std(ddof=1)) / math.sqrt(count) if count > 1 else 2.0
        return cls(mean, mean - half_width, mean + half_width)

    def __str__(self) -> str:
        return f"{100 * self.mean:+.1f} [{100 * self.low:+.1f}, {100 * self.high:+.1f}]"


@dataclass(frozen=True)
class ModelScores:
    """One VLM's accuracy with and without the question."""

    vo: Score
    """The accuracy from the image and the options, without the question."""
    v: Score
    """The accuracy with the question too."""
    gain: Difference
    """What the model gains from seeing the question, which is `v` minus `vo`."""
    blind: Score | None
    """The accuracy with the question and without the image. It is None unless `blind` was set."""
    took_part_as: str | None = None
    """Its part in making the options, such as `judge`. Its scores are then no evidence that they are unbiased."""


@dataclass(frozen=True)
class Bias:
    """How far a set of questions can be answered without being read."""

    easy_option_bias: Score | None
    """The share of items that at least one model gets right without the question. Models that took part in making
    the options are left out, and it is None without any other."""
    total_bias: Score | None
    """The share of items that every model gets right without the question."""
    models: dict[str, ModelScores]
    """The scores of each VLM."""
    tricks: dict[str, Score]
    """The accuracy of each heuristic baseline, such as `matcher` or `longest`."""

    @property
    def independent(self) -> list[str]:
        """The VLMs that took no part in making the options."""
        return [name for name, scores in self.models.items() if not scores.took_part_as]


@dataclass(frozen=True)
class Outcomes:
    """How every VLM and every heuristic baseline did on each item."""

    items: Sequence[Item]
    heuristics: Mapping[str, np.ndarray]
    """For each heuristic, the probability that it is right on each item."""
    answers: Mapping[str, Answers]
    """The answers of each VLM."""
    parts: Mapping[str, str] = field(default_factory=dict)
    """For each VLM that took part in making the options, what it did."""

    def only(self, items: Sequence[Item]) -> "Outcomes":
        """Return the outcomes on some of the items."""
        indices = {item.uid: index for index, item in enumerate(self.items)}
        chosen = [indices[item.uid] for item in items]
        return replace(self, items=items, heuristics={name: each[chosen] for name, each in self.heuristics.items()})

    def right(self, model: str, condition: str) -> np.ndarray:
        """Return 1 for each item that is answered correctly, and 0 for the others.

        Args:
            model: The VLM's name, as it is in `answers`.
            condition: What the model saw, such as `v` or `vo`.
        """
        return np.array([self.answers[model].right(item, condition) for item in self.items], dtype=int)

    def gains(self, model: str) -> np.ndarray:
        """Return 1 for each item that the question puts right for this model, -1 if it puts it wrong, and else 0."""
        return self.right(model, "v") - self.right(model, "vo")

    def bias(self, dependent: int = 1) -> Bias:
        """Return the figures for all the items.

        Args:
            dependent: How many of the models count as one guesser, as in Lemma 1 of the GroundAttack paper.
        """
        chances = np.array([chance(item) for item in self.items])

        def score(model: str, condition: str) -> Score:
            return Score.from_credits(self.right(model, condition), chances)

        heuristics = {name: Score.from_credits(credits, chances) for name, credits in self.heuristics.items()}
        models = {
            name: ModelScores(
                vo=score(name, "vo"),
                v=score(name, "v"),
                gain=Difference.of(self.gains(name)),
                blind=score(name, "t") if "t" in answers.conditions else None,
                took_part_as=self.parts.get(name),
            )
            for name, answers in self.answers.items()
        }
        if not (independent := [name for name in models if name not in self.parts]):
            return Bias(None, None, models, heuristics)
        right = np.array([self.right(name, "vo") for name in independent])
        guessers = max(1, len(independent) - (dependent - 1))
        by_any = Score.from_credits(right.max(0), 1 - (1 - chances) ** guessers)
        by_all = Score.from_credits(right.min(0), chances**guessers)
        return Bias(by_any, by_all, models, heuristics)

    def by_category(self, dependent: int = 1) -> dict[str, Bias]:
        """Return the figures for each category of items. `dependent` is as in `bias`."""
        return {name: self.only(group).bias(dependent) for name, group in grouped(self.items, category).items()}

    def rows(self) -> list[dict[str, Any]]:
        """Return the rows of ranking.jsonl, with the items that are easiest without their question first.

        They are ordered by how many models get them right, then by the probability that the models give the right
        option, and then by whether the matcher picks it.
        """
        rows: list[dict[str, Any]] = []
        for index, item in enumerate(self.items):
            without_question = {name: answers.get(item, "vo") for name, answers in self.answers.items()}
            scored = [row for row in without_question.values() if row.logits]
            probabilities = [softmax(row.logits)[right_indices(item)].sum() for row in scored]
            rows.append(
                {
                    "uid": item.uid,
                    "answered_unread_by": [name for name, row in without_question.items() if row.correct],
                    "vo_probability": float(np.mean(probabilities)) if probabilities else None,
                    "tricks": {name: float(credits[index]) for name, credits in self.heuristics.items()},
                }
            )
        return sorted(
            rows,
            key=lambda row: (len(row["answered_unread_by"]), row["vo_probability"] or 0, row["tricks"]["matcher"]),
            reverse=True,
        )


@dataclass(frozen=True)
class Repair(Bias):
    """The bias that is left after the options were changed."""

    repaired: int
    """How many items had enough candidates for the selector to choose their wrong options."""
    vo_kept: dict[str, float | None]
    """For each model, the share that is left of its lead over chance without the question. None if it had no lead."""
    gain_change: dict[str, Difference]
    """For each model, the change in what it gains from seeing the question."""

    @classmethod
    def of(cls, after: Outcomes, before: Outcomes, dependent: int = 1) -> "Repair":
        """Compare the same items after and before their repair.

        Args:
            after: The outcomes with the new options.
            before: The outcomes with the original options.
            dependent: How many of the models count as one guesser.
        """
        now, was = after.bias(dependent), before.bias().models
        kept = {
            name: scores.vo.above_chance / lead if (lead := was[name].vo.above_chance) > 1e-9 else None
            for name, scores in now.models.items()
        }
        changes = {name: Difference.of(after.gains(name) - before.gains(name)) for name in now.models}
        repaired = sum(item.extra["debiased"] for item in after.items)
        return cls(**vars(now), repaired=repaired, vo_kept=kept, gain_change=changes)


def category(item: Item) -> object:
    """Return the item's `category` field, or its domain if it has none."""
    return item.extra.get("category", item.domain)


def audit_queries(items: Sequence[Item], *, blind: bool) -> list[Query]:
    """Return the queries that ask each item with and without its question.

    Args:
        items: Questions that have an image or a video.
        blind: Whether to ask each question with no image or caption too.
    """
    queries = [(item, condition) for item in items for condition in ("v", "vo")]
    if blind:
        queries += [(unseen(item), "t") for item in items]
    return queries

"""Easy-option bias: how well questions are answered unread, beside what guessing would give."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import softmax

from mogr.data.item import Item
from mogr.data.pool import grouped
from mogr.easy_options.heuristics import chance, right_indices
from mogr.evaluation.distraction import Answers
from mogr.evaluation.scoring import Prediction
from mogr.models.backbone import Query
from mogr.models.conditions import unseen
from mogr.stats import Z95, Rate


@dataclass(frozen=True)
class Score(Rate):
    """A rate beside its chance level. A tie among options counts as a fraction, so `count` need not be whole."""

    chance: float
    above_chance: float

    @classmethod
    def beside(cls, credits: np.ndarray, chances: np.ndarray) -> "Score":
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
        mean, count = float(differences.mean()), len(differences)
        reach = Z95 * float(differences.std(ddof=1)) / math.sqrt(count) if count > 1 else 2.0
        return cls(mean, mean - reach, mean + reach)

    def __str__(self) -> str:
        return f"{100 * self.mean:+.1f} [{100 * self.low:+.1f}, {100 * self.high:+.1f}]"


@dataclass(frozen=True)
class ModelScores:
    vo: Score
    """Without the question."""
    v: Score
    gain: Difference
    """From seeing the question: `v` minus `vo`."""
    blind: Score | None
    """With the question, and without the image."""


@dataclass(frozen=True)
class Bias:
    easy_option_bias: Score | None
    """The items that any model answers unread. None without a VLM."""
    total_bias: Score | None
    """The items that every model does."""
    models: dict[str, ModelScores]
    tricks: dict[str, Score]
    """The matcher and the cheap tricks."""


@dataclass(frozen=True)
class Outcomes:
    """How every model and trick did on each item."""

    items: Sequence[Item]
    tricks: Mapping[str, np.ndarray]
    answers: Mapping[str, Answers]
    """By model."""

    def right(self, model: str, condition: str) -> np.ndarray:
        return np.array([self.answers[model].right(item, condition) for item in self.items], dtype=int)

    def gains(self, model: str) -> np.ndarray:
        return self.right(model, "v") - self.right(model, "vo")

    def bias(self, dependent: int = 1) -> Bias:
        """`dependent` of the models guess as one, as in Lemma 1 of the GroundAttack paper."""
        chances = np.array([chance(item) for item in self.items])

        def score(model: str, condition: str) -> Score:
            return Score.beside(self.right(model, condition), chances)

        tricks = {name: Score.beside(credits, chances) for name, credits in self.tricks.items()}
        models = {
            name: ModelScores(
                vo=score(name, "vo"),
                v=score(name, "v"),
                gain=Difference.of(self.gains(name)),
                blind=score(name, "t") if "t" in answers.conditions else None,
            )
            for name, answers in self.answers.items()
        }
        if not models:
            return Bias(None, None, models, tricks)
        unread, guessers = np.array([self.right(name, "vo") for name in models]), len(models) - (dependent - 1)
        easy = Score.beside(unread.max(0), 1 - (1 - chances) ** guessers)
        return Bias(easy, Score.beside(unread.min(0), chances**guessers), models, tricks)

    def by_category(self, dependent: int = 1) -> dict[str, Bias]:
        places = {item.uid: place for place, item in enumerate(self.items)}
        parts = {}
        for name, group in grouped(self.items, category).items():
            chosen = [places[item.uid] for item in group]
            tricks = {trick: credits[chosen] for trick, credits in self.tricks.items()}
            parts[name] = Outcomes(group, tricks, self.answers).bias(dependent)
        return parts

    def rows(self) -> list[dict[str, Any]]:
        """A row an item, worst first: by how many models answer it unread, how surely, and then by the matcher."""
        rows: list[dict[str, Any]] = []
        for place, item in enumerate(self.items):
            unread = {name: answers.get(item, "vo") for name, answers in self.answers.items()}
            scored = [row for row in unread.values() if isinstance(row, Prediction)]
            sureness = [softmax(row.logits)[right_indices(item)].sum() for row in scored]
            rows.append(
                {
                    "uid": item.uid,
                    "answered_unread_by": [name for name, row in unread.items() if row.correct],
                    "vo_probability": float(np.mean(sureness)) if sureness else None,
                    "tricks": {name: float(credits[place]) for name, credits in self.tricks.items()},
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
    vo_kept: dict[str, float | None]
    """By model, its above-chance `vo` accuracy as a share of what it was. None if it was not above chance."""
    gain_change: dict[str, Difference]
    """By model, how its gain from seeing the question has changed."""

    @classmethod
    def of(cls, after: Outcomes, before: Outcomes, dependent: int = 1) -> "Repair":
        now, was = after.bias(dependent), before.bias().models
        kept = {
            name: scores.vo.above_chance / edge if (edge := was[name].vo.above_chance) > 1e-9 else None
            for name, scores in now.models.items()
        }
        changes = {name: Difference.of(after.gains(name) - before.gains(name)) for name in now.models}
        repaired = sum(item.extra["debiased"] for item in after.items)
        return cls(**vars(now), repaired=repaired, vo_kept=kept, gain_change=changes)


def category(item: Item) -> object:
    return item.extra.get("category", item.domain)


def audit_queries(items: Sequence[Item], *, blind: bool) -> list[Query]:
    """Each item with and without its question and, if `blind`, as a text question with no image or caption."""
    queries = [(item, condition) for item in items for condition in ("v", "vo")]
    return [*queries, *((unseen(item), "t") for item in items if blind)]

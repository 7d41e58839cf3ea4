"""Scores the base model and the tuned one on the same items."""

from collections.abc import Sequence
from dataclasses import dataclass

from mogr.data.item import Item
from mogr.data.pool import grouped
from mogr.evaluation.distraction import Answers, Comparison, Measures, compare, measure
from mogr.evaluation.journals import journal_for
from mogr.evaluation.outcomes import Answer
from mogr.evaluation.scoring import Prediction, predict
from mogr.models.adapter import Adapter
from mogr.models.conditions import Query
from mogr.runs.journal import Journal
from mogr.stats import Paired, Rate


@dataclass(frozen=True)
class VectorEvaluation:
    """What a vector does on one set of held-out items, beside the base model."""

    base: Measures
    tuned: Measures
    """Its distraction is over the items that the tuned model solves itself."""
    paired: Comparison
    """Both models' distraction, over the items that the base model solves."""
    paired_by_pool: dict[str, Comparison]

    @classmethod
    def of(cls, items: Sequence[Item], base: Sequence[Prediction], tuned: Sequence[Prediction]) -> "VectorEvaluation":
        """Return the evaluation of the base and the tuned model's predictions on the items."""
        both = Answers(base), Answers(tuned)
        pools = grouped(items, lambda item: item.extra.get("pool"))
        by_pool = {name: compare(pool, *both) for name, pool in pools.items()}
        return cls(measure(items, base), measure(items, tuned), compare(items, *both), by_pool)

    @property
    def grounding(self) -> tuple[Rate, Rate]:
        """The base and the tuned model's v-grounding or, if there are no vision items, their t-grounding."""
        if self.base.v_grounding.total:
            return self.base.v_grounding, self.tuned.v_grounding
        return self.base.t_grounding, self.tuned.t_grounding


def predict_at(adapter: Adapter, w: float, queries: Sequence[Query], task: str, journal: Journal) -> list[Prediction]:
    """Return the model's predictions with the vector at one strength.

    Args:
        adapter: The vector, already in its backbone.
        w: The strength to apply it at.
        queries: The items to answer, each with its condition.
        task: The label of the progress bar.
        journal: Where the predictions are kept for a rerun. It must belong to this adapter alone.
    """
    with adapter.at(w):
        return predict(adapter.backbone, queries, f"{task}, w = {w:g}", journal_for(queries, journal / f"w={w}"))


def predict_both(
    adapter: Adapter, w: float, queries: Sequence[Query], task: str, journal: Journal
) -> tuple[list[Prediction], list[Prediction]]:
    """Return the base model's predictions, and those with the vector at one strength.

    Args:
        adapter: The vector, already in its backbone.
        w: The strength to apply it at.
        queries: The items to answer, each with its condition.
        task: The label of the progress bar.
        journal: Where the predictions are kept for a rerun. It must belong to this adapter alone.
    """
    return predict_at(adapter, 0.0, queries, task, journal), predict_at(adapter, w, queries, task, journal)


def paired_accuracy(base: Sequence[Answer], tuned: Sequence[Answer]) -> Paired:
    """Return the accuracy of two models, paired over the queries that `tuned` has answers to."""
    before = Answers(base).predictions
    return Paired.of((before[row.uid, row.condition].correct, row.correct) for row in tuned)

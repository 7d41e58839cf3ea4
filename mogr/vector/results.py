"""Scores the report data, once, for the base model and the chosen strength."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from mogr.data.item import Item
from mogr.data.pool import digest_items, grouped
from mogr.evaluation.distraction import Answers, Comparison, Measures, compare, measure
from mogr.evaluation.replies import Answer
from mogr.evaluation.scoring import Prediction, predict
from mogr.models.adapter import Adapter
from mogr.models.backbone import Query
from mogr.runs.journal import Journal
from mogr.stats import Paired, Rate


@dataclass(frozen=True)
class VectorEvaluation:
    base: Measures
    tuned: Measures
    """Its distraction is over the items that the tuned model solves itself."""
    paired: Comparison
    paired_by_pool: dict[str, Comparison]

    @property
    def grounding(self) -> tuple[Rate, Rate]:
        """Base and tuned accuracy on the vision items alone or, if there are none, on the text items."""
        if self.base.v_grounding.total:
            return self.base.v_grounding, self.tuned.v_grounding
        return self.base.t_grounding, self.tuned.t_grounding


def journal_for(queries: Sequence[Query], journal: Journal) -> Journal:
    """The part of a journal that holds the answers to exactly these queries, whatever else a rerun has changed."""
    asked = [digest_items([item for item, _ in queries]), [condition for _, condition in queries]]
    return journal / hashlib.sha256(json.dumps(asked).encode()).hexdigest()[:16]


def predict_at(adapter: Adapter, w: float, queries: Sequence[Query], task: str, journal: Journal) -> list[Prediction]:
    """The predictions at one strength. `journal` must belong to this adapter."""
    with adapter.at(w):
        return predict(adapter.backbone, queries, f"{task}, w = {w:g}", journal_for(queries, journal / f"w={w}"))


def predict_both(
    adapter: Adapter, w: float, queries: Sequence[Query], task: str, journal: Journal
) -> tuple[list[Prediction], list[Prediction]]:
    """The base model's predictions, and those at strength w."""
    return predict_at(adapter, 0.0, queries, task, journal), predict_at(adapter, w, queries, task, journal)


def paired_accuracy(base: Sequence[Answer], tuned: Sequence[Answer]) -> Paired:
    """The right answers of two models, to the queries that `tuned` answers."""
    before = Answers(base).predictions
    return Paired.of((before[row.uid, row.condition].correct, row.correct) for row in tuned)


def judge(items: Sequence[Item], base: Sequence[Prediction], tuned: Sequence[Prediction]) -> VectorEvaluation:
    both = Answers(base), Answers(tuned)
    pools = grouped(items, lambda item: item.extra.get("pool"))
    by_pool = {name: compare(pool, *both) for name, pool in pools.items()}
    return VectorEvaluation(measure(items, base), measure(items, tuned), compare(items, *both), by_pool)

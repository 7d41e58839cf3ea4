"""Scores the report data, once, for the base model and the chosen strength."""

from collections.abc import Sequence
from dataclasses import dataclass

from mogr.data.item import Item
from mogr.data.pool import grouped
from mogr.journal import Journal
from mogr.measure.distraction import Answers, Comparison, Measures, compare, measure
from mogr.measure.scoring import Prediction, predict
from mogr.measure.statistics import Paired, Rate
from mogr.models.adapter import Adapter
from mogr.models.backbone import Query


@dataclass(frozen=True)
class Verdict:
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


@dataclass(frozen=True)
class Standing:
    """One method's results in a comparison."""

    setting: dict[str, float]
    """As chosen on the selection data."""
    own: Measures
    """Its distraction is over the items that the method solves itself."""
    paired: Comparison
    capability: dict[str, Paired]
    """Right answers on each benchmark's report slice."""
    unreadable: int
    seconds: float | None
    """For one answer under `vt`, with the image already encoded."""


def predict_both(
    adapter: Adapter, w: float, queries: Sequence[Query], task: str, journal: Journal
) -> tuple[list[Prediction], list[Prediction]]:
    def at(strength: float) -> list[Prediction]:
        with adapter.at(strength):
            return predict(adapter.backbone, queries, f"{task}, w = {strength:g}", journal / f"w={strength}")

    return at(0.0), at(w)


def judge(items: Sequence[Item], base: Sequence[Prediction], tuned: Sequence[Prediction]) -> Verdict:
    both = Answers(base), Answers(tuned)
    pools = grouped(items, lambda item: item.extra.get("pool"))
    by_pool = {name: compare(pool, *both) for name, pool in pools.items()}
    return Verdict(measure(items, base), measure(items, tuned), compare(items, *both), by_pool)

"""Gives every method the same treatment: its setting chosen on selection data, then one scoring of the report data."""

import hashlib
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import mean
from typing import Any, NamedTuple

from mogr.baselines.methods import Method, Setting, Vector
from mogr.baselines.results import MethodResult
from mogr.data.item import Item
from mogr.evaluation.distraction import Answers, compare, measure
from mogr.evaluation.replies import Answer, Unreadable
from mogr.evaluation.scoring import Prediction, distraction_queries, map_windows
from mogr.models.backbone import Query
from mogr.runs.journal import Journal
from mogr.vector.capability import Benchmark, grounded_queries
from mogr.vector.choice import SelectionPredictions, SweepPoint, best_within_budget, budget_for, choose
from mogr.vector.config import ChoiceSettings
from mogr.vector.results import journal_for, paired_accuracy

Timed = tuple[list[int | None], float]
"""One query's pick under each setting, and the seconds that they took."""


class Sheet(NamedTuple):
    """One method's answers to some queries."""

    predictions: list[list[Answer]]
    """For each setting."""
    seconds: float | None
    """For a `vt` query."""


@dataclass
class BaselineComparison:
    base: Method
    selection: Sequence[Item]
    report: Sequence[Item]
    benchmarks: Sequence[Benchmark]
    rule: ChoiceSettings
    recipe: str | None
    """The vector's, which decides whether the accuracy budget allows for noise."""
    journal: Journal
    notes: list[str] = field(default_factory=list)
    """Why the vector got its w."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """Every method's answers to the report split."""
    done: dict[str, list[Timed]] = field(default_factory=dict)

    def enter(self, name: str, method: Method) -> MethodResult:
        """Choose the method's setting, and score it on the report data."""
        setting = self._chosen(name, method)
        queries = distraction_queries(self.report)
        (base,), _ = self._sheet("base", self.base, [{}], queries, "test")
        (own,), seconds = self._sheet(name, method, [setting], queries, "test")
        before, after = {}, {}
        for number, benchmark in enumerate(self.benchmarks):
            asked, stage = grounded_queries(benchmark.report), f"benchmark{number} report"
            (before[benchmark.name],), _ = self._sheet("base", self.base, [{}], asked, stage)
            (after[benchmark.name],), _ = self._sheet(name, method, [setting], asked, stage)
        answers = Answers(own)
        self.rows += [
            {
                "method": name,
                "uid": item.uid,
                "condition": condition,
                "predicted": answers.get(item, condition).predicted,
            }
            for item, condition in queries
        ]

        def standing(test: Sequence[Answer], slices: dict[str, list[Answer]]) -> MethodResult:
            paired = compare(self.report, Answers(base), Answers(test))
            capability = {benchmark: paired_accuracy(before[benchmark], rows) for benchmark, rows in slices.items()}
            unreadable = sum(row.predicted is None for rows in (test, *slices.values()) for row in rows)
            return MethodResult(setting, measure(self.report, test), paired, capability, unreadable, seconds)

        whole = standing(own, after)
        if not whole.unreadable:
            return whole
        readable = standing(_readable(own), {benchmark: _readable(rows) for benchmark, rows in after.items()})
        return replace(whole, readable_only=readable)

    def _chosen(self, name: str, method: Method) -> Setting:
        if len(settings := method.settings) == 1:
            return settings[0]
        (base,) = self._on_selection("base", self.base)
        # A setting that is no strength takes its place in the list for w, so that a tie goes to the weakest.
        points = [
            SweepPoint.of(setting.get("w", at), self.selection, base, own)
            for at, (setting, own) in enumerate(zip(settings, self._on_selection(name, method), strict=True))
        ]
        if isinstance(method, Vector):
            choice = choose(points, self.rule, self.recipe)
            self.notes.append(f"{name}: {choice.reason}")
            return {"w": choice.w}
        untouched = SweepPoint.of(0, self.selection, base, base)
        return settings[int(best_within_budget(points, untouched, budget_for(self.rule, self.recipe)).w)]

    def _on_selection(self, name: str, method: Method) -> list[SelectionPredictions]:
        """The method's predictions on the selection data, for each of its settings."""
        settings = method.settings
        split = self._sheet(name, method, settings, distraction_queries(self.selection), "selection").predictions
        slices = {
            each.name: self._sheet(
                name, method, settings, grounded_queries(each.selection), f"benchmark{number} selection"
            )
            for number, each in enumerate(self.benchmarks)
        }
        return [
            SelectionPredictions(split[at], {benchmark: sheet.predictions[at] for benchmark, sheet in slices.items()})
            for at in range(len(settings))
        ]

    def _sheet(
        self, name: str, method: Method, settings: Sequence[Setting], queries: Sequence[Query], stage: str
    ) -> Sheet:
        """A condition at a time, so that `vt` is timed alone and the base model's answers are read back."""
        predictions: list[list[Answer]] = [[] for _ in settings]
        seconds = None
        for condition in dict.fromkeys(condition for _, condition in queries):
            asked = [query for query in queries if query[1] == condition]
            if condition in method.conditions:
                rows = self._timed(name, method, settings, asked, stage)
            else:
                plain = self._timed("base", self.base, [{}], asked, stage)
                rows = [(picks * len(settings), took) for picks, took in plain]
            seconds = mean(took for _, took in rows) if condition == "vt" else seconds
            for (item, _), (picks, _) in zip(asked, rows, strict=True):
                for found, pick in zip(predictions, picks, strict=True):
                    if pick is None:
                        found.append(Unreadable(item.uid, condition))
                    else:
                        found.append(Prediction(item.uid, condition, "", [], [], pick, item.is_right(pick), None))
        return Sheet(predictions, seconds)

    def _timed(
        self, name: str, method: Method, settings: Sequence[Setting], queries: Sequence[Query], stage: str
    ) -> list[Timed]:
        def work(window: list[Query]) -> list[Timed]:
            method.backbone.prompts(window)  # Encode the images first, or the first method would pay for all.
            start = time.perf_counter()
            picks = method.answer(window, settings)
            took = (time.perf_counter() - start) / len(window)
            return [(row, took) for row in picks]

        task = f"{name}, {stage}, {queries[0][1]}"
        if task not in self.done:
            # A rerun may try other settings or benchmarks, and must not read back the answers of the earlier ones.
            tried = hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]
            self.done[task] = map_windows(work, queries, task, journal_for(queries, self.journal / name / tried))
        return self.done[task]


def _readable(answers: Sequence[Answer]) -> list[Answer]:
    return [row for row in answers if row.predicted is not None]

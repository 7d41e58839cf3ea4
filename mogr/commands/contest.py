"""Gives every method the same treatment: its setting chosen on selection data, then one scoring of the report data."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import mean
from typing import Any, NamedTuple

from mogr.commands.baselines import Method, Setting, Vector
from mogr.data.item import Item
from mogr.journal import Journal
from mogr.measure.distraction import Answers, compare, measure
from mogr.measure.scoring import Prediction, distraction_queries, map_windows
from mogr.measure.statistics import Paired, Rate
from mogr.models.backbone import Query
from mogr.models.conditions import grounded_condition
from mogr.vector.capability import Benchmark
from mogr.vector.choice import SweepPoint, best_within_budget, choose
from mogr.vector.settings import ChoiceSettings
from mogr.vector.verdict import Standing

Timed = tuple[list[int | None], float]
"""One query's pick under each setting, and the seconds that they took."""


class Sheet(NamedTuple):
    """One method's answers to some queries."""

    predictions: list[list[Prediction]]
    """For each setting, without the unreadable replies."""
    seconds: float | None
    """For a `vt` query."""


@dataclass
class Contest:
    base: Method
    selection: Sequence[Item]
    report: Sequence[Item]
    benchmarks: Sequence[Benchmark]
    rule: ChoiceSettings
    journal: Journal
    rows: list[dict[str, Any]] = field(default_factory=list)
    """Every method's answers to the report split."""
    done: dict[str, list[Timed]] = field(default_factory=dict)

    def enter(self, name: str, method: Method) -> Standing:
        setting = self._chosen(name, method)
        queries = distraction_queries(self.report)
        (base,), _ = self._sheet("base", self.base, [{}], queries, "test")
        (own,), seconds = self._sheet(name, method, [setting], queries, "test")
        capability, unreadable = {}, len(queries) - len(own)
        for number, benchmark in enumerate(self.benchmarks):
            asked, stage = _grounded(benchmark.report), f"benchmark{number} report"
            before = Answers(self._sheet("base", self.base, [{}], asked, stage).predictions[0])
            (after,), _ = self._sheet(name, method, [setting], asked, stage)
            pairs = ((before.predictions[row.uid, row.condition].correct, row.correct) for row in after)
            capability[benchmark.name] = Paired.of(pairs)
            unreadable += len(asked) - len(after)
        picked = {(row.uid, row.condition): row.predicted for row in own}
        self.rows += [
            {"method": name, "uid": item.uid, "condition": condition, "predicted": picked.get((item.uid, condition))}
            for item, condition in queries
        ]
        paired = compare(self.report, Answers(base), Answers(own))
        return Standing(setting, measure(self.report, own), paired, capability, unreadable, seconds)

    def _chosen(self, name: str, method: Method) -> Setting:
        if len(settings := method.settings) == 1:
            return settings[0]
        points = self._points(name, method)
        if isinstance(method, Vector):
            return {"w": choose(points, self.rule, method.aim).w}
        (base,) = self._points("base", self.base)
        return settings[int(best_within_budget(points, base, self.rule.max_cost).w)]

    def _points(self, name: str, method: Method) -> list[SweepPoint]:
        """A setting that is no strength takes its place in the list for w, so that a tie goes to the weakest."""
        settings = method.settings
        pool = self._sheet(name, method, settings, distraction_queries(self.selection), "selection").predictions
        guards = {
            each.name: self._sheet(name, method, settings, _grounded(each.selection), f"benchmark{number} selection")
            for number, each in enumerate(self.benchmarks)
        }
        return [
            SweepPoint.of(
                setting.get("w", at),
                self.selection,
                pool[at],
                {guard: Rate.of(row.correct for row in sheet.predictions[at]) for guard, sheet in guards.items()},
            )
            for at, setting in enumerate(settings)
        ]

    def _sheet(
        self, name: str, method: Method, settings: Sequence[Setting], queries: Sequence[Query], stage: str
    ) -> Sheet:
        """A condition at a time, so that `vt` is timed alone and the base model's answers are read back."""
        predictions: list[list[Prediction]] = [[] for _ in settings]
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
                    if pick is not None:
                        right = pick == item.correct_index
                        found.append(Prediction(item.uid, condition, "", [], [], pick, right, None))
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
            self.done[task] = map_windows(work, queries, task, self.journal / task)
        return self.done[task]


def _grounded(items: Sequence[Item]) -> list[Query]:
    return [(item, grounded_condition(item)) for item in items]

"""Treats every method alike: its setting is chosen on the selection data, and then it is tested once."""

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
from mogr.data.pool import grouped
from mogr.evaluation.distraction import Answers, compare, measure
from mogr.evaluation.journals import journal_for
from mogr.evaluation.outcomes import Answer, Unreadable
from mogr.evaluation.scoring import Prediction, distraction_queries, map_windows
from mogr.models.conditions import Query
from mogr.runs.journal import Journal
from mogr.vector.capability import Benchmark, grounded_queries
from mogr.vector.choice import best_within_budget, budget_for, sweep_with
from mogr.vector.config import ChoiceSettings
from mogr.vector.guarded_choice import choose_guarded, guard_for
from mogr.vector.results import paired_accuracy

TimedPicks = tuple[list[int | None], float]
"""One query's pick under each setting, and the seconds that they took."""


class _MethodAnswers(NamedTuple):
    """One method's answers to some queries."""

    predictions: list[list[Answer]]
    """The answers under each setting."""
    seconds: float | None
    """The time for one `vt` query."""


@dataclass
class BaselineComparison:
    """Scores one method after another against the base model, on the same selection and test items."""

    base: Method
    selection: Sequence[Item]
    test: Sequence[Item]
    benchmarks: Sequence[Benchmark]
    choice_settings: ChoiceSettings
    recipe: str | None
    """The name of the vector's recipe, which decides whether the accuracy budget allows for noise."""
    journal: Journal
    notes: list[str] = field(default_factory=list)
    """Sentences that say why the vector got its w."""
    warnings: list[str] = field(default_factory=list)
    """Sentences that say how the transfer checks moved that w."""
    rows: list[dict[str, Any]] = field(default_factory=list)
    """Every method's answers on the test split."""
    _done: dict[str, list[TimedPicks]] = field(default_factory=dict)

    def evaluate(self, name: str, method: Method) -> MethodResult:
        """Choose a method's setting on the selection data, and return its results on the test data.

        Args:
            name: The method's name in the results.
            method: The method.
        """
        setting = self._chosen(name, method)
        queries = distraction_queries(self.test)
        (base,), _ = self._answers("base", self.base, [{}], queries, "test")
        (own,), seconds = self._answers(name, method, [setting], queries, "test")
        before, after = {}, {}
        for benchmark in self.benchmarks:
            asked, stage = grounded_queries(benchmark.report), f"{benchmark.name} test"
            (before[benchmark.name],), _ = self._answers("base", self.base, [{}], asked, stage)
            (after[benchmark.name],), _ = self._answers(name, method, [setting], asked, stage)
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

        def result_of(rows: Sequence[Answer], slices: dict[str, list[Answer]]) -> MethodResult:
            paired = compare(self.test, Answers(base), Answers(rows))
            capability = {benchmark: paired_accuracy(before[benchmark], each) for benchmark, each in slices.items()}
            unreadable = sum(row.predicted is None for each in (rows, *slices.values()) for row in each)
            pools = grouped(self.test, lambda item: item.extra.get("pool"))
            by_pool = {name: compare(pool, Answers(base), Answers(rows)) for name, pool in pools.items()}
            return MethodResult(setting, measure(self.test, rows), paired, capability, unreadable, seconds, by_pool)

        whole = result_of(own, after)
        if not whole.unreadable:
            return whole
        readable = result_of(_readable(own), {benchmark: _readable(rows) for benchmark, rows in after.items()})
        return replace(whole, readable_only=readable)

    def base_answers(self, items: Sequence[Item], stage: str) -> Answers:
        """Return the base model's answers to the `items` of one `stage`, which is `selection` or `test`."""
        return Answers(self._answers("base", self.base, [{}], distraction_queries(items), stage).predictions[0])

    def _chosen(self, name: str, method: Method) -> Setting:
        if len(settings := method.settings) == 1:
            return settings[0]

        def answer(queries: Sequence[Query], stage: str) -> list[list[Answer]]:
            base = self._answers("base", self.base, [{}], queries, stage)
            return [*base.predictions, *self._answers(name, method, settings, queries, stage).predictions]

        # A setting that is no strength takes its position in the list for w, so that a tie goes to the weakest.
        strengths = [setting.get("w", at) for at, setting in enumerate(settings)]
        base, points = sweep_with(answer, strengths, self.selection, self.benchmarks)
        if isinstance(method, Vector):
            known = self.base_answers(self.selection, "selection")
            guard = guard_for(self.choice_settings, self.recipe, method.adapter, self.selection, known, self.journal)
            choice = choose_guarded(points, self.choice_settings, self.recipe, guard)
            self.warnings += choice.warnings
            self.notes.append(f"The vector's w was chosen as follows. {choice.reason}")
            return {"w": choice.w}
        if not method.held_to_budget:
            best = min(
                points, key=lambda at: (at.paired.v_distraction.tuned.count, at.paired.t_distraction.tuned.count)
            )
            return settings[int(best.w)]
        return settings[int(best_within_budget(points, base, budget_for(self.choice_settings, self.recipe)).w)]

    def _answers(
        self, name: str, method: Method, settings: Sequence[Setting], queries: Sequence[Query], stage: str
    ) -> _MethodAnswers:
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
        return _MethodAnswers(predictions, seconds)

    def _timed(
        self, name: str, method: Method, settings: Sequence[Setting], queries: Sequence[Query], stage: str
    ) -> list[TimedPicks]:
        def work(window: list[Query]) -> list[TimedPicks]:
            method.backbone.prompts(window)  # Encode the images first, or the first method would pay for all.
            start = time.perf_counter()
            picks = method.answer(window, settings)
            took = (time.perf_counter() - start) / len(window)
            return [(row, took) for row in picks]

        task = f"{name}, {stage}, {queries[0][1]}"
        if task not in self._done:
            # A rerun may try other settings or benchmarks, and must not read back the answers of the earlier ones.
            tried = hashlib.sha256(json.dumps(settings).encode()).hexdigest()[:16]
            self._done[task] = map_windows(work, queries, task, journal_for(queries, self.journal / name / tried))
        return self._done[task]


def _readable(answers: Sequence[Answer]) -> list[Answer]:
    return [row for row in answers if row.predicted is not None]

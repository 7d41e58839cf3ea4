"""The cells that each kind of run gives to the tables across runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from mogr.evaluation.distraction import turns_wrong
from mogr.stats import Paired, Rate
from mogr.studies import measures
from mogr.studies.cross_tables import Measurement
from mogr.studies.labels import RunLabels, caption_seed
from mogr.studies.loaded_runs import LoadedRuns
from mogr.studies.measured import Measured, mean_of
from mogr.studies.measures import Measure
from mogr.studies.observations import ScoredItem, group_by
from mogr.studies.stored_runs import StoredRun, reading, stored_paired, stored_rate

LABELS = {"v": "vision", "t": "text"}
Part = TypeVar("Part")
ORIGINAL = "original options"

Json = dict[str, Any]
Cells = Iterable[tuple[Measure, str, Measured | None]]
"""Cells, each with its table and its column. None stands for a rate over no items."""


def measurements(loaded: LoadedRuns) -> list[Measurement]:
    """Return the cells of all the runs."""
    labels, found = loaded.labels, []
    controls = _controls(loaded.by_run, labels)
    readers = {"train-vector": _train_vector, "compare": _compare, "intervene": _intervene}
    readers |= {"audit": _audit, "debias": _audit}
    for run in loaded.runs:
        with reading(run.folder):
            if run.command == "evaluate" and run not in controls:
                found += _evaluate(run, labels, loaded.by_run[run])
            elif run.command in readers:
                found += readers[run.command](run, labels)
    return found


def _controls(runs: Mapping[StoredRun, Sequence[ScoredItem]], labels: RunLabels) -> set[StoredRun]:
    """Return the runs on placebos, and those on degraded images that have an intact run. Both have own tables."""

    def what(run: StoredRun) -> object:
        return labels.backbone(run), labels.setup(run), run.record["data_hash"], run.record.get("adapter_hash")

    intact = [what(run) for run in runs if not _degradation(run)]
    placebos = {run for run, scored in runs.items() if len({each.item.placebo for each in scored}) > 1}
    return placebos | {run for run in runs if _degradation(run) and what(run) in intact}


def _degradation(run: StoredRun) -> dict[str, str]:
    usual = {"blur": 0, "downscale": 1}
    return {name: f"{run.settings[name]:g}" for name in usual if run.settings.get(name, usual[name]) != usual[name]}


def _row(run: StoredRun, labels: RunLabels, cells: Cells, **row: Any) -> list[Measurement]:
    """Return the cells as one row's measurements. By default the row is that of the run's only VLM."""
    if "model" not in row:
        row |= {"model": labels.backbone(run), "setup": labels.setup(run) | _degradation(run)}
    return [Measurement(measure, column, cell, labels.folder(run), **row) for measure, column, cell in cells if cell]


def _rate(stored: Json | None, p_value: float | None = None) -> Measured | None:
    return Measured.rate(stored_rate(stored), p_value) if stored else None


def _by_pool(benchmark: str, pools: Mapping[str, Part]) -> dict[str, Part]:
    """Pools differ in their kind of caption, so each is a benchmark of its own."""
    return {f"{benchmark}, {pool}" if len(pools) > 1 else benchmark: part for pool, part in pools.items()}


def _evaluate(run: StoredRun, labels: RunLabels, scored: Sequence[ScoredItem]) -> list[Measurement]:
    benchmark = labels.benchmark(run)
    if paired := run.results.get("paired"):
        column = labels.column(benchmark, run.record["data_hash"])  # Here a seed is the vector's, not the captions'.
        return _beside_base(run, labels, {column: paired}, {}, method="vector", **labels.vector(run)._asdict())
    # The rates are counted anew, since an earlier mogr left unreadable replies out of those that it stored.
    pools = _by_pool(benchmark, group_by(scored, lambda each: each.item.pool or "none"))
    cells = [cell for column, own in pools.items() for cell in _accuracies(own, column)]
    cells.append((measures.CIRCULAR_ACCURACY, benchmark, _rate((run.results.get("circular_accuracy") or {}).get("v"))))
    if run.settings["adapter"]:  # Its distraction is only shown paired, since it may fall by solving fewer items.
        return _row(run, labels, cells, method="vector", **labels.vector(run)._asdict())
    cells += [cell for column, own in pools.items() for cell in _distractions(own, column)]
    return _row(run, labels, cells, seed=caption_seed(run))


def _accuracies(scored: Sequence[ScoredItem], column: str) -> Cells:
    for kind, label in LABELS.items():
        grounding = Rate.of(right[kind] for item, right in scored if item.label == label and kind in right)
        yield measures.GROUNDING[kind], column, Measured.rate(grounding)
    yield measures.ACCURACY, column, Measured.rate(Rate.of(right["vt"] for _, right in scored if "vt" in right))


def _distractions(scored: Sequence[ScoredItem], column: str) -> Cells:
    def distraction(own: Sequence[ScoredItem], kind: str) -> Measured | None:
        return Measured.rate(Rate.of(turns_wrong(right[kind], right["vt"]) for _, right in own if right[kind]))

    for kind, label in LABELS.items():
        own = [each for each in scored if each.item.label == label and {kind, "vt"} <= each.right.keys()]
        yield measures.DISTRACTION[kind], column, distraction(own, kind)
        domains = sorted(group_by(own, lambda each: each.item.domain or "none").items())
        for domain, part in [("all", own), *domains] if len(domains) > 1 else []:
            yield measures.DOMAIN_DISTRACTION[kind], f"{column}: {domain}", distraction(part, kind)
        if kind == "v":
            fixed = Measured.rate(Rate.of(right["vt"] for _, right in own if not right["v"]))
            net = Measured.change(Paired.of((right["v"], right["vt"]) for _, right in own))
            for name, cell in (("broken", distraction(own, kind)), ("fixed", fixed), ("net change", net)):
                yield measures.BROKEN_AND_FIXED, f"{column}: {name}", cell


def _beside_base(run: StoredRun, labels: RunLabels, tests: Json, capability: Json, **row: Any) -> list[Measurement]:
    """Return the base model's row and a method's, from the stored comparisons by column."""

    def cells(side: str) -> Cells:
        def rate(paired: Json) -> Measured | None:
            return _rate(paired[side], paired["p_value"] if side == "tuned" else None)

        for column, comparison in tests.items():
            for kind in "vt":
                yield measures.METHOD_DISTRACTION[kind], column, rate(comparison[f"{kind}_distraction"])
            if side == "tuned" and (accuracy := comparison["accuracy"].get("vt")):
                yield measures.METHOD_ACCURACY, column, Measured.change(stored_paired(accuracy))
        for name, paired in capability.items():
            column = labels.column(name, run.record["capability_hash"], paired["base"]["total"])
            yield measures.CAPABILITY, column, rate(paired)
            if side == "tuned":
                yield measures.CAPABILITY_CHANGE, column, Measured.change(stored_paired(paired))

    return [*_row(run, labels, cells("base"), method="base"), *_row(run, labels, cells("tuned"), **row)]


def _test_split(run: StoredRun, labels: RunLabels, result: Json) -> Json:
    """An adapter's training questions are left out of the split, so its size is part of what it is."""
    size = result["paired"]["accuracy"]["vt"]["base"]["total"]
    name = labels.column(f"{labels.benchmark(run)}, test split", run.record["data_hash"], size)
    return _by_pool(name, result.get("paired_by_pool") or {"": result["paired"]})


def _train_vector(run: StoredRun, labels: RunLabels) -> list[Measurement]:
    results, vector = run.results, labels.vector(run)._asdict()
    accuracies = {name: each["paired"]["accuracy"] for name, each in results["capability"].items()}
    capability = {name: each.get("v") or each["t"] for name, each in accuracies.items()}
    found = _beside_base(run, labels, _test_split(run, labels, results["test"]), capability, method="vector", **vector)
    for point in results["sweep"]:
        column = f"{point['w']:g}"
        if "paired" in point:
            cell = _rate(point["paired"]["v_distraction"]["tuned"])
            found += _row(run, labels, [(measures.SWEEP_DISTRACTION, column, cell)], **vector)
        scores = list(filter(None, map(_rate, point["capability"].values() or [point["accuracy"]])))
        cell = replace(mean_of(scores), deviation=None) if len(scores) > 1 else next(iter(scores), None)
        on = {"accuracy on": ", ".join(point["capability"]) or "the selection split"}
        row = vector | {"method_settings": vector["method_settings"] | on}
        found += _row(run, labels, [(measures.SWEEP_ACCURACY, column, cell)], **row)
    return found


def _compare(run: StoredRun, labels: RunLabels) -> Iterator[Measurement]:
    tests = {name: _test_split(run, labels, result) for name, result in run.results["methods"].items()}
    for name, result in run.results["methods"].items():
        if name == "base":
            continue
        chosen = ", ".join(f"{setting} = {value:g}" for setting, value in result["setting"].items())
        row: Json = {"method_settings": labels.method(run), "chosen": chosen}
        if name == "vector":
            vector = labels.vector(run)
            row = vector._asdict() | {"chosen": vector.chosen or (chosen if run.settings["w"] is None else "")}
        yield from _beside_base(run, labels, tests[name], {}, method=name, **row)
        if chosen and name != "vector":  # No column of these tables says on which data the setting was chosen.
            row["method_settings"] = row["method_settings"] | {"chosen on": labels.benchmark(run)}
        yield from _beside_base(run, labels, {}, result["capability"], method=name, **row)


def _intervene(run: StoredRun, labels: RunLabels) -> Iterator[Measurement]:
    settings = {"data": labels.benchmark(run), "seed": str(run.settings["seed"]), **labels.method(run)}
    if run.settings["adapter"]:
        vector = labels.vector(run)
        settings |= vector.method_settings | {"training seed": str(vector.seed)}
    for outcome in run.results["grid"]:
        columns = {"recovery": _rate(outcome["recovery"], outcome["p_value"]), "damage": _rate(outcome["damage"])}
        columns |= {"v-distraction": _rate(outcome["v_distraction"]), "text accuracy": _rate(outcome["text_accuracy"])}
        method = outcome["edit"] if outcome["layer"] is None else f"{outcome['edit']}, layer {outcome['layer']}"
        cells = [(measures.EDITS, column, cell) for column, cell in columns.items()]
        # One layer's number means something else in each backbone, so there is no mean over them.
        yield from _row(run, labels, cells, method=method, method_settings=settings, is_backbone=False)


def _audit(run: StoredRun, labels: RunLabels) -> Iterator[Measurement]:
    benchmark = labels.benchmark(run)
    yield from _bias(run, labels, benchmark, run.results.get("before", run.results), method=ORIGINAL)
    for selector, bias in run.results.get("by_selector", {}).items():
        row = {"method": selector, "method_settings": labels.method(run), "seed": run.settings["seed"]}
        yield from _bias(run, labels, benchmark, bias, **row)


def _bias(run: StoredRun, labels: RunLabels, column: str, bias: Json, **row: Any) -> Iterator[Measurement]:
    def cells(scores: Json) -> Cells:
        yield from ((measure, column, _rate(scores.get(name))) for name, measure in measures.AUDITED.items())
        rate, low, high = (scores["vo"][name] - scores["vo"]["chance"] for name in ("rate", "low", "high"))
        yield measures.ABOVE_CHANCE, column, Measured(rate, low, high, is_difference=True)

    def listed(cells: Cells, **own: Any) -> list[Measurement]:
        return _row(run, labels, cells, **row | own)

    models = labels.audited(run)
    for given, scores in bias["models"].items():
        model, method = models[given], row["method"]
        # Its scores on options that it helped to make are no evidence, so they go into no mean with the others'.
        if (part := scores.get("took_part_as")) and (run.command == "audit" or method != ORIGINAL):
            method += f" (as their {part})"
        own = {"model": labels.backbone(run, model), "setup": labels.setup(run, model), "method": method}
        yield from listed(cells(scores), **own)
    matcher = f"matcher ({Path(run.settings['matcher']).name})"
    yield from listed(cells({"vo": bias["tricks"]["matcher"]}), model=matcher, setup={}, is_backbone=False)
    if independent := [models[name] for name, scores in bias["models"].items() if not scores.get("took_part_as")]:
        together = ", ".join(sorted({labels.backbone(run, model) for model in independent}))
        setup = {name: value for name, value in labels.setup(run).items() if name != "revision"}
        shares = [(measure, column, _rate(bias[name])) for name, measure in measures.BIAS.items()]
        yield from listed(shares, model=together, setup=setup, is_backbone=False)

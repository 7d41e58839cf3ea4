"""Capability benchmarks, which show what a vector costs. Some rows help to choose w, and others are reported."""

import random
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

from mogr.data.captions import add_captions
from mogr.data.config import DataSettings
from mogr.data.item import Item
from mogr.data.load import load_pool
from mogr.data.media import check_media
from mogr.data.splits import group_keys, make_splits, question_keys
from mogr.errors import MogrError
from mogr.models.conditions import Query, grounded_condition
from mogr.models.presets import find_preset
from mogr.vector.config import ChoiceSettings
from mogr.vector.pool import TrainingPool, media_keys

SEED_BENCH_SAMPLE = 3000
NOT_CHECKED = (
    "Capability was not checked on any benchmark. To see what the vector costs on one, add --capability mmstar."
)


class Benchmark(NamedTuple):
    """The rows of one capability benchmark that are used."""

    name: str
    selection: list[Item]
    """The rows that help to choose w."""
    report: list[Item]
    """The rows that are reported. They get distracting captions, so that distraction is measured on them too."""
    notes: list[str]


def benchmark_items(benchmarks: Sequence[Benchmark]) -> list[Item]:
    """Return every row that is used of the benchmarks."""
    return [item for benchmark in benchmarks for item in (*benchmark.selection, *benchmark.report)]


def benchmark_names(settings: ChoiceSettings, model: str) -> list[str]:
    """Return the benchmarks that the settings name or, if they leave it open, those that this model gets by default."""
    if settings.capability is None:
        preset = find_preset(model)
        return ["mmstar"] if preset and preset.large else []
    return [name for name in settings.capability if name.lower() != "none"]


def grounded_queries(items: Sequence[Item]) -> list[Query]:
    """Return each item as the benchmark asks it, without a distracting caption."""
    return [(item, grounded_condition(item)) for item in items]


def load_benchmarks(settings: ChoiceSettings, pool: TrainingPool, trained_on: Collection[str] = ()) -> list[Benchmark]:
    """Load the capability benchmarks, without the rows that would leak.

    No row shares a question, image or passage with the training split. Nor does a row that helps to choose w share one
    with the test split, or a reported row with the selection split.

    Args:
        settings: They name the benchmarks, and say how many rows are used and in which order.
        pool: The data that the vector is trained, chosen and tested on.
        trained_on: For a vector from another run, the keys of its training questions and media.
    """
    benchmarks = [load_benchmark(name, settings) for name in settings.capability or ()]
    if len({benchmark.name for benchmark in benchmarks}) < len(benchmarks):
        raise MogrError("two capability benchmarks have the same file name: rename one, or give its folder")
    return [_without_overlap(benchmark, pool, trained_on) for benchmark in benchmarks]


def load_benchmark(source: str, settings: ChoiceSettings) -> Benchmark:
    """Load one benchmark, and divide it into the rows that help to choose w and those that are reported.

    Args:
        source: Anything that `--data` takes.
        settings: They say how many rows are used and in which order. If they are a command's, their `skip_broken` and
            `ignore_columns` apply to the benchmark too.
    """
    reading = settings if isinstance(settings, DataSettings) else DataSettings()
    try:
        pool = load_pool(reading.for_source(source))
    except MogrError as error:
        raise MogrError(f"capability benchmark {source}: {error}\nTo go without one, pass --capability none") from error
    name = Path(source).name
    notes = [f"{name}: {note}" for note in pool.notes]
    items = [item for item in pool.items if item.images] or pool.items
    if left_out := len(pool.items) - len(items):
        notes.append(f"{name}: {left_out:,} rows without an image are not used.")
    if len(items) < 2:
        raise MogrError(f"capability benchmark {source} needs at least two questions")

    rows, rng = min(cast(int, settings.capability_rows), len(items) // 2), random.Random(settings.split_seed)
    if settings.capability_order == "paper":
        if pool.format == "seed-bench":
            items = rng.sample(items, min(len(items), max(SEED_BENCH_SAMPLE, 2 * rows)))
        selection, report = items[:rows], items[rows : 2 * rows]
    else:
        halves = make_splits(_sample_by_category(items, 2 * rows, rng), {"val": 0.5, "test": 0.5}, settings.split_seed)
        selection, report = ([item for item in halves if item.split == half] for half in ("val", "test"))
    if not selection or not report:
        raise MogrError(f"capability benchmark {source} needs questions on at least two images")
    check_media([*selection, *report])
    return Benchmark(name, selection, [_with_distracting_caption(item, settings.split_seed) for item in report], notes)


def _without_overlap(benchmark: Benchmark, pool: TrainingPool, trained_on: Collection[str]) -> Benchmark:
    def apart_from(split: str, rows: list[Item]) -> list[Item]:
        others = [*pool.split("train"), *pool.split(split)]
        groups = group_keys([*rows, *others])  # Copies of a picture share a key, whatever their bytes.
        taken = {*trained_on, *question_keys(others), *groups[len(rows) :]} - {None}
        keyed = zip(rows, question_keys(rows), media_keys(rows), groups[: len(rows)], strict=True)
        return [item for item, question, media, group in keyed if taken.isdisjoint([question, *media, group])]

    name = benchmark.name
    selection, report = apart_from("test", benchmark.selection), apart_from("val", benchmark.report)
    why = "share a question, image or passage with the data that the vector is trained, chosen or tested on"
    if not selection or not report:
        raise MogrError(f"too many rows of capability benchmark {name} {why}: give another, or --capability none")
    notes = list(benchmark.notes)
    if left_out := len(benchmark.selection) + len(benchmark.report) - len(selection) - len(report):
        notes.append(f"{name}: {left_out:,} rows are left out, since they {why}.")
    return Benchmark(name, selection, report, notes)


def _sample_by_category(items: list[Item], count: int, rng: random.Random) -> list[Item]:
    """Evenly spaced picks from the shuffled items, sorted by category, give each category its share."""
    order = sorted(rng.sample(range(len(items)), len(items)), key=lambda at: str(items[at].extra.get("category")))
    return [items[at] for at in sorted(order[pick * len(items) // count] for pick in range(count))]


def _with_distracting_caption(item: Item, seed: int) -> Item:
    try:
        return add_captions([replace(item, split="test")], seed)[0]
    except MogrError:  # All its options read alike. It still counts toward accuracy.
        return item

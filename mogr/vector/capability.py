"""Benchmarks that guard general ability: one slice helps to choose w, and the other is reported."""

import random
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mogr.data.captions import add_captions
from mogr.data.item import Item
from mogr.data.load import load_pool
from mogr.data.media import check_media
from mogr.data.settings import DataSettings
from mogr.data.splits import make_splits
from mogr.errors import MogrError
from mogr.models.presets import find_preset
from mogr.vector.settings import ChoiceSettings

SEED_BENCH_SAMPLE = 3000


class Benchmark(NamedTuple):
    name: str
    selection: list[Item]
    report: list[Item]
    """With distracting captions, so that distraction is also measured on its real images."""
    notes: list[str]


def benchmark_names(settings: ChoiceSettings, model: str) -> list[str]:
    if settings.capability is None:
        preset = find_preset(model)
        return ["mmstar"] if preset and preset.large else []
    return [name for name in settings.capability if name.lower() != "none"]


def load_benchmarks(settings: ChoiceSettings) -> list[Benchmark]:
    benchmarks = [load_benchmark(name, settings) for name in settings.capability or ()]
    if len({benchmark.name for benchmark in benchmarks}) < len(benchmarks):
        raise MogrError("two capability benchmarks have the same file name: rename one, or give its folder")
    return benchmarks


def load_benchmark(source: str, settings: ChoiceSettings) -> Benchmark:
    try:
        pool = load_pool(DataSettings(data=source))
    except MogrError as error:
        raise MogrError(f"capability benchmark {source}: {error}\nTo go without one, pass --capability none") from error
    name = Path(source).name
    notes = [f"{name}: {note}" for note in pool.notes]
    items = [item for item in pool.items if item.image] or pool.items
    if left_out := len(pool.items) - len(items):
        notes.append(f"{name}: {left_out:,} rows without an image are not used.")
    if len(items) < 2:
        raise MogrError(f"capability benchmark {source} needs at least two questions")

    rows, rng = min(settings.capability_rows, len(items) // 2), random.Random(settings.split_seed)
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
    return Benchmark(name, selection, [_distracted(item, settings.split_seed) for item in report], notes)


def _sample_by_category(items: list[Item], count: int, rng: random.Random) -> list[Item]:
    """Evenly spaced picks from the shuffled items, sorted by category, give each category its share."""
    order = sorted(rng.sample(range(len(items)), len(items)), key=lambda at: str(items[at].extra.get("category")))
    return [items[at] for at in sorted(order[pick * len(items) // count] for pick in range(count))]


def _distracted(item: Item, seed: int) -> Item:
    try:
        return add_captions([replace(item, split="test")], seed)[0]
    except MogrError:  # All its options read alike. It still counts toward accuracy.
        return item

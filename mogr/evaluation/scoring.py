"""Asks a backbone each question and reads its letter."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import torch

from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.evaluation.outcomes import Prediction
from mogr.models.backbone import Backbone, Query
from mogr.models.conditions import grounded_condition, lacking
from mogr.progress import progress_bar
from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.runs.processes import process_group

WINDOW_MEDIA = 24
WINDOW_QUERIES = 512
OTHER_WINDOWS = (
    "this run was begun on another copy of the data, whose images are filed differently: resume it with the --data "
    "that it was begun with, or start again with --overwrite"
)


def queries_for(items: Sequence[Item], conditions: Sequence[str]) -> list[Query]:
    """Each item under each of the conditions that it has the image and caption for."""
    return [(item, condition) for item in items for condition in conditions if not lacking(item, condition)]


def distraction_queries(items: Sequence[Item]) -> list[Query]:
    """The two conditions that distraction needs: the grounded modality alone, and both."""
    return [query for item in items for query in queries_for([item], [grounded_condition(item), "vt"])]


def score(backbone: Backbone, items: Sequence[Item], conditions: Sequence[str] = ("v", "t", "vt")) -> list[Prediction]:
    """A prediction for each item and each condition that the item can be shown under."""
    return predict(backbone, queries_for(items, conditions.split(",") if isinstance(conditions, str) else conditions))


def predict(
    backbone: Backbone, queries: Sequence[Query], task: str = "Scoring", journal: Journal = NO_JOURNAL
) -> list[Prediction]:
    """A prediction for each query, in order."""

    def work(window: list[Query]) -> list[dict[str, Any]]:
        return [*map(vars, predict_window(backbone, window))]

    predictions = [Prediction(**row) for row in map_windows(work, queries, task, journal, backbone.lockstep)]
    if [(row.uid, row.condition) for row in predictions] != [(item.uid, condition) for item, condition in queries]:
        raise MogrError(OTHER_WINDOWS)
    return predictions


def encode_ahead(backbone: Backbone, queries: Sequence[Query], task: str) -> None:
    """Fill the feature cache, so that bad input shows now."""
    if backbone.encoder.cache.max_bytes:
        map_windows(lambda window: [*map(len, backbone.prompts(window))], queries, task)


def map_windows(
    work: Callable[[list[Query]], Sequence[Any] | torch.Tensor],
    queries: Sequence[Query],
    task: str,
    journal: Journal = NO_JOURNAL,
    lockstep: Callable[[], AbstractContextManager[None]] = nullcontext,
) -> list[Any]:
    """Apply `work`, which gives one result a query, to a few images' queries at a time.

    That bounds memory, keeps the queries on an image together, and lets a rerun batch exactly as before,
    on any number of processes. They share the windows out, and each gets all the results.
    """
    # The plan is stored too: a converted copy of the data merges equal images, and so would be cut elsewhere.
    parts, done = journal.get_or_compute("windows", lambda: list(windows(queries))), {}
    own = process_group().shard(range(len(parts)))
    with progress_bar(task, sum(len(parts[number]) for number in own)) as advance, lockstep():
        for number in own:
            done[number] = journal.get_or_compute(
                str(number), partial(work, [queries[index] for index in parts[number]])
            )
            advance(len(parts[number]))
    results: list[Any] = [None] * len(queries)
    for share in process_group().gather(done):
        for number, found in share.items():
            if len(found) != len(parts[number]):
                raise MogrError(OTHER_WINDOWS)
            for index, result in zip(parts[number], found, strict=True):
                results[index] = result
    return results


def windows(queries: Sequence[Query]) -> Iterator[list[int]]:
    by_media: dict[Any, list[int]] = {}
    for index, (item, _) in enumerate(queries):
        by_media.setdefault(item.media, []).append(index)
    window: list[int] = []
    weight = 0
    for media, indices in by_media.items():
        for start in range(0, len(indices), WINDOW_QUERIES):
            group = indices[start : start + WINDOW_QUERIES]
            if weight >= WINDOW_MEDIA or len(window) + len(group) > WINDOW_QUERIES:
                yield window
                window, weight = [], 0
            window += group
            weight += 4 if queries[group[0]][0].video else bool(media)
    if window:
        yield window


@torch.no_grad()
def predict_window(backbone: Backbone, queries: Sequence[Query]) -> list[Prediction]:
    prompts = backbone.prompts(queries)
    states = backbone.last_states(prompts)
    letters = backbone.letter_logits(states, max(len(item.options) for item, _ in queries)).tolist()
    masses = backbone.letter_mass(states, prompts)
    rows = []
    for (item, condition), prompt, row, mass in zip(queries, prompts, letters, masses, strict=True):
        logits = row[: len(item.options)]
        if not all(map(math.isfinite, logits)):
            raise MogrError(f"the model's logits for {item.uid} are not finite: try --dtype float32 or a smaller w")
        best = logits.index(max(logits))
        prediction = Prediction(
            item.uid, condition, prompt.text, prompt.letter_ids, logits, best, item.is_right(best), mass
        )
        rows.append(prediction)
    return rows

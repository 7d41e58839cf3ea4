"""Puts each question to a backbone, and reads its answer from the logits of the options' labels or words."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, TypeVar

import torch

from mogr.data.item import Item
from mogr.errors import MogrError
from mogr.evaluation.outcomes import Prediction
from mogr.models.backbone import Backbone
from mogr.models.conditions import Query, grounded_condition, lacking
from mogr.models.layouts import Layout, find_layout
from mogr.models.likelihood import option_log_likelihoods
from mogr.progress import progress_bar
from mogr.runs.journal import NO_JOURNAL, Journal
from mogr.runs.processes import process_group

WINDOW_MEDIA = 24
WINDOW_QUERIES = 512
OTHER_WINDOWS = (
    "this run was begun on another copy of the data, whose images are filed differently: resume it with the --data "
    "that it was begun with, or start again with --overwrite"
)

How = TypeVar("How")
"""How an item is asked about. It is usually the name of a condition."""


def queries_for(items: Sequence[Item], conditions: Sequence[str]) -> list[Query]:
    """Return each item paired with each of the conditions for which it has the image and the caption."""
    return [(item, condition) for item in items for condition in conditions if not lacking(item, condition)]


def distraction_queries(items: Sequence[Item]) -> list[Query]:
    """Return each item under the two conditions that distraction needs: its own modality alone, and both."""
    return [query for item in items for query in queries_for([item], [grounded_condition(item), "vt"])]


def score(
    backbone: Backbone,
    items: Sequence[Item],
    conditions: Sequence[str] = ("v", "t", "vt"),
    template: str | Layout | None = None,
) -> list[Prediction]:
    """Ask a model multiple-choice questions, and return the option that it picks for each.

    The pick is the option whose letter has the highest logit as the next token, or whose words are the likeliest
    reply, so no text is generated. Nothing is written to a run folder. To get rates, a report and a run that can be
    resumed, use `mogr.evaluate`.

    Args:
        backbone: The model, as `mogr.load_backbone` returns it. An adapter that is loaded into it applies.
        items: The questions, as `mogr.load_items` returns them or as `mogr.Item` objects of your own.
        conditions: What the model is shown, as a list or separated by commas: any of `v` (the image), `t` (the
            caption), `vt` (both) and `vo` (the image and the options, without the question). An item is skipped under a
            condition that needs an image or a caption that it lacks.
        template: A built-in layout's name, a Jinja file or a `Layout`, in place of the template that the backbone was
            loaded with. A name or a file keeps the backbone's system prompt.

    Returns:
        A `Prediction` for each item and condition, item by item. It has the item's `uid`, the `condition`, the exact
            `prompt`, the options' `logits`, the index `predicted`, and whether that is `correct`.
    """
    queries = queries_for(items, conditions.split(",") if isinstance(conditions, str) else conditions)
    if template is not None and not isinstance(template, Layout):
        template = find_layout(str(template), system_prompt=backbone.layout.system_prompt)
    return predict(backbone, queries, layout=template)


def predict(
    backbone: Backbone,
    queries: Sequence[Query],
    task: str = "Scoring",
    journal: Journal = NO_JOURNAL,
    layout: Layout | None = None,
) -> list[Prediction]:
    """Return a prediction for each query, in order.

    Args:
        backbone: The model.
        queries: The items to ask about, each with its condition.
        task: The label of the progress bar.
        journal: The run's journal, which stores finished work so that the run can be resumed.
        layout: How the questions are worded. By default it is the backbone's.
    """

    def work(window: list[Query]) -> list[dict[str, Any]]:
        return [*map(vars, predict_window(backbone, window, layout))]

    rows = map_windows(work, queries, task, journal, backbone.lockstep, partial(prefetch, backbone))
    predictions = [Prediction(**row) for row in rows]
    if [(row.uid, row.condition) for row in predictions] != [(item.uid, condition) for item, condition in queries]:
        raise MogrError(OTHER_WINDOWS)
    return predictions


def encode_ahead(backbone: Backbone, queries: Sequence[Query], task: str) -> None:
    """Encode the queries' images into the feature cache now, so that a bad one is found before the long work starts."""
    if backbone.encoder.cache.max_bytes:
        ahead = partial(prefetch, backbone)
        map_windows(lambda window: [*map(len, backbone.prompts(window))], queries, task, ahead=ahead)


def prefetch(backbone: Backbone, queries: Sequence[Query]) -> None:
    """Start to read the images that the queries show, while the model is busy. Pass it to `map_windows` as `ahead`."""
    backbone.encoder.prefetch([item for item, condition in queries if condition != "t"])


def map_windows(
    work: Callable[[list[tuple[Item, How]]], Sequence[Any] | torch.Tensor],
    queries: Sequence[tuple[Item, How]],
    task: str,
    journal: Journal = NO_JOURNAL,
    lockstep: Callable[[], AbstractContextManager[None]] = nullcontext,
    ahead: Callable[[list[tuple[Item, How]]], None] = lambda _: None,
) -> list[Any]:
    """Apply `work` to the queries one window at a time, and return its results in the order of the queries.

    A window holds the queries on a few images. That bounds memory, keeps the queries on one image together, and lets a
    rerun batch exactly as before. Several processes share the windows out, and each gets all the results.

    Args:
        work: A function that takes a window's queries and returns one result for each.
        queries: The items, each with its condition.
        task: The label of the progress bar.
        journal: The run's journal, which stores each window's results so that the run can be resumed.
        lockstep: Makes the context that keeps the processes' forward passes in step when the model is sharded.
        ahead: Is given the queries of the window that is about to run and of the next one, and at the end none.
    """
    # The plan is stored too: a converted copy of the data merges equal images, and so would be cut elsewhere.
    parts, done = journal.get_or_compute("windows", lambda: list(windows(queries))), {}
    own = process_group().shard(range(len(parts)))

    def queries_of(*numbers: int) -> list[tuple[Item, How]]:
        return [queries[index] for number in numbers for index in parts[number]]

    def compute(at: int) -> Sequence[Any] | torch.Tensor:
        ahead(queries_of(*own[at : at + 2]))
        return work(queries_of(own[at]))

    with progress_bar(task, sum(len(parts[number]) for number in own)) as advance, lockstep():
        try:
            for at, number in enumerate(own):
                done[number] = journal.get_or_compute(str(number), partial(compute, at))
                advance(len(parts[number]))
        finally:
            ahead([])
    results: list[Any] = [None] * len(queries)
    for shard in process_group().gather(done):
        for number, found in shard.items():
            if len(found) != len(parts[number]):
                raise MogrError(OTHER_WINDOWS)
            for index, result in zip(parts[number], found, strict=True):
                results[index] = result
    return results


def windows(queries: Sequence[tuple[Item, Any]]) -> Iterator[list[int]]:
    """Yield the indices of each window's queries. A window holds a bounded number of images and of queries."""
    by_media: dict[Any, list[int]] = {}
    for index, (item, _) in enumerate(queries):
        by_media.setdefault(item.media, []).append(index)
    window: list[int] = []
    weight = 0
    for indices in by_media.values():
        for start in range(0, len(indices), WINDOW_QUERIES):
            group = indices[start : start + WINDOW_QUERIES]
            if weight >= WINDOW_MEDIA or len(window) + len(group) > WINDOW_QUERIES:
                yield window
                window, weight = [], 0
            window += group
            weight += 4 if queries[group[0]][0].video else len(queries[group[0]][0].images)
    if window:
        yield window


@torch.no_grad()
def predict_window(backbone: Backbone, queries: Sequence[Query], layout: Layout | None = None) -> list[Prediction]:
    """Return a prediction for each query of one window, whose prompts all fit in memory at once."""
    layout = layout or backbone.layout
    prompts, items = backbone.prompts(queries, layouts=[layout] * len(queries)), [item for item, _ in queries]
    masses: Sequence[float | None]
    if layout.in_words:
        scores, tokens = option_log_likelihoods(backbone, items, prompts)
        masses = [None] * len(prompts)
    else:
        states = backbone.last_states(prompts)
        scores = backbone.letter_logits(states, max(len(item.options) for item in items), layout).tolist()
        tokens, masses = [prompt.letter_ids for prompt in prompts], backbone.letter_mass(states, prompts)
    rows = []
    for (item, condition), prompt, row, ids, mass in zip(queries, prompts, scores, tokens, masses, strict=True):
        logits = row[: len(item.options)]
        if not all(map(math.isfinite, logits)):
            raise MogrError(f"the model's logits for {item.uid} are not finite: try --dtype float32 or a smaller w")
        best = logits.index(max(logits))
        rows.append(Prediction(item.uid, condition, prompt.text, ids, logits, best, item.is_right(best), mass))
    return rows

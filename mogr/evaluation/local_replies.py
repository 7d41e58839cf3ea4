"""Has a model that runs here write its replies from cached features, and reads them as an endpoint's are read."""

from collections.abc import Sequence
from typing import Any

from mogr.errors import MogrError
from mogr.evaluation.outcomes import Answer, Unreadable, WrittenAnswer
from mogr.evaluation.replies import read_replies
from mogr.evaluation.scoring import OTHER_WINDOWS, map_windows
from mogr.models.backbone import Backbone
from mogr.models.chat import Reply
from mogr.models.conditions import Query, View
from mogr.models.generation import generate
from mogr.models.layouts import Layout
from mogr.runs.journal import Journal


def write_answers(
    backbone: Backbone, queries: Sequence[Query], max_tokens: int, task: str, journal: Journal, layout: Layout
) -> list[Answer]:
    """Return what the model's greedy reply to each query says, in order. A reasoning model may think first.

    Args:
        backbone: The model.
        queries: The items to ask about, each with its condition.
        max_tokens: The most tokens in one reply, with its thinking.
        task: The label of the progress bar.
        journal: The run's journal, which stores finished work so that the run can be resumed.
        layout: The prompt's layout and its system prompt.
    """

    def put(asked: Sequence[Query], views: Sequence[View]) -> list[tuple[str, Reply]]:
        prompts = backbone.view_prompts(asked, views, reasoning=True)
        return [
            (prompt.text, Reply(written.text.strip(), "cut off" if written.cut_off else "whole"))
            for prompt, written in zip(prompts, generate(backbone, prompts, max_tokens), strict=True)
        ]

    def work(window: list[Query]) -> list[dict[str, Any]]:
        return [*map(vars, read_replies(put, window, layout))]

    rows = map_windows(work, queries, task, journal, backbone.lockstep)
    if [(row["uid"], row["condition"]) for row in rows] != [(item.uid, condition) for item, condition in queries]:
        raise MogrError(OTHER_WINDOWS)
    return [Unreadable(**row) if row["predicted"] is None else WrittenAnswer(**row) for row in rows]

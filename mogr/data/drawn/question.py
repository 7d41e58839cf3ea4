"""A question before its options are given letters."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal, NamedTuple

from mogr.data.drawn.drawing import Mark

OPTION_COUNT = 4

Difficulty = Literal["easy", "medium", "hard"]


@dataclass(frozen=True, slots=True)
class Question:
    task: str
    """What it asks for, whatever the phrasing."""
    text: str
    answer: str
    wrong: tuple[str, ...]


class Scene(NamedTuple):
    marks: Sequence[Mark]
    questions: Sequence[Question]
    """Three or more, each answered by the marks alone."""


def ask(
    rng: Random, task: str, phrasings: Sequence[str], answer: str, rivals: Sequence[str], spare: Sequence[str] = ()
) -> Question:
    """Take the wrong options from `rivals`, and from `spare` if those run out.

    Rivals are values that the picture shows too, where it has any, so that finding an option in it is not enough.
    """
    wrong: list[str] = []
    for values in (rivals, spare):
        unused = [value for value in values if value != answer and value not in wrong]
        wrong += rng.sample(unused, min(len(unused), OPTION_COUNT - 1 - len(wrong)))
    return Question(task, rng.choice(phrasings), answer, tuple(wrong))


def ask_any(rng: Random, task: str, phrasings: Sequence[str], values: Sequence[str]) -> Question:
    """A question whose answer is any one of `values`, for the caller to paint or state."""
    return ask(rng, task, phrasings, rng.choice(values), values)


def draw_count(rng: Random, least: int, most: int) -> tuple[int, list[str]]:
    """A count and its options. The options are drawn first, or the count would tend to be a middle one."""
    start = rng.randint(least, most - OPTION_COUNT + 1)
    run = range(start, start + OPTION_COUNT)
    return rng.choice(run), [str(count) for count in run]

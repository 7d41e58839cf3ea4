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
    """A question with its right answer and its wrong options, which are not yet in any order."""

    task: str
    """What it asks for, whatever the phrasing."""
    text: str
    answer: str
    wrong: tuple[str, ...]


class Scene(NamedTuple):
    """What a picture shows, and the questions that it answers."""

    marks: Sequence[Mark]
    questions: Sequence[Question]
    """Three or more, each answered by the marks alone."""


def ask(
    rng: Random, task: str, phrasings: Sequence[str], answer: str, distractors: Sequence[str], spare: Sequence[str] = ()
) -> Question:
    """Return a question with a known answer and randomly chosen wrong options.

    Args:
        rng: The random generator for every choice.
        task: A name for what the question asks, whatever its phrasing.
        phrasings: The ways to ask it, of which one is chosen.
        answer: The right option.
        distractors: The values that wrong options are taken from. Where possible the picture shows them too, so that
            finding an option in it is not enough.
        spare: Further values, in case those run out.
    """
    wrong: list[str] = []
    for values in (distractors, spare):
        unused = [value for value in values if value != answer and value not in wrong]
        wrong += rng.sample(unused, min(len(unused), OPTION_COUNT - 1 - len(wrong)))
    return Question(task, rng.choice(phrasings), answer, tuple(wrong))


def ask_any(rng: Random, task: str, phrasings: Sequence[str], values: Sequence[str]) -> Question:
    """Do what `ask` does, with a random one of `values` as the answer, for the caller to paint or state."""
    return ask(rng, task, phrasings, rng.choice(values), values)


def draw_count(rng: Random, least: int, most: int) -> tuple[int, list[str]]:
    """Return a count from `least` to `most`, and its options.

    The options are drawn first, or the count would tend to be a middle one.
    """
    start = rng.randint(least, most - OPTION_COUNT + 1)
    run = range(start, start + OPTION_COUNT)
    return rng.choice(run), [str(count) for count in run]

"""What can come of putting one question to a model. Each is a row of `predictions.jsonl`."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Prediction:
    """The option that a model picks for one item under one condition."""

    uid: str
    condition: str
    prompt: str
    """The exact text given to the processor."""
    token_ids: list[int]
    """The token of each option's label. For an answer in words, it is the first token of the option's text."""
    logits: list[float]
    """The logit of each option's label. For an answer in words, it is the log-likelihood of the option's text."""
    predicted: int
    """The index of the option that was picked."""
    correct: bool
    letter_mass: float | None
    """The probability that the next token is any of the options' labels, or None if no label was scored."""


@dataclass(frozen=True)
class WrittenAnswer(Prediction):
    """A written reply that picks an option. It has no logits."""

    reply: str
    second_reply: str | None = None
    """The reply to the request for the bare letter, if the first reply was unclear."""
    cut_off: bool = False
    """Whether the first reply reached the token limit."""


@dataclass(frozen=True)
class Unreadable:
    """A reply that picks no single option. It counts as not right, and is left out of the readable-only rates."""

    uid: str
    condition: str
    prompt: str = ""
    predicted: None = None
    reply: str = ""
    status: str = "whole"
    """How the last reply ended, such as `refused` or `cut off`."""
    correct: bool = False
    second_reply: str | None = None
    logits: Sequence[float] = ()


@dataclass(frozen=True)
class Failed:
    """A request that the server failed. The model gave no answer, so the request is in no rate."""

    uid: str
    condition: str
    prompt: str
    reason: str
    """The cause, in the server's own words."""
    reply: str = ""
    """The unclear first reply, if it was the request for the bare letter that failed."""
    predicted: None = None
    status: str = "rejected"


Answer = Prediction | Unreadable
Outcome = Answer | Failed

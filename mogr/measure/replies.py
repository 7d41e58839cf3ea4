"""Asks a chat model each question and reads the letter that it writes. A reply is never guessed at."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from mogr.data.item import LETTERS
from mogr.measure.scoring import Prediction
from mogr.models.backbone import Query
from mogr.models.chat import Chat, Request, without_reasoning
from mogr.models.conditions import view

BARE_LETTER = "Which one option do you choose? Write its letter and nothing else."
QUOTED_CHARACTERS = 2000
"""How much of the end of an unclear reply is shown to the model again."""
_LEAD_IN = r"\b(?:answer|option|choice|letter)\b(?: is| would be)?[\s:]*"


@dataclass(frozen=True)
class Written(Prediction):
    """It has no logits."""

    reply: str


@dataclass(frozen=True)
class Unreadable:
    """A reply that picks no one option. It counts as not right, and is left out of the readable-only rates."""

    uid: str
    condition: str
    prompt: str = ""
    predicted: None = None
    reply: str = ""
    status: str = "whole"
    """The reply's, such as `refused` or `cut off`."""
    correct: bool = False


Answer = Prediction | Unreadable


def follow_up(reply: str) -> str:
    """The request for the bare letter after an unclear `reply`. It takes the place of the prompt's last line."""
    if not (said := without_reasoning(reply)[-QUOTED_CHARACTERS:]):
        return BARE_LETTER
    return f"Your earlier reply to this question was:\n{said}\n\n{BARE_LETTER}"


def ask(chat: Chat, queries: Sequence[Query], max_tokens: int, task: str) -> list[Prediction | Unreadable]:
    views = [view(*query) for query in queries]
    replies = chat.ask([Request(seen.after, seen.media, max_tokens, lead=seen.before) for seen in views], task)
    answers: list[Prediction | Unreadable] = []
    for (item, condition), seen, reply in zip(queries, views, replies, strict=True):
        asked = item.uid, condition, seen.before + f"<{item.media_kind}>" * bool(seen.media) + seen.after
        choice = read_choice(reply.text, item.options, cut_off=reply.status == "cut off")
        if choice is None:
            answers.append(Unreadable(*asked, None, reply.text, reply.status))
        else:
            answers.append(Written(*asked, [], [], choice, choice == item.correct_index, None, reply.text))
    return answers


def read_choice(reply: str, options: Sequence[str], *, cut_off: bool = False) -> int | None:
    """The option that a reply plainly picks, by its letter or its whole text."""
    text = re.sub(r"\\(?:boxed|text|textbf)\b|[*`${}]|</?answer>", "", without_reasoning(reply)).strip()
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    if cut_off:  # What was cut may have gone on to another answer, unless the reply opened with this one.
        lines = lines[:1] if len(lines) > 1 or re.match(r"(?i:answer: *)?\(?[A-Z][.)] ", text) else []
    conclusions = re.findall(r"(?i)\banswer(?: is| would be|(?=:))[\s:]*(.+)", "\n".join(lines))
    # Lines that each open with a letter may be going through the options, so they must agree.
    picks = {_pick(line, options) for line in conclusions[-1:] or lines}
    if conclusions or len(lines) == 1 or any(_pick(line, options) is not None for line in lines[:1] + lines[-1:]):
        found = picks - {None}
        return found.pop() if len(found) == 1 else None
    return None


def _pick(line: str, options: Sequence[str]) -> int | None:
    def by_text(words: str) -> list[int]:
        return [index for index, option in enumerate(options) if _bare(option) == _bare(words) != ""]

    line = re.sub(rf"(?i)\A(?:(?:the |my )?(?:correct |best |right |final )?{_LEAD_IN})+(?=[(\[]?[a-z]\b)", "", line)
    letters = list(LETTERS[: len(options)])
    if (alone := _bare(line).upper()) in letters:
        return letters.index(alone)
    if len(spelled := by_text(line)) == 1:
        return spelled[0]
    if not (marked := re.match(r"[(\[]?([A-Z])(?:[)\]]|[.:,]\s| [-–(])(.*)", line)) or marked[1] not in letters:
        return None
    index, rest = letters.index(marked[1]), marked[2]
    hedged = re.match(r"\W*(?:(?:or|and) )?\(?[A-Z](?:[.),]|\Z| or\b)", rest) or re.search(r"\s\(?[A-Z][.)] \S", rest)
    if named := by_text(rest):
        return index if index in named else None
    return None if hedged or re.search(r"(?i)\b(?:not|incorrect|wrong)\b", rest.partition(". ")[0]) else index


def _bare(text: str) -> str:
    return text.strip().rstrip(".!").strip(" ()[]\"':").casefold()

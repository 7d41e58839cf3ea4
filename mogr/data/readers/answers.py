"""The ways in which an answer names its option, and which of them a column uses."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from mogr.data.item import LETTERS
from mogr.data.settings import AnswerFormat
from mogr.errors import MogrError

EVIDENCE_ROWS = 1000
"""One mistyped number can rule out the right reading, so this many rows must agree before the rest are trusted."""


class Answered(NamedTuple):
    answer: str
    options: Sequence[str]
    origin: str


def _by_letter(answer: str, options: Sequence[str]) -> int | None:
    """`b`, `(B)`, `B.`, or `B. dog` where that is option B."""
    match = re.fullmatch(r"\(?([A-Za-z])(?:[.:)]\s*(.*))?", answer.strip(), re.DOTALL)
    if not match:
        return None
    index = LETTERS.index(match[1].upper())
    return index if not match[2] or match[2] in options[index : index + 1] else None


def _by_number(first: int) -> Callable[[str, Sequence[str]], int | None]:
    def read(answer: str, options: Sequence[str]) -> int | None:
        match = re.fullmatch(r"(-?\d{1,9})(?:[.,]0{1,2})?", answer.strip())  # Spreadsheets and pandas write 2.0.
        return int(match[1]) - first if match else None

    return read


def _by_text(answer: str, options: Sequence[str]) -> int | None:
    if answer in options:
        return options.index(answer)
    close = [index for index, option in enumerate(options) if option.strip().casefold() == answer.strip().casefold()]
    return close[0] if len(close) == 1 else None


READINGS: dict[AnswerFormat, Callable[[str, Sequence[str]], int | None]] = {
    "letter": _by_letter,
    "zero-based": _by_number(0),
    "one-based": _by_number(1),
    "text": _by_text,
}


def read_answer(answer: str, options: Sequence[str], form: AnswerFormat) -> int | None:
    """The index of the option that `answer` names, if it names one."""
    index = READINGS[form](answer, options)
    return index if index is not None and 0 <= index < len(options) else None


def answer_index(answer: str, options: Sequence[str], form: AnswerFormat) -> int:
    if (index := read_answer(answer, options, form)) is not None:
        return index
    count = len(options)
    allowed = {
        "letter": f"a letter from A to {LETTERS[:count][-1]}",
        "zero-based": f"a number from 0 to {count - 1} (or give --answer-format)",
        "one-based": f"a number from 1 to {count}",
        "text": f"the text of one of the options {list(options)!r:.200}",
    }
    raise MogrError(f"the answer {answer!r:.80} is out of range: it must be {allowed[form]}")


def settle_format(rows: Iterable[Answered]) -> AnswerFormat:
    """The one reading that fits every row. Where several fit and they disagree, the user has to say."""
    forms = list(READINGS)
    disputes: dict[tuple[AnswerFormat, AnswerFormat], Answered] = {}
    narrowed_by = ""
    for count, row in enumerate(rows):
        if forms == ["letter"] or (len(forms) == 1 and count >= EVIDENCE_ROWS):
            break
        indices = {form: read_answer(row.answer, row.options, form) for form in forms}
        if not (fitting := [form for form in forms if indices[form] is not None]):
            like = f"read as {' or '.join(forms)}, like the one at {narrowed_by}" if narrowed_by else "however read"
            raise MogrError(
                f"{row.origin}: the answer {row.answer!r:.80} is out of range for {list(row.options)!r:.200}, {like}"
            )
        if fitting != forms:
            forms, narrowed_by = fitting, row.origin
        for pair in ((one, other) for one in forms for other in forms if indices[one] != indices[other]):
            disputes.setdefault(pair, row)
    for pair, row in disputes.items():
        if set(pair) <= set(forms):
            meanings = [f"{row.options[answer_index(row.answer, row.options, form)]!r} if {form}" for form in forms]
            raise MogrError(
                f"{row.origin}: the answer {row.answer!r} means {', or '.join(meanings)}, and no row settles which;"
                f" say so with {' or '.join(f'--answer-format {form}' for form in forms)}"
            )
    return forms[0]

"""The ways in which an answer names its option, and which of them a column uses."""

# ruff: noqa: RUF001 (Chinese files use full-width brackets and stops)

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from decimal import Decimal
from itertools import permutations
from typing import NamedTuple

from mogr.data.config import AnswerFormat
from mogr.data.item import LETTERS
from mogr.data.tables.table import TableError
from mogr.errors import MogrError

EVIDENCE_ROWS = 1000
"""One mistyped number can rule out the right format, so this many rows must agree before the rest are trusted."""
LETTER_EVIDENCE_ROWS = 20
MISTYPED_SHARE = 0.02
MEANINGS: dict[AnswerFormat, str] = {
    "letter": "the letter of the right option",
    "zero-based": "the position of the right option, counted from 0",
    "one-based": "the position of the right option, counted from 1",
    "text": "the text of the right option",
}
COMMA_ZERO = re.compile(r"\d+,0")
"""`1,0` is two answers, or one with a decimal comma. Only the whole column can show which."""
_BLANKS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "hidden")
"""The last two are what MMMU and BLINK write in place of their test answers."""


class AnswerRow(NamedTuple):
    """A row's answer cell and its options, with its file and place for messages."""

    answer: str
    options: Sequence[str]
    origin: str


def _by_letter(answer: str, options: Sequence[str]) -> int | None:
    """`b`, `(B)`, `B.`, or `B. dog` where that is option B."""
    match = re.fullmatch(r"[(（]?([A-Za-zＡ-Ｚ])(?:[.:)．：、）]\s*(.*))?", answer.strip(), re.DOTALL)
    if not match:
        return None
    index = LETTERS.index(unicodedata.normalize("NFKC", match[1]).upper())
    return index if not match[2] or match[2] in options[index : index + 1] else None


def _number(text: str) -> Decimal | None:
    """Spreadsheets and pandas save 3 as 3.0 or 3,00, and 2.50 as 2.5."""
    if re.fullmatch(r"-?\d{1,18}(\.\d+|,\d{1,2})?", text := text.strip()):
        return Decimal(text.replace(",", "."))
    return None


def _answer_number(answer: str) -> Decimal | None:
    return None if COMMA_ZERO.fullmatch(answer.strip()) else _number(answer)


def _by_number(first: int) -> Callable[[str, Sequence[str]], int | None]:
    def read(answer: str, options: Sequence[str]) -> int | None:
        number = _answer_number(answer)
        return int(number) - first if number is not None and number == int(number) else None

    return read


def _by_text(answer: str, options: Sequence[str]) -> int | None:
    if answer in options:
        return options.index(answer)
    close = [index for index, option in enumerate(options) if option.strip().casefold() == answer.strip().casefold()]
    if not close and (number := _answer_number(answer)) is not None:
        close = [index for index, option in enumerate(options) if _number(option) == number]
    return close[0] if len({options[index] for index in close}) == 1 else None


ANSWER_PARSERS: dict[AnswerFormat, Callable[[str, Sequence[str]], int | None]] = {
    "letter": _by_letter,
    "zero-based": _by_number(0),
    "one-based": _by_number(1),
    "text": _by_text,
}


def read_answer(answer: str, options: Sequence[str], form: AnswerFormat) -> int | None:
    """Return the index of the option that `answer` names in the format `form`, or None if it names none."""
    index = ANSWER_PARSERS[form](answer, options)
    return index if index is not None and 0 <= index < len(options) else None


def is_no_answer(answer: str, options: Sequence[str]) -> bool:
    """Return whether `answer` is a word such as `NA` that stands for an empty cell, and is no option."""
    return answer.strip().lower() in _BLANKS and _by_text(answer, options) is None


def answer_index(answer: str, options: Sequence[str], form: AnswerFormat | None) -> int:
    """Return the index of the option that an answer names, or raise an error that says what it should be.

    Args:
        answer: The answer cell's text.
        options: The row's options.
        form: The column's answer format, or None if no format fits any row.
    """
    if form and (index := read_answer(answer, options, form)) is not None:
        return index
    if COMMA_ZERO.fullmatch(answer.strip()):
        raise MogrError(f"the answer {answer!r} may name two options, and a question takes one")
    if not form:
        raise MogrError(f"the answer {answer!r:.80} is out of range for {list(options)!r:.200}, however read")
    count = len(options)
    allowed = {
        "letter": f"a letter from A to {LETTERS[:count][-1]}",
        "zero-based": f"a number from 0 to {count - 1} (or give --answer-format)",
        "one-based": f"a number from 1 to {count}",
        "text": f"the text of one of the options {list(options)!r:.200}",
    }
    raise MogrError(f"the answer {answer!r:.80} is out of range: it must be {allowed[form]}")


def infer_format(rows: Iterable[AnswerRow], *, skip_broken: bool = False) -> AnswerFormat | None:
    """Return the answer format that fits the column, or None if no answer names an option.

    Where another format fits as well, or would but for a few mistyped rows, and they disagree, an error asks the user
    to say. A row that no format fits is no evidence, and is reported in its turn.

    Args:
        rows: The column's rows, which are read only as far as is needed.
        skip_broken: Whether a few rows may fail to fit, since they will be left out.
    """
    count = 0
    misses: Counter[AnswerFormat] = Counter()
    first_miss: dict[AnswerFormat, tuple[int, AnswerRow]] = {}
    disagreements: dict[tuple[AnswerFormat, AnswerFormat], AnswerRow] = {}
    for row in rows:
        indices = {form: read_answer(row.answer, row.options, form) for form in ANSWER_PARSERS}
        if not (fitting := [form for form in ANSWER_PARSERS if indices[form] is not None]):
            continue
        count += 1
        for form in ANSWER_PARSERS.keys() - fitting:
            misses[form] += 1
            first_miss.setdefault(form, (count, row))
        for one, other in permutations(fitting, 2):
            if indices[one] != indices[other]:
                disagreements.setdefault((one, other), row)
        if count >= LETTER_EVIDENCE_ROWS and _plausible_formats(misses, count) == ["letter"] and not misses["letter"]:
            break
        if count >= EVIDENCE_ROWS and sum(not misses[form] for form in ANSWER_PARSERS) <= 1:
            break
    if not count:
        return None

    best, *alternatives = _plausible_formats(misses, count)
    alternatives = [form for form in alternatives if (best, form) in disagreements or misses[best]]
    if misses[best] and (alternatives or not skip_broken or misses[best] > max(1, MISTYPED_SHARE * count)):
        raise _mixed_column(first_miss)
    if alternatives:
        row = disagreements[best, alternatives[0]]
        raise _ambiguous_column(
            row, [best, *alternatives], first_miss[alternatives[0]][1] if misses[alternatives[0]] else None
        )
    return best


def _plausible_formats(misses: Counter[AnswerFormat], count: int) -> list[AnswerFormat]:
    """The formats that may be the author's, the best first."""
    forms = sorted(ANSWER_PARSERS, key=misses.__getitem__)
    allowed = misses[forms[0]] + MISTYPED_SHARE * count
    # Positions overlap by their nature, but answers are seldom the text of an option by chance.
    return [form for form in forms if misses[form] <= allowed or (form == "text" and misses[form] < count / 2)]


def _ambiguous_column(row: AnswerRow, forms: Sequence[AnswerFormat], outlier: AnswerRow | None) -> TableError:
    indices = {form: read_answer(row.answer, row.options, form) for form in forms}
    meanings = [f"{row.options[index]!r} if {form}" for form, index in indices.items() if index is not None]
    doubt = "no row settles which"
    if outlier:
        doubt = f"the answer {outlier.answer!r:.80} at {outlier.origin}, which is not {forms[1]}, may be mistyped"
    return TableError(
        f"{row.origin}: the answer {row.answer!r} means {', or '.join(meanings)}, and {doubt};"
        f" say so with {' or '.join(f'--answer-format {form}' for form in forms)}"
    )


def _mixed_column(first_miss: dict[AnswerFormat, tuple[int, AnswerRow]]) -> TableError:
    """Name the row that rules out the format that held longest."""
    form = max(ANSWER_PARSERS, key=lambda form: first_miss[form][0])
    place, row = first_miss[form]
    _, earlier = max((miss for miss in first_miss.values() if miss[0] < place), key=lambda miss: miss[0])
    return TableError(
        f"{row.origin}: the answer {row.answer!r:.80} is out of range for {list(row.options)!r:.200}, read as {form},"
        f" like the one at {earlier.origin}. If that format is right, --answer-format {form} --skip-broken leaves out"
        " and counts the rows that do not fit it"
    )

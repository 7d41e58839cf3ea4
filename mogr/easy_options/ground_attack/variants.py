"""Candidates that are made from an item's own options: numbers near them, other labels, and new mixtures of both."""

import re
from decimal import Decimal
from itertools import pairwise
from string import ascii_uppercase

import numpy as np
from num2words import num2words

from mogr.data.item import Item
from mogr.data.wording import normalize, option_form

STEPS = (1, -1, 2, -2)
_ONE_NUMBER = re.compile(r"(\D*?)((?:(?<!\w)-)?\d{1,9}(?:,\d{3}){0,2}(?:\.\d{1,8})?)(?!(?:st|nd|rd|th)\b)(\D*)")
_ONE_LABEL = re.compile(r"((?:[^\W\d]{2,} ){0,2}\(?)([A-Za-z])(\)?\.?)")
_NUMBER_OR_LABEL = re.compile(r"((?<![\d.])\d{1,9}(?:\.\d{1,8})?(?!\d|st\b|nd\b|rd\b|th\b)|\b[A-Z]\b)")
_RANGE = re.compile(r"\d\S{0,2} ?(?:[-~\u2013]|to) ?\S?\d|\bbetween\b", re.IGNORECASE)
_BOUND = re.compile(
    r"[<>≤≥]|\d\+|\\[lg]eq?\b|\b(?:than|least|most|over|under|above|below|more|less|fewer|up to|before|after)\b",
    re.IGNORECASE,
)
"""'More than 5' is right whenever 'more than 6' is, so such a number is not varied."""


def variants(item: Item, random: np.random.Generator) -> list[str]:
    """Return texts that differ from the item's options in one number or one label, the nearest first.

    All the options are varied alike. Variants of the answer alone would surround it, and so give it away.

    Args:
        item: The question. It gets no variants unless its answer holds numbers or one-letter labels.
        random: The generator that orders variants which are equally near.
    """
    if option_form(item.answer) == "number word":
        return _number_words(item, random)
    if _BOUND.search(item.answer):
        return []
    if match := _ONE_NUMBER.fullmatch(item.answer):
        return _numbers(item, match, random)
    if match := _ONE_LABEL.fullmatch(item.answer):
        return _labels(item, match)
    return [] if _RANGE.search(item.answer) else _mixtures(item, random)


def _numbers(item: Item, answer: re.Match[str], random: np.random.Generator) -> list[str]:
    before, written, after = answer.groups()
    alike = [match[2] for match in map(_ONE_NUMBER.fullmatch, item.options) if match and match[1] == before]
    places = len(written.partition(".")[2])
    near = _near([Decimal(text.replace(",", "")) for text in alike], Decimal(written.replace(",", "")), places, random)
    return [f"{before}{value:{',' if ',' in written else ''}.{places}f}{after}" for value in near]


def _number_words(item: Item, random: np.random.Generator) -> list[str]:
    values = [Decimal(normalize(text)) for text in item.options if option_form(text) == "number word"]
    words = [num2words(int(value)) for value in _near(values, Decimal(normalize(item.answer)), 0, random)]
    ending = "." if item.answer.endswith(".") else ""
    return [(word.capitalize() if item.answer[0].isupper() else word) + ending for word in words]


def _near(values: list[Decimal], answer: Decimal, places: int, random: np.random.Generator) -> list[Decimal]:
    """No variant is closer to the answer than the options are to each other, or it could be right when rounded."""
    distinct, unit = sorted(set(values)), Decimal(1).scaleb(-places)
    gap = min((high - low for low, high in pairwise(distinct)), default=abs(answer) / 5)
    step = max(unit, gap.quantize(unit, "ROUND_UP"))
    moved = [
        (distinct[at] + times * step).quantize(unit) for times in STEPS for at in random.permutation(len(distinct))
    ]
    allowed = [value + 0 for value in moved if abs(value - answer) >= step and (value >= 0 or distinct[0] < 0)]
    return [value for value in dict.fromkeys(allowed) if value not in distinct]


def _labels(item: Item, answer: re.Match[str]) -> list[str]:
    """A diagram with an F has the letters before it too, whereas it may have no G."""
    before, letter, after = answer.groups()
    used = {match[2].upper() for match in map(_ONE_LABEL.fullmatch, item.options) if match and match[1] == before}
    if len(used) < 2:
        return []
    earlier = [each for each in reversed(ascii_uppercase[: ascii_uppercase.index(max(used))]) if each not in used]
    return [f"{before}{each.lower() if letter.islower() else each}{after}" for each in earlier[: len(item.options)]]


def _mixtures(item: Item, random: np.random.Generator) -> list[str]:
    """Options such as '3/8' and '5/9' swap one part with each other. If only one number differs, it is varied."""
    parts = _NUMBER_OR_LABEL.split(item.answer)
    frame, answer = parts[::2], parts[1::2]
    alike = sorted(each[1::2] for each in map(_NUMBER_OR_LABEL.split, item.options) if each[::2] == frame)
    columns = {at: sorted(set(column)) for at, column in enumerate(zip(*alike, strict=True)) if len(set(column)) > 1}
    if len(answer) < 2:
        return []
    if len(columns) == 1:
        ((at, column),) = columns.items()
        if not any(map(str.isalpha, column)):
            places = len(answer[at].partition(".")[2])
            columns[at] = [str(value) for value in _near([*map(Decimal, column)], Decimal(answer[at]), places, random)]
    mixed = [
        [*row[:at], value, *row[at + 1 :]]
        for at, column in columns.items()
        for value in column
        for row in alike
        if not (value.isalpha() and value in row)
    ]
    texts = dict.fromkeys(
        "".join(text + value for text, value in zip(frame, [*row, ""], strict=True))
        for row in mixed
        if row not in alike and not _may_be_equal(row, answer)
    )
    return random.permutation(list(texts)).tolist()


def _may_be_equal(row: list[str], answer: list[str]) -> bool:
    """'B and A' says the same as 'A and B', and so does 1/2 as 2/4."""
    if len(row) == 2 and not any(map(str.isalpha, (*row, *answer))):
        (a, b), (c, d) = map(Decimal, row), map(Decimal, answer)
        if a * d == b * c:
            return True
    return sorted(row) == sorted(answer)

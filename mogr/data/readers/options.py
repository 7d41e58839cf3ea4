"""Options from a cell that lists them, or from the question that they are written into."""

# ruff: noqa: RUF001 (Chinese files use full-width brackets and stops)

import ast
import json
import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from mogr.data.item import LETTERS
from mogr.errors import MogrError

_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_NUMPY_ARRAY = re.compile(r"\s*array\((\[.*\])(?:,\s*dtype=[^()]+)?\)\s*", re.DOTALL)
_NUMPY_SCALAR = re.compile(rf"""({_QUOTED})|\b(?:np|numpy)\.\w+\(({_QUOTED}|[^()'"]*)\)""", re.DOTALL)
_SPACED_NUMBERS = re.compile(r"(?:\s+(?:-?\d[\d.]*|nan))+")
_ELEMENT = re.compile(rf"""\s*(?:({_QUOTED})\s*,?|([^'",\s\[\]{{}}][^,\[\]]*)(?:,|\Z))""", re.DOTALL)

# Chinese puts no space after a label. Before ASCII text, a full stop needs one, or A.D. and B.C. would be labelled.
_LABEL = r"[(（]?{}(?:[)）．：、]\s*|[.:]\s+|[.:](?=[^ -~]))(?=\S)"
_LABELS = [re.compile(_LABEL.format(letter)) for letter in LETTERS]
# How the first label looks, and each later one. Only the next letter is looked for, so options may hold commas.
_STYLES = (
    (r"(?:^|\s)(?:Options|Choices): ?A: ", r", {}:(?: |\Z)"),
    (r"(?:^|\n)(?:(?:Options|Choices): ?\n)?\(A\) ", r"\n\({}\) "),
    (r"(?:^|\n)(?:(?:Options|Choices): ?\n)?A[.:)] ?", r"\n *{}[.:)] ?"),
    (r"(?:^|\n)[(（]A[)）]", r"\n *[(（]{}[)）]"),
    (r"(?:^|\n)A[．：、）]", r"\n *{}[．：、）]"),
    (r"\nA ", r"\n{} "),
)


def parse_list(text: str) -> list[Any]:
    """Parse a list as JSON, Python or NumPy prints it. Numbers keep their spelling, and a missing value is None."""
    if array := _NUMPY_ARRAY.fullmatch(text):
        text = array[1]
    with suppress(ValueError, RecursionError):
        return list(json.loads(text, parse_int=str, parse_float=str, parse_constant=_unless_missing))
    inside = _NUMPY_SCALAR.sub(lambda match: match[1] or match[2], text.strip()[1:-1]).rstrip()
    if _SPACED_NUMBERS.fullmatch(f" {inside}"):
        return [_unless_missing(number) for number in inside.split()]
    # Read element by element: as a Python literal, NumPy's ['a' 'b'] would be the one string 'ab'.
    position, elements = 0, []
    any_quoted = inside.lstrip().startswith(("'", '"'))
    with suppress(ValueError, SyntaxError), warnings.catch_warnings(action="ignore"):
        while match := _ELEMENT.match(inside, position):
            if match[1]:
                elements.append(ast.literal_eval(match[1].replace("\n", r"\n")))
            elif any_quoted and set(match[2].split()) <= {"None", "nan", "<NA>"}:  # In [Some, None] it is a word.
                elements += [None] * len(match[2].split())
            else:
                elements.append(_unless_missing(match[2].strip()))
            position = match.end()
    if position < len(inside):
        raise MogrError(f'{text!r:.80} is not a list such as ["cat", "dog"]')
    return elements


def _unless_missing(word: str) -> str | None:
    return None if word in ("nan", "NaN") else word


def is_list(text: str) -> bool:
    """Return whether the text looks like a printed list or NumPy array."""
    return (text.lstrip().startswith("[") and text.rstrip().endswith("]")) or bool(_NUMPY_ARRAY.fullmatch(text))


def listed_options(cell: Any) -> list[Any]:
    """Return the options in one cell: a list, an object by letter, or text that lists or labels them."""
    if isinstance(cell, list):
        return cell
    if isinstance(cell, dict):
        if isinstance(cell.get("text"), list):  # As in ARC and CommonsenseQA.
            labels = cell.get("label")
            if not isinstance(labels, list) or len(labels) != len(cell["text"]):
                return cell["text"]
            order = sorted(range(len(labels)), key=lambda at: (len(str(labels[at])), str(labels[at])))
            return [cell["text"][at] for at in order]
        by_letter = {key.strip().upper(): option for key, option in cell.items()}
        if sorted(by_letter) == list(LETTERS[: len(cell)]):
            return [by_letter[letter] for letter in sorted(by_letter)]
    if isinstance(cell, str):
        if is_list(cell):
            return parse_list(cell)
        stem, options = split_question(cell)
        if options and not stem:
            return options
        for separator in "\n|":
            if separator in cell.strip():
                return [option.strip() for option in cell.split(separator)]
        if options := _on_one_line(cell.strip()):
            return options
    raise MogrError(f'options must be a list such as ["cat", "dog"] or cat|dog, or a column each, not {cell!r:.80}')


def _on_one_line(text: str) -> list[str]:
    """The options of `(a) Open (b) Shut`; none unless the labels start the text and run in order."""
    before, *parts = re.split(r"(?:^|\s+)\(([A-Za-z])\)\s*", text)
    labels, options = parts[::2], parts[1::2]
    in_order = "".join(labels).upper() == LETTERS[: len(labels)]
    return options if in_order and not before and len(options) > 1 else []


def split_question(text: str) -> tuple[str, list[str]]:
    """Return a question's stem and the labelled options after it. Without any, the list is empty."""
    text = text.replace("\r\n", "\n")
    for first, later in _STYLES:
        # A stem may hold a labelled list of its own, so the options are the last such list.
        for opening in reversed(list(re.finditer(first, text))[-len(LETTERS) :]):
            options, rest = [], text[opening.end() :]
            for letter in LETTERS[1:]:
                if not (label := re.search(later.format(letter), rest)):
                    break
                options.append(rest[: label.start()].strip())
                rest = rest[label.end() :]
            if options:
                return text[: opening.start()].strip(), [*options, rest.strip()]
    return text, []


def without_labels(options: Sequence[str]) -> list[str]:
    """Strip `A. `, `B. ` and so on if every option has its own, since they would be wrong once options move."""
    labels = takewhile(bool, map(re.Pattern.match, _LABELS, options))
    bare = [label.string[label.end() :] for label in labels if label]
    return bare if len(bare) == len(options) else list(options)


def without_padding(options: Sequence[str], answer: int | None = None) -> list[str]:
    """Drop trailing `nan`s, which pandas wrote for unused options.

    Args:
        options: The row's options. A `nan` before a real option is a real one too.
        answer: The index of the right option, which is never dropped.
    """
    kept = list(options)
    while kept and kept[-1] == "nan" and len(kept) - 1 != answer:
        kept.pop()
    return kept

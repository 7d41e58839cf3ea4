"""Reads lists as chat models really write them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

from mogr.data.readers.options import parse_list
from mogr.errors import MogrError
from mogr.models.reasoning import without_reasoning

_COUNTER = r"(?:(?:option|candidate|distractor|choice|answer|no\.)(?: |(?=\d)))?#?(?:\d{1,4}|[a-z]|[ivxl]{2,7})"
# A space must follow a full stop or colon, or else 1.5 and 9:30 would lose their first digit.
_MARKER = re.compile(
    rf"(?:[-*+–>•] +(?=\**\d+[.)]))?\**(?:[(\[]{_COUNTER}[)\]]\.?|{_COUNTER}(?:\)|[.:]\**(?= |$)| [-–](?= ))"
    r"|\d{1,4}(?:、|\.(?=[^\d\s]))|#\d{1,4} )(?:\*\*(?= ))? *|[-*+–] +|[•·●▪◦] *",
    re.I,
)
_OPENING = re.compile(r"(?:^|[^\d\s]:|```\w*)[ \t]*([\[{]\s*(?:[\"'{]|-?[\d.]+\s*,))", re.MULTILINE)
_REFUSAL = re.compile(
    r"\W*(?:sorry|unfortunately|as an ai|i(?:['\u2019]m| am) (?:sorry|unable|not able)|i can(?:not|['\u2019]t))", re.I
)
_OPTION_KEYS = ("option", "candidate", "distractor", "text", "answer")


def is_refusal(reply: str) -> bool:
    """Return whether the reply opens as a refusal does, such as with "Sorry" or "I cannot"."""
    return bool(_REFUSAL.match(reply))


def read_list(reply: str, *, cut_off: bool = False) -> list[str]:
    """Return the distinct entries of a numbered, bulleted, JSON or plain list.

    Args:
        reply: What the model wrote.
        cut_off: Whether the reply reached the token limit, in which case its last entry is left out.
    """
    text = without_reasoning(reply)
    entries = _from_json(text) or _from_lines(text, cut_off)
    return list(dict.fromkeys(filter(None, map(undecorated, entries))))


def _from_json(text: str) -> list[str]:
    if not (opening := _OPENING.search(text)):
        return []
    body = text[opening.start(1) :]
    decoder = json.JSONDecoder(parse_int=str, parse_float=str, strict=False)
    # What was cut off, or has a comma too many, is closed after its last whole entry.
    commas = [comma.start() for comma in re.finditer(r",(?=\s*(?:[\"{\]\d-]|\Z))", body)][:-9:-1]
    for stem in (body, *(body[:comma] for comma in commas)):
        for closing in ("", "]", "}", "]}") if stem is not body or not body[-1].isdigit() else ("",):
            with suppress(ValueError, RecursionError):
                return list(_strings(decoder.raw_decode(stem + closing)[0]))
    with suppress(MogrError):
        return list(_strings(parse_list(body[: body.rfind("]") + 1]))) if body[0] == "[" else []
    return []


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        lists = [part for part in value.values() if isinstance(part, list)]
        value = lists or [value[key] for key in _OPTION_KEYS if key in value][:1] or list(value.values())
    if isinstance(value, list):
        for part in value:
            yield from _strings(part)
    elif isinstance(value, str):
        yield value.encode(errors="replace").decode()


def _from_lines(text: str, cut_off: bool) -> list[str]:
    lines = [part for line in text.splitlines() if not line.startswith("```") for part in _unfolded(line.strip())]
    if len(lines) == 1 and not _MARKER.match(lines[0]):
        lines = re.split(r"; " if "; " in lines[0] else r", ", lines[0].split(": ", 1)[-1])
    lines = lines[:-1] if cut_off else lines
    lines = _without_asides(lines)
    if marked := _marked_entries(lines):
        return marked
    # With no markers, remarks are told from the list by the blank lines around it.
    kept = "\n".join("" if _is_heading(line) else line for line in lines)
    blocks = [block.split("\n") for block in re.split(r"\n{2,}", kept.strip())]
    entries = [line for block in [block for block in blocks if len(block) > 1] or blocks for line in block]
    return entries if len(entries) > 2 and not is_refusal(text) else []


def _without_asides(lines: list[str]) -> list[str]:
    """Without the reasoning before a 'Final list:', and the 'Notes:' after a list."""
    headings = {at: line.lower() for at, line in enumerate(lines) if _is_heading(line)}
    start = max((at for at, line in headings.items() if "final" in line), default=0)
    first = next((at for at in range(start, len(lines)) if _MARKER.match(lines[at])), len(lines))
    notes = (
        at for at, line in headings.items() if at > first and re.match(r"\W*(?:note|explanation|reason|why)", line)
    )
    return lines[start : min(notes, default=len(lines))]


def _marked_entries(lines: list[str]) -> list[str]:
    """Where counters and bullets are mixed, the rarer kind marks headings or remarks."""
    counted: list[re.Match[str]] = []
    bulleted: list[re.Match[str]] = []
    for marker in filter(None, map(_MARKER.match, lines)):
        if not _is_heading(marker.string[marker.end() :]):
            (counted if re.search(r"\w", marker[0]) else bulleted).append(marker)
    if counted and re.fullmatch(r"[B-HJ-Z]\. ", counted[0][0]):  # An initial, as in J. Smith.
        counted = []
    return [marker.string[marker.end() :] for marker in max(counted, bulleted, key=len)]


def _unfolded(line: str) -> list[str]:
    """Split '1. red 2. green 3. blue' where its numbers count up."""
    marks: list[re.Match[str]] = []
    for mark in re.finditer(r"(?<!\S)\(?(\d{1,4})[.)] ", line):
        if not marks or int(mark[1]) == int(marks[-1][1]) + 1:
            marks.append(mark)
    cuts = [0, *(mark.start() for mark in marks), len(line)] if len(marks) > 2 else [0, len(line)]
    return [line[start:end].strip() for start, end in pairwise(cuts)]


def _is_heading(line: str) -> bool:
    return line.rstrip("*").endswith(":") or line.startswith("# ") or line.startswith("##") or line == "---"


def undecorated(entry: str) -> str:
    """Return a list entry without its bold marks, its surrounding quotes and its closing comma."""
    entry = " ".join(re.sub(r"(?<!\w)\*\*(?=\S)|(?<=\S)\*\*(?!\w)", "", entry).split()).rstrip(",;")
    return re.sub(r"""\A(?:"([^"]*)"|'([^']*)'|“([^”]*)”|`([^`]*)`|\*([^*]*)\*)\Z""", r"\1\2\3\4\5", entry).strip()

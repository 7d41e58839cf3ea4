"""JSON Lines and JSON."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mogr.data.tables.files import open_text
from mogr.data.tables.record import MAX_ROW_CHARACTERS, Record
from mogr.errors import MogrError

MAX_JSON_BYTES = 2 * 2**30


class JsonNumber(float):
    """A number that remembers its spelling, so that the option 2.50 does not become 2.5."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return str(self.text)


def read_json_lines(path: Path) -> Iterator[Record]:
    """Yield the object on each line of a JSON Lines file that is not blank."""
    with open_text(path) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_ROW_CHARACTERS), ""), 1):
            if len(line) == MAX_ROW_CHARACTERS:
                raise MogrError(f"{path}, line {number}: past the limit of {MAX_ROW_CHARACTERS:,} characters")
            if line.strip():
                yield _record(path, f"line {number}", _parse(line.rstrip(), path, number))


def read_json(path: Path) -> Iterator[Record]:
    """Yield the rows of a JSON file: a list of rows, an object with such a list, rows by id, or a single row."""
    if path.stat().st_size > MAX_JSON_BYTES:
        raise MogrError(f"{path} is past the limit of {MAX_JSON_BYTES // 2**30} GB for JSON; use JSON Lines")
    if _has_a_row_on_each_line(path):
        yield from read_json_lines(path)
        return
    text = path.read_text(encoding="utf-8-sig")
    document = _parse(text, path) if text.strip() else []
    for number, row in enumerate(_rows_of(document, path), 1):
        yield _record(path, f"row {number}", row)


def _has_a_row_on_each_line(path: Path) -> bool:
    """`datasets` and pandas both write JSON Lines under the name .json."""
    with open_text(path) as file:
        lines = filter(None, map(str.strip, file))
        first, second = next(lines, ""), next(lines, "")
    return first.startswith("{") and first.endswith("}") and second.startswith("{")


def _rows_of(document: Any, path: Path) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if document and all(isinstance(row, dict) for row in document.values()):
        return [{"id": key, **row} for key, row in document.items()]
    lists = [key for key, rows in document.items() if isinstance(rows, list) and rows and isinstance(rows[0], dict)]
    if not lists or "question" in document:
        return [document]
    if len(lists) > 1 and "questions" not in lists:
        raise MogrError(f"{path} holds several lists of rows ({', '.join(lists)}); put each in a file of its own")
    return document["questions" if "questions" in lists else lists[0]]


def _record(path: Path, place: str, row: Any) -> Record:
    if not isinstance(row, dict):
        raise MogrError(f'{path}, {place}: a row must be an object such as {{"question": ...}}, not {row!r:.60}')
    return Record(place, row)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is given twice")
    return fields


_DECODER = json.JSONDecoder(parse_float=JsonNumber, object_pairs_hook=_without_repeats)


def _parse(text: str, path: Path, line: int | None = None) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        cause = f"{error.msg} at column {error.colno}" + ("; JSON Lines has one whole object a line" if line else "")
        raise MogrError(f"{path}, line {line or error.lineno}: not valid JSON: {cause}") from None
    except (ValueError, RecursionError) as error:
        raise MogrError(f"{path}{f', line {line}' if line else ''}: not usable JSON: {error}") from None

"""Where mogr keeps files, and how it writes them whole."""

import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

SCRATCH = f".*.{'[0-9a-f]' * 32}.part"
"""Matches the files that `written_whole` has not finished."""


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "mogr"
    return Path(os.environ.get("MOGR_CACHE") or default).expanduser()


@contextmanager
def written_whole(path: Path) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` on success, so that no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def public_name(name: str) -> str:
    """For what may be published: a hub id as it is, and of a local path only its last part."""
    path = Path(name).expanduser()
    return path.resolve().name if path.exists() or name.count("/") > 1 else name


def markdown_text(text: object) -> str:
    """Users' text on one line of a card, where it stays text."""
    return re.sub(r"[\\`*\[\]<>|]", r"\\\g<0>", " ".join(str(text).split()))


def write_json(path: Path, content: Any) -> None:
    with written_whole(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_json_lines(path: Path, rows: Iterable[Any]) -> None:
    with written_whole(path) as scratch, scratch.open("w") as file:
        file.writelines(json.dumps(row, allow_nan=False) + "\n" for row in rows)

"""Where mogr keeps files, and how it writes them whole."""

import hashlib
import json
import os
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


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def public_name(name: str) -> str:
    """For what may be published: a hub id as it is, and of a local path only its last part."""
    path = Path(name).expanduser()
    return path.resolve().name if path.exists() or name.count("/") > 1 else name


def short_name(name: str, among: Iterable[str]) -> str:
    """As few of a path's last parts as tell it from the others."""
    parts, others = Path(name).parts, [Path(other).parts for other in among if other != name]
    tails = (parts[-count:] for count in range(1, len(parts) + 1))
    return next((str(Path(*tail)) for tail in tails if all(other[-len(tail) :] != tail for other in others)), name)


def write_json(path: Path, content: Any) -> None:
    with written_whole(path) as scratch:
        scratch.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_json_lines(path: Path, rows: Iterable[Any]) -> None:
    with written_whole(path) as scratch, scratch.open("w") as file:
        file.writelines(json.dumps(row, allow_nan=False) + "\n" for row in rows)

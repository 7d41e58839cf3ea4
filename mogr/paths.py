"""Where mogr keeps files, and how it writes them whole."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mogr.runs.written import WrittenFiles

PROGRESS = ".progress"
"""The folder in a run that is wholly the run's, so its files need no listing."""
SCRATCH = f".*.{'[0-9a-f]' * 32}.part"
"""Matches the files that `atomic_write` has not finished."""

_open_runs: list["WrittenFiles"] = []
"""Outermost first. It is no context variable, since threads write for a run too."""


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "mogr"
    return Path(os.environ.get("MOGR_CACHE") or default).expanduser()


@contextmanager
def listing_in(files: "WrittenFiles") -> Iterator[None]:
    """Inside, each file that `atomic_write` puts into the run's folder is added to the run's list."""
    _open_runs.append(files)
    try:
        yield
    finally:
        _open_runs.remove(files)


@contextmanager
def atomic_write(path: Path, *, listed: bool = True) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` on success, so that no reader sees half a file.

    In an open run's folder, the file is listed as the run's, and never replaces one that the run did not write.
    A file that must outlive `--overwrite` is not `listed`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex}.part")
    try:
        yield scratch
        files, name = _owner(path)
        if files and listed:
            files.prepare(name, scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def list_logs(folder: Path, patterns: Iterable[str]) -> None:
    """List as the open run's the files that a library is about to write into a new folder."""
    files, name = _owner(folder)
    if files:
        for pattern in patterns:
            files.add_log(name, pattern)


def remove_written(path: Path) -> None:
    """Remove the file if the open run wrote it, and otherwise leave it."""
    files, name = _owner(path)
    if files and files.lists(name) and path.is_file():
        files.remove(files.folder / name, name)


def _owner(path: Path) -> tuple["WrittenFiles | None", str]:
    """The innermost open run whose folder holds the path, and the path's name there."""
    for files in _open_runs[::-1]:
        if path.parent.resolve().is_relative_to(files.folder / PROGRESS):
            break
        if name := files.name_of(path):
            return files, name
    return None, ""


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def public_name(name: str) -> str:
    """For what may be published: a hub id as it is, and of a local path only its last part."""
    path = Path(name).expanduser()
    return path.resolve().name if path.exists() or name.count("/") > 1 else name


def short_name(name: str, in_process_group: Iterable[str]) -> str:
    """As few of a path's last parts as tell it from the others."""
    parts, others = Path(name).parts, [Path(other).parts for other in in_process_group if other != name]
    tails = (parts[-count:] for count in range(1, len(parts) + 1))
    return next((str(Path(*tail)) for tail in tails if all(other[-len(tail) :] != tail for other in others)), name)


def write_json(path: Path, content: Any, *, listed: bool = True) -> None:
    with atomic_write(path, listed=listed) as scratch:
        scratch.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_json_lines(path: Path, rows: Iterable[Any]) -> None:
    with atomic_write(path) as scratch, scratch.open("w") as file:
        file.writelines(json.dumps(row, allow_nan=False) + "\n" for row in rows)

"""Where mogr keeps files, and how it writes them without leaving half a file or overwriting an input."""

import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mogr.errors import MogrError

if TYPE_CHECKING:
    from mogr.runs.written import WrittenFiles

OneOrMorePaths = str | os.PathLike[str] | Iterable[str | os.PathLike[str] | None] | None

PROGRESS = ".progress"
"""The folder in a run that is wholly the run's, so its files need no listing."""
SCRATCH = f".*.{'[0-9a-f]' * 32}.part"
"""Matches the files that `atomic_write` has not finished."""

_open_runs: list["WrittenFiles"] = []
"""Outermost first. It is no context variable, since threads write for a run too."""


def cache_folder() -> Path:
    """Return the folder of mogr's caches: `MOGR_CACHE` if it is set, and otherwise mogr in the user's cache."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "mogr"
    return Path(os.environ.get("MOGR_CACHE") or default).expanduser()


@contextmanager
def listing_in(files: "WrittenFiles") -> Iterator[None]:
    """Inside this block, add each file that `atomic_write` puts into a run's folder to that run's list, `files`."""
    _open_runs.append(files)
    try:
        yield
    finally:
        _open_runs.remove(files)


@contextmanager
def atomic_write(path: Path, *, listed: bool = True) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` on success, so that no reader sees half a file.

    In an open run's folder, the file is listed as the run's, and never replaces one that the run did not write.

    Args:
        path: The file to write. Its folder is made if need be.
        listed: Whether the open run counts the file as its own. Turn it off for a file that must outlive `--overwrite`.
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
    """Count as the open run's own the files that a library is about to write.

    Args:
        folder: The new folder that the library writes into.
        patterns: Globs for the names of its files.
    """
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


def require_apart(inputs: OneOrMorePaths, out: OneOrMorePaths, *, outputs: Iterable[str] = ()) -> None:
    """Raise a `MogrError` if a run would overwrite something that it reads.

    Paths are compared by what they point to, so `~`, links and `..` make no difference. None is ignored.

    Args:
        inputs: The file or folder that the run reads, or several.
        out: The file or folder that the run writes, or several. It may lie inside an input, or hold one.
        outputs: Globs, such as `layer*`, for what the run replaces inside `out`. No input may be or lie in those.
    """
    targets, read = _paths(out), _paths(inputs)
    written = {_identity(path) for path in targets}
    replaced = {_identity(path) for pattern in outputs for target in targets for path in target.glob(pattern)}
    for path in sorted(read):
        inside_replaced = replaced and any(_identity(place) in replaced for place in (path, *path.resolve().parents))
        if _identity(path) in written or inside_replaced:
            raise MogrError(f"this run reads {path}, which writing there would delete: choose another --out")


def _paths(given: OneOrMorePaths) -> list[Path]:
    names = [given] if given is None or isinstance(given, str | os.PathLike) else given
    return [Path(name).expanduser() for name in names if name]


def _identity(path: Path) -> tuple[int, int] | Path:
    """The same value for every name of one file, even on a disk that ignores case."""
    try:
        status = path.stat()
    except OSError:
        return path.resolve()
    return status.st_dev, status.st_ino


def file_digest(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def public_name(name: str) -> str:
    """Return a name that is safe to publish: a hub id as it is, and of a local path only its last part."""
    path = Path(name).expanduser()
    return path.resolve().name if path.exists() or name.count("/") > 1 else name


def short_name(name: str, all_names: Iterable[str]) -> str:
    """Return as few of the last parts of the path `name` as tell it from the others in `all_names`."""
    parts, others = Path(name).parts, [Path(other).parts for other in all_names if other != name]
    tails = (parts[-count:] for count in range(1, len(parts) + 1))
    return next((str(Path(*tail)) for tail in tails if all(other[-len(tail) :] != tail for other in others)), name)


def write_json(path: Path, content: Any, *, listed: bool = True) -> None:
    """Write `content` to `path` as indented JSON. `listed` means what it does in `atomic_write`."""
    with atomic_write(path, listed=listed) as scratch:
        scratch.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_json_lines(path: Path, rows: Iterable[Any], *, strict: bool = True) -> None:
    """Write each row as one line of JSON, in UTF-8.

    Args:
        path: The file to write.
        rows: The rows, which are read one at a time.
        strict: Whether a value that JSON cannot hold is an error. Turn it off for rows that carry a user's own
            cells: NaN is then written as Python writes it, and any other such value, like a date, as text.
    """
    encoder = json.JSONEncoder(ensure_ascii=False, allow_nan=not strict, default=None if strict else str)
    with (
        atomic_write(path) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file,
    ):
        file.writelines(encoder.encode(row) + "\n" for row in rows)

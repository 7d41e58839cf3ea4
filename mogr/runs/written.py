"""The list of the files that a run wrote, which are the only ones that it may replace or remove."""

import glob
import json
from collections.abc import Mapping
from contextlib import suppress
from itertools import count
from pathlib import Path

from mogr.errors import MogrError
from mogr.paths import atomic_write, cache_folder, file_digest
from mogr.progress import console

WRITTEN = ".written"
ANY_CONTENT = "*"
"""Stands in for the digest of a log, which grows after it is listed. Its name is a glob."""


class WrittenFiles:
    """The names and digests of the files that the run in `folder` wrote, which it keeps in `.written`.

    A file is listed before it gets its name, so a kill cannot leave one of the run's files unlisted.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        self._as_given = folder.absolute()
        self._digests: dict[str, set[str]] = {}
        with suppress(FileNotFoundError):
            for line in (folder / WRITTEN).read_bytes().splitlines():
                with suppress(ValueError):  # A kill or a full disk can cut a line short.
                    name, digest = json.loads(line)
                    self._digests.setdefault(name, set()).add(digest)

    def start(self, digests: Mapping[str, str]) -> None:
        """Replace the list by these names and digests."""
        with atomic_write(self.folder / WRITTEN, listed=False) as scratch:
            scratch.write_text("\n".join(map(json.dumps, digests.items())))
        self._digests = {name: {digest} for name, digest in digests.items()}

    def name_of(self, path: Path) -> str | None:
        """Return the path's name in the list, or None if it is outside the folder or in the shared cache."""
        real, cache = path.parent.resolve() / path.name, cache_folder().resolve()
        if real.is_relative_to(cache) and self.folder in cache.parents:
            return None
        for place, folder in ((real, self.folder), (path.absolute(), self._as_given)):
            if place.is_relative_to(folder) and ".." not in place.relative_to(folder).parts:
                return place.relative_to(folder).as_posix()
        return None

    def lists(self, name: str) -> bool:
        """Return whether the run wrote a file of this name."""
        return name in self._digests

    def existing(self) -> dict[Path, str]:
        """Return the listed files that are still there, with their names. Links are not followed."""
        found = {}
        for name, digests in self._digests.items():
            for path in self.folder.glob(name) if ANY_CONTENT in digests else [self.folder / name]:
                if path.is_file() and path.resolve() == path and path.is_relative_to(self.folder):
                    found[path] = name
        return found

    def add(self, name: str, digest: str) -> None:
        """List one more file, or one more version of a file."""
        if digest not in self._digests.get(name, ()):
            with (self.folder / WRITTEN).open("a") as file:
                file.write("\n" + json.dumps([name, digest]))
            self._digests.setdefault(name, set()).add(digest)

    def add_log(self, name: str, pattern: str) -> None:
        """List the files that match `pattern` in the folder `name`, whatever they come to hold."""
        self.add(f"{glob.escape(name)}/{pattern}", ANY_CONTENT)

    def prepare(self, name: str, scratch: Path) -> None:
        """Make it safe to give `scratch` this name, or refuse if somebody else's file has it."""
        path, digest = self.folder / name, file_digest(scratch)
        if path.exists():
            if not self.lists(name) or not path.is_file():
                raise in_the_way(path)
            if file_digest(path) not in {digest, *self._digests[name]}:
                _back_up(path)
        self.add(name, digest)

    def remove(self, path: Path, name: str) -> None:
        """Remove a listed file, and the folders that this leaves empty. A file that was edited is backed up."""
        if ANY_CONTENT in self._digests[name] or file_digest(path) in self._digests[name]:
            path.unlink()
        else:
            _back_up(path)
        with suppress(OSError):
            for parent in path.relative_to(self.folder).parents[:-1]:
                (self.folder / parent).rmdir()


def in_the_way(path: Path) -> MogrError:
    """Return the error for a file that a run would have to replace, and did not write."""
    return MogrError(f"{path} is in the way, and no mogr run wrote it: move it, or choose another --out")


def _back_up(path: Path) -> None:
    names = (path.with_name(f"{path.name}.bak{number or ''}") for number in count())
    backup = path.rename(next(name for name in names if not name.exists()))
    console.print(f"{path} may have been edited since mogr wrote it, so it is kept as {backup.name}.")

"""From the name in a cell to the file that it means."""

import os
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from mogr.data.sources import DataSource
from mogr.errors import MogrError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff", ".avif", ".heic")
VIDEO_SUFFIXES = (".mp4", ".mkv", ".webm", ".avi", ".mov", ".m4v", ".mpg", ".mpeg")
MEDIA_SUFFIXES = IMAGE_SUFFIXES + VIDEO_SUFFIXES
MAX_PATH_CHARACTERS = 4096
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|https?://")


class FileFinder:
    """Finds a table's images and videos, on disk or still on the hub.

    Args:
        source: The table.
        root: The folder that its paths are relative to.
    """

    def __init__(self, source: DataSource, root: Path) -> None:
        self.source, self.root = source, root
        self._listings: dict[str, dict[str, list[str]]] = {}

    def path(self, name: str) -> str:
        """Return the full path that `name` spells, whether or not a file is there."""
        name = name.replace("\\", "/")
        return name if _ABSOLUTE.match(name) else os.path.normpath(f"{self.root}/{name}")

    def exists(self, name: str) -> bool:
        """Return whether there is a file of exactly this name."""
        return self.source.has_file(self.path(name))

    def locate(self, *names: str, suffixes: tuple[str, ...]) -> str:
        """Return the full path of the first of `names` that exists or, if none does, of the first.

        Args:
            *names: The places where the file may be.
            suffixes: The endings to try on a name that has none.
        """
        if len(names[0]) > MAX_PATH_CHARACTERS or "\0" in names[0]:
            raise MogrError(f"{names[0]!r:.60} is neither a path nor an image in base64")
        if len(names) == 1 and names[0].lower().endswith(MEDIA_SUFFIXES):
            return self.path(names[0])
        if found := next(filter(self.exists, names), None):
            return self.path(found)
        for name in names:
            if len(files := self.completions(name, suffixes)) > 1:
                raise MogrError(f"{name!r} could be {' or '.join(files)}; write the file's name with its ending")
            if files:
                return files[0]
        return self.path(names[0])

    def completions(self, name: str, suffixes: tuple[str, ...]) -> list[str]:
        """Return the files that are called `name` followed by one of `suffixes`, in any case."""
        folder, stem = os.path.split(self.path(name))
        if folder not in self._listings:
            self._listings[folder] = self._by_stem(Path(folder))
        files = self._listings[folder]
        # pandas saves the id 139 as 139.0 once its column has an empty cell.
        found = files.get(stem) or files.get(re.sub(r"^(\d+)\.0$", r"\1", stem), [])
        return [f"{folder}/{file}" for file in found if file.lower().endswith(suffixes)]

    def _by_stem(self, folder: Path) -> dict[str, list[str]]:
        names: set[str] = set()
        with suppress(OSError, ValueError):
            names.update(path.name for path in folder.iterdir())
        if repository := self.source.repository:
            paths = (repository.folder / name for name in repository.names)
            names.update(path.name for path in paths if path.parent == folder)
        files = defaultdict(list)
        for name in sorted(names):
            files[name.rpartition(".")[0]].append(name)
        return files

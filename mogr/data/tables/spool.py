"""Embedded images wait on disk, so that memory does not grow with the table."""

import io
import tempfile
import threading
import weakref
from collections.abc import Callable

from mogr.paths import cache_folder


class Spool:
    """A nameless file of byte strings, which is gone once nothing refers to it."""

    def __init__(self) -> None:
        folder = cache_folder()  # The system's temporary folder is often held in memory.
        folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def keep(self, content: bytes) -> Callable[[], bytes]:
        """Store `content`, and return the function that reads it back on any thread."""
        with self._lock:
            offset, size = self._file.seek(0, io.SEEK_END), self._file.write(content)

        def fetch() -> bytes:
            with self._lock:
                self._file.seek(offset)
                return self._file.read(size)

        return fetch

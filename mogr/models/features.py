"""What a decoder needs to know of an image or video, and the disk cache that keeps it."""

import json
import os
import threading
from collections import OrderedDict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from mogr.paths import SCRATCH, atomic_write

ENTRIES = f"{'[0-9a-f]' * 64}.safetensors"
"""Only files with such names are ever deleted, since a user's own may share the folder."""
MEMORY_BYTES = 2**30
"""The most that a process keeps in memory of the features that it has read from the disk."""


@dataclass(frozen=True, eq=False)
class Features:
    """What the vision tower makes of one image or video."""

    key: str
    """A hash of the content and of everything that shaped its encoding."""
    expansions: list[tuple[str, str]]
    """Each placeholder in the prompt, and the text that the processor turns it into."""
    tensors: dict[str, Tensor]
    """What the encoder that made them keeps, by name."""

    @property
    def nbytes(self) -> int:
        """The size of the tensors."""
        return sum(tensor.nbytes for tensor in self.tensors.values())


class _RecentFeatures:
    """The entries that were read last, by their files. All of a process's caches and threads share one of these."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Path, Features] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    def get(self, path: Path) -> Features | None:
        with self._lock:
            if path in self._entries:
                self._entries.move_to_end(path)
            return self._entries.get(path)

    def add(self, path: Path, features: Features) -> None:
        with self._lock:
            if path not in self._entries:
                self._entries[path] = features
                self._bytes += features.nbytes
            while self._entries and self._bytes > MEMORY_BYTES:
                self._bytes -= self._entries.popitem(last=False)[1].nbytes


_RECENT = _RecentFeatures()


class FeatureCache:
    """Keeps features on disk, a file for each. Files appear whole, so processes can share a folder.

    What has been read stays in memory for a while, so later epochs and later values of w read no files.

    Args:
        folder: Where the files go.
        max_bytes: The cap on their size, past which the least recently used go. 0 turns the cache off.
    """

    def __init__(self, folder: Path, max_bytes: int) -> None:
        self.folder = folder
        self.max_bytes = max_bytes
        self._bytes_until_trim = 0

    def get(self, key: str) -> Features | None:
        """Return the features stored under `key`, or None if there are none or their file is damaged."""
        if not self.max_bytes:
            return None
        path = self._path(key)
        if recent := _RECENT.get(path):
            return recent
        try:
            with safe_open(path, "pt") as entry:
                expansions = [tuple(pair) for pair in json.loads(entry.metadata()["expansions"])]
                # Copies, since the tensors map a file that may be evicted.
                tensors = {name: entry.get_tensor(name).clone() for name in entry.offset_keys()}
        except (OSError, RuntimeError, SafetensorError):  # Absent, evicted just now, or cut short.
            return None
        with suppress(OSError):
            os.utime(path)
        _RECENT.add(path, features := Features(key, expansions, tensors))
        return features

    def put(self, features: Features) -> None:
        """Store the features under their key, if the disk lets it."""
        if features.nbytes > self.max_bytes:
            return
        content = save(features.tensors, {"expansions": json.dumps(features.expansions)})
        # A full or read-only disk costs time later, and no result.
        with suppress(OSError), atomic_write(self._path(features.key)) as scratch:
            scratch.write_bytes(content)
        self._bytes_until_trim -= len(content)
        if self._bytes_until_trim < 0:
            self._trim()

    def _path(self, key: str) -> Path:
        return self.folder / f"{key}.safetensors"

    def _trim(self) -> None:
        """Leave a twentieth of the cap free, and look again when this process has written that much."""
        self._bytes_until_trim = self.max_bytes // 20
        entries = []
        for path in (*self.folder.glob(ENTRIES), *self.folder.glob(SCRATCH)):
            with suppress(OSError):
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        room = self.max_bytes - self._bytes_until_trim
        for _, size, path in sorted(entries, reverse=True):
            room -= size
            if room < 0:
                with suppress(OSError):
                    path.unlink()

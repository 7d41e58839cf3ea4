"""Finished pieces of a long job, kept so that a rerun skips them."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from mogr.paths import written_whole

Piece = TypeVar("Piece")


@dataclass(frozen=True)
class Journal:
    folder: Path | None = None
    """Without a folder nothing is kept."""

    def __truediv__(self, stage: str) -> "Journal":
        return Journal(self.folder and self.folder / stage)

    def recall(self, name: str, compute: Callable[[], Piece]) -> Piece:
        """The piece stored under `name`, computed and stored first if need be. It must survive JSON."""
        if self.folder is None:
            return compute()
        path = self.folder / f"{name}.json"
        try:
            return json.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            pass
        piece = compute()
        with written_whole(path) as scratch:
            scratch.write_text(json.dumps(piece))
        return piece


NO_JOURNAL = Journal()

"""Which questions to load."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from mogr.config import Settings
from mogr.data.in_memory import InMemoryData
from mogr.errors import MogrError
from mogr.runs.config import RunSettings

AnswerFormat = Literal["letter", "zero-based", "one-based", "text"]
MediaKind = Literal["image", "video", "none"]


@dataclass(frozen=True, kw_only=True)
class DataSettings(Settings):
    """Which questions to read, and how to read their table."""

    data: str | Any = "drawn"
    """The questions: a file, a folder, a hub id, a known name (moground, mmstar, ...) or drawn, the built-in pool.
    In Python it may also be a pandas DataFrame, a datasets.Dataset, or a list of items or of dicts."""
    subset: str | None = None
    """The part to read: a hub data set's config or a workbook's sheet (or several, as in Art,Math, or all),
    MoGround's base, human or retrieved, or drawn's small or large."""
    split: str | None = None
    """Keep one split: train, val or test."""
    domains: Sequence[str] | None = None
    """Keep these domains, as in photos,charts."""
    media_kind: MediaKind | None = None
    """Keep only the questions with an image, with a video or with neither."""
    limit: int | None = None
    """Keep the first N usable rows that pass the other filters."""
    columns: dict[str, str] | None = None
    """Your table's name for each field, as in '{question: Prompt, answer: Key}'."""
    answer_format: AnswerFormat | None = None
    """How the answer column names the right option. It is needed only if the column could be read in two ways."""
    media_root: str | None = None
    """The folder that holds the images or videos, if they are not beside the table."""
    ignore_columns: Sequence[str] | None = None
    """Columns of images or videos that the model is not meant to see, as in mask,thumbnail."""
    skip_broken: bool = False
    """Leave out and count the rows that cannot be used, such as one with a misspelt answer or a corrupt image."""

    def __post_init__(self) -> None:
        if not isinstance(self.data, str | os.PathLike):
            object.__setattr__(self, "data", InMemoryData.of(self.data))
        super().__post_init__()
        self.accept_commas("domains", "ignore_columns")
        self.require_within(1, None, "limit")
        for name in ("data", "subset", "split", "media_root"):
            if (value := getattr(self, name)) is not None and not value.strip():
                raise MogrError(f"{name} must not be empty")
        if self.domains == []:
            raise MogrError("domains must hold one or more names")
        if self.columns and not all(isinstance(name, str) and name for pair in self.columns.items() for name in pair):
            raise MogrError(f"columns must map each field's name to a column's name, not {self.columns!r}")

    def for_source(self, data: str | Any, **filters: Any) -> "DataSettings":
        """Return the settings for a command's second source, which skips and ignores what this one does.

        Args:
            data: The second source, in any form that `data` takes.
            **filters: Its other settings, such as `split`.
        """
        return DataSettings(data=data, skip_broken=self.skip_broken, ignore_columns=self.ignore_columns, **filters)


@dataclass(frozen=True, kw_only=True)
class ConvertSettings(DataSettings, RunSettings):
    """Write any source of questions in the native format, with its media."""

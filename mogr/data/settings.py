"""Which questions to load."""

from dataclasses import dataclass
from typing import Literal, get_args

from mogr.errors import MogrError

AnswerFormat = Literal["letter", "zero-based", "one-based", "text"]
MediaKind = Literal["image", "video", "none"]


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    data: str = "drawn"
    """A file, a folder, a hub id, a known name (moground, mmstar, ...) or drawn, the built-in pool."""
    subset: str | None = None
    """One part of the data: a hub data set's config, or MoGround's base, human or retrieved."""
    split: str | None = None
    """Keep one split: train, val or test."""
    domains: list[str] | None = None
    """Keep these domains, as in [photos,charts]."""
    media_kind: MediaKind | None = None
    """Keep only the questions with an image, with a video or with neither."""
    limit: int | None = None
    """Keep the first N usable rows that pass the other filters."""
    columns: dict[str, str] | None = None
    """Your table's name for each field, as in '{question: Prompt, answer: Key}'."""
    answer_format: AnswerFormat | None = None
    """How the answer column names the right option, where it could be read in two ways."""
    media_root: str | None = None
    """The folder that holds the images or videos, if they are not beside the table."""

    def __post_init__(self) -> None:
        for name in ("data", "subset", "split", "media_root"):
            if (value := getattr(self, name)) is not None and not str(value).strip():
                raise MogrError(f"{name} must not be empty")
            if value is not None:
                object.__setattr__(self, name, str(value))  # A notebook may pass a Path.
        if self.limit is not None and self.limit < 1:
            raise MogrError(f"limit must be at least 1, not {self.limit}")
        if self.domains is not None and (isinstance(self.domains, str) or not self.domains):
            raise MogrError(f"domains must be a list of one or more names, not {self.domains!r}")
        if self.columns and not all(isinstance(name, str) and name for pair in self.columns.items() for name in pair):
            raise MogrError(f"columns must map each field's name to a column's name, not {self.columns!r}")
        for name, choices in (("answer_format", get_args(AnswerFormat)), ("media_kind", get_args(MediaKind))):
            if (value := getattr(self, name)) not in (None, *choices):
                raise MogrError(f"{name} must be one of {', '.join(choices)}, not {value!r}")

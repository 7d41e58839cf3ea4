"""Questions that are given as a Python object, and not by name. Nothing heavy is imported here."""

import sys
from collections.abc import Mapping
from typing import Any, Self

from mogr.errors import MogrError

KINDS = ("DataFrame", "Dataset", "DatasetDict", "list")
LIBRARY_CLASSES = (("pandas", "DataFrame"), ("datasets", "Dataset"), ("datasets", "DatasetDict"))
ADVICE = {
    "IterableDataset": "read it into a list first, as in list(data.take(1000))",
    "generator": "read it into a list first",
    "dict": "put a single row in a list, or make a DataFrame of columns",
    "Item": "put it in a list",
    "Table": "convert it with to_pandas()",
    "DataFrame": "convert it with to_pandas()",
}


class InMemoryData(str):
    """A DataFrame, a `datasets.Dataset` or a list, under a name such as `in-memory DataFrame`.

    It is a string, so that messages, folder names and run.json treat it like the name of any other data. A run knows
    the questions themselves by their hash.
    """

    content: Any
    kind: str

    @classmethod
    def of(cls, content: Any) -> Self:
        """Return the name that stands for `content`, or raise an error if mogr cannot read questions from it."""
        kind = _kind(content)
        named = cls(f"in-memory {kind}")
        named.content, named.kind = content, kind
        return named

    def __deepcopy__(self, _: object) -> Self:
        return self  # Recording the settings must not copy the rows.

    @property
    def holds_items(self) -> bool:
        """Whether this is a list of `Item`s, which need no reader."""
        return self.kind == "list" and bool(self.content) and not isinstance(self.content[0], Mapping)


def is_in_memory(data: str) -> bool:
    """Return whether a `data` setting, which may have been read back from run.json, stands for a Python object."""
    return data in (f"in-memory {kind}" for kind in KINDS)


def _kind(content: Any) -> str:
    if isinstance(content, list | tuple):
        return "list"
    for library, name in LIBRARY_CLASSES:  # Whoever holds such an object has imported its library.
        if isinstance(content, getattr(sys.modules.get(library), name, ())):
            return name
    given = type(content).__name__
    raise MogrError(
        "data must be a name or a path, a pandas DataFrame, a datasets.Dataset, or a list of items or dicts, and not a"
        f" value of type {given}" + (f": {ADVICE[given]}" if given in ADVICE else "")
    )

"""Rows from a DataFrame, a `datasets.Dataset` or a list of dicts, with the cells that a file would give.

The user's object is only ever read.
"""

import datetime
import math
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum
from pathlib import PurePath
from typing import Any

import numpy as np
import PIL.Image

from mogr.data.image import Image
from mogr.data.item import LETTERS
from mogr.data.tables.columns import SYNONYMS
from mogr.data.tables.record import Embedded, Record
from mogr.data.video import Video
from mogr.errors import MogrError

BATCH_ROWS = 512
LARGEST_EXACT_FLOAT = 2**53
_UNCHANGED = {str, int, bool, type(None), Embedded, Video}


class ObjectRows:
    """A function that streams the rows of a Python object, from the start each time that it is called.

    Args:
        content: A DataFrame, a `datasets.Dataset`, or a sequence of dicts.
        name: What messages call it.
    """

    def __init__(self, content: Any, name: str) -> None:
        self.content, self.name = content, name
        self._images: dict[int, tuple[Any, Image]] = {}

    def __call__(self) -> Iterator[Record]:
        """Yield each row."""
        if isinstance(self.content, list | tuple):
            return self._of_dicts(self.content)
        if hasattr(self.content, "iloc"):
            return self._of_frame(self.content)
        if self.content.format["type"] == "custom":  # The user's transform is part of the data.
            return self._of_dicts(self.content)
        return self._of_dataset(self.content)

    def _of_dicts(self, rows: Iterable[Any]) -> Iterator[Record]:
        for number, row in enumerate(rows, 1):
            if not isinstance(row, Mapping):
                raise mixed_list_error(self.name, number, row)
            yield self._record(f"row {number}", map(_heading, row), row.values())

    def _of_frame(self, frame: Any) -> Iterator[Record]:
        # An index with a name was a column once, as after set_index("id").
        levels = [name for name in frame.index.names if name is not None and name not in list(frame.columns)]
        columns = [*map(frame.index.get_level_values, levels), *(column for _, column in frame.items())]
        headings = [_heading(name) for name in (*levels, *frame.columns)]
        if repeated := [heading for heading, count in Counter(headings).items() if count > 1]:
            raise MogrError(f"{self.name} has two columns named {repeated[0]!r}")
        readers = list(map(_column_reader, columns))
        for start in range(0, len(frame), BATCH_ROWS):
            batch = slice(start, start + BATCH_ROWS)
            rows = zip(frame.index[batch].tolist(), *(read(batch) for read in readers), strict=True)
            for number, (label, *cells) in enumerate(rows, start + 1):
                yield self._record(f"row {number} (index {label!s:.60})".replace(", ", ","), headings, cells)

    def _of_dataset(self, dataset: Any) -> Iterator[Record]:
        import datasets

        from mogr.data.tables.arrow import arrow_records

        class_names = {
            heading: dict(enumerate(feature.names))
            for heading, feature in dataset.features.items()
            if isinstance(feature, datasets.ClassLabel) and heading not in SYNONYMS["correct_index"]
        }
        # As Arrow, images are not decoded. `with_format` returns a new view of the same rows.
        for place, cells in arrow_records(dataset.with_format("arrow").iter(BATCH_ROWS), self.name, None):
            cells |= {heading: names.get(cells[heading]) for heading, names in class_names.items()}
            yield self._record(place, cells, cells.values())

    def _record(self, place: str, headings: Iterable[str], values: Iterable[Any]) -> Record:
        cells = dict(zip(headings, values, strict=True))
        for heading, value in cells.items():
            if type(value) not in _UNCHANGED and (type(value) is not float or math.isnan(value)):
                cells[heading] = self._cell(value, f"{heading!r} of {self.name}, {place}")
        return Record(place, cells)

    def _cell(self, value: Any, name: str) -> Any:
        """The value as JSON would hold it, except that images become `Embedded`. `name` labels those."""
        if type(value) in _UNCHANGED:
            return value
        if isinstance(value, float | np.floating):
            # By its text, a float32 is 0.1 and not 0.10000000149.
            return None if math.isnan(value) else float(value if isinstance(value, float) else str(value))
        if image := self._image(value, name):
            return Embedded((image,))
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.size > len(LETTERS):
            return value.tolist()  # These are no options, and an embedding would be slow to go through.
        if isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim):
            parts = [self._cell(part, f"{name} ({n + 1})" if n else name) for n, part in enumerate(value)]
            if parts and all(isinstance(part, Embedded) for part in parts):
                return Embedded(image for part in parts for image in part)
            return parts
        if isinstance(value, Mapping):
            return {str(key): self._cell(part, name) for key, part in value.items()}
        if isinstance(value, set | frozenset):
            return self._cell(sorted(value, key=str), name)
        if isinstance(value, Enum):
            return self._cell(value.value, name)
        if (pandas := sys.modules.get("pandas")) and pandas.isna(value) is True:
            return None
        if isinstance(value, datetime.date | datetime.time | datetime.timedelta | np.datetime64 | PurePath):
            return str(value).removesuffix(" 00:00:00")
        return self._cell(value.tolist(), name) if hasattr(value, "tolist") else str(value)

    def _image(self, value: Any, name: str) -> Image | None:
        """The image that a value holds, if any. Rows that share an object share its image, which is encoded once."""
        if isinstance(value, Image):
            return value
        if isinstance(value, dict):  # As `Dataset.to_pandas` gives an image.
            value = value.get("bytes")
        if id(value) not in self._images:
            if isinstance(value, PIL.Image.Image):
                image = Image.from_pil(value, name)
            elif isinstance(value, bytes | bytearray | memoryview):
                image = Image(name, memoryview(value).tobytes)
            elif _holds_pixels(value):
                image = Image.from_pil(PIL.Image.fromarray(value), name)
            else:
                return None
            self._images[id(value)] = value, image  # While the value is held, nothing else can get its id.
        return self._images[id(value)][1]


def mixed_list_error(name: str, number: int, row: Any) -> MogrError:
    """Return the error for the entry `row`, at position `number`, of a list called `name` that it does not fit."""
    return MogrError(
        f"{name}, row {number}: a list must hold only mogr.Item objects or only dicts, and this is {row!r:.60}"
    )


def _holds_pixels(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.shape[2:] in ((3,), (4,))


def _heading(name: Any) -> str:
    """A column with several levels, such as ("option", "A"), is named by all of them."""
    return " ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name)


def _column_reader(column: Any) -> Callable[[slice], Sequence[Any]]:
    """Return a function that gives some of a pandas column's values. One missing cell turns 1 into 1.0: undo that."""
    dtype = column.dtype.categories.dtype if column.dtype == "category" else column.dtype
    if dtype.kind != "f":
        return lambda rows: column.array[rows].astype(object).tolist()
    numbers = column.to_numpy(dtype=getattr(dtype, "numpy_dtype", dtype), na_value=np.nan)
    present = numbers[~np.isnan(numbers)].astype(float)
    if (present == present.round()).all() and (abs(present) < LARGEST_EXACT_FLOAT).all():
        return lambda rows: [None if math.isnan(number) else int(number) for number in numbers[rows].tolist()]
    return lambda rows: numbers[rows].tolist() if numbers.dtype == float else list(numbers[rows])

"""Write items for other tools: VLMEvalKit's TSV, and Parquet as the hub reads it. Both hold their images."""

import base64
import csv
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from mogr.data.image import Image
from mogr.data.item import LETTERS, Item
from mogr.data.native import native_fields, stored_name
from mogr.paths import atomic_write

GROUP_ROWS = 100
IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})
# A spreadsheet would run the first kind of cell, and pandas, which VLMEvalKit reads with, would lose the second.
_MISREAD = re.compile(r"[=@\t\r]|[+-](?![\d.]+\Z)|(?:None|NA|N/A|n/a|nan|NaN|null|NULL|<NA>|#N/A)\Z")


def write_tsv(items: Sequence[Item], path: Path) -> None:
    """Write the items as a TSV file that VLMEvalKit reads, with images in base64. Several form a list."""
    rows = []
    for item in items:
        fields = _fields(item, path)
        row = {"index": fields.pop("uid"), "question": fields.pop("question")}
        row |= dict(zip(LETTERS, fields.pop("options"), strict=False))
        row["answer"] = LETTERS[fields.pop("correct_index")]
        named = {name.replace("l2_category", "l2-category"): value for name, value in fields.items()}
        rows.append(row | {f"original_{name}" if name in row else name: value for name, value in named.items()})
    with atomic_write(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        header = [*dict.fromkeys(name for row in sorted(rows, key=len, reverse=True) for name in row), "image"]
        writer = csv.writer(file, delimiter="\t")
        writer.writerow(map(safe_cell, header))
        for item, row in zip(items, rows, strict=True):
            encoded = [base64.b64encode(image.read()).decode() for image in item.images]
            image = json.dumps(encoded) if len(encoded) > 1 else "".join(encoded)
            writer.writerow([*(safe_cell(row.get(name)) for name in header[:-1]), image])


def write_parquet(items: Sequence[Item], path: Path) -> None:
    """Write the items as a Parquet file that `datasets` reads, with their images inside it.

    An item's only image is in the column `image`. If any item has several, those are in a further column, `images`.
    """
    rows = [_fields(item, path) for item in items]
    names = dict.fromkeys(name for row in rows for name in row)
    table = pa.table({name: _column([row.get(name) for row in rows]) for name in names})
    schema = table.schema.append(pa.field("image", IMAGE))
    features: dict[str, Any] = {"image": {"_type": "Image"}}
    if several := any(len(item.images) > 1 for item in items):
        schema = schema.append(pa.field("images", pa.list_(IMAGE)))
        features["images"] = [{"_type": "Image"}]
    schema = schema.with_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    with atomic_write(path) as scratch, pq.ParquetWriter(scratch, schema) as writer:
        for start in range(0, len(items), GROUP_ROWS):
            cells = [list(map(_image_cell, item.images)) for item in items[start : start + GROUP_ROWS]]
            single = pa.array([row[0] if len(row) == 1 else None for row in cells], IMAGE)
            group = table.slice(start, GROUP_ROWS).append_column("image", single)
            if several:
                lists = pa.array([row if len(row) > 1 else None for row in cells], pa.list_(IMAGE))
                group = group.append_column("images", lists)
            writer.write_table(group)


def _image_cell(image: Image) -> dict[str, Any]:
    return {"bytes": image.read(), "path": stored_name(image)}


def _fields(item: Item, path: Path) -> dict[str, Any]:
    """All but the images. A video stays a path, relative to the file."""
    fields = native_fields(item)
    if video := item.video:
        place = Path(os.path.relpath(video.path, path.resolve().parent)).as_posix()
        fields |= {"video": place, "start": video.start, "end": video.end}
    taken = {*fields, "image", "images"}
    return fields | {name: value for name, value in item.extra.items() if name not in taken}


def safe_cell(value: Any) -> str:
    """Return the value as text, with a leading space if a spreadsheet would run it or pandas would lose it."""
    text = _as_text(value) or ""
    return f" {text}" if _MISREAD.match(text) else text


def _column(values: list[Any]) -> pa.Array:
    """Nested objects, and values of mixed types, become JSON text."""
    try:
        if "struct" not in str((column := pa.array(values)).type):
            return column
    except (pa.ArrowException, OverflowError):
        pass
    return pa.array(map(_as_text, values), pa.string())


def _as_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)

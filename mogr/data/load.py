"""From settings to a pool of items."""

import json
import os
from pathlib import Path

from mogr.data.image import Image
from mogr.data.item import Item
from mogr.data.native import OPTIONAL_TEXT
from mogr.data.pool import Pool
from mogr.data.settings import DataSettings
from mogr.data.splits import split_name


def load_pool(settings: DataSettings, drawn_size: int = 400) -> Pool:
    if settings.data == "drawn":
        from mogr.data.drawn.pool import draw_pool

        items, format = draw_pool(drawn_size, seed=0), "drawn"
    else:
        path = Path(settings.data)
        items, format = [], "native"
        for number, line in enumerate(path.read_bytes().splitlines(), 1):
            row = json.loads(line)
            image = Image(os.path.normpath(path.parent.resolve() / row.pop("image"))) if "image" in row else None
            fields = {name: row.pop(name, None) for name in ("uid", "question", "correct_index", *OPTIONAL_TEXT)}
            fields |= {"options": tuple(row.pop("options")), "label": row.pop("label", "vision" if image else "text")}
            items.append(Item(**fields, image=image, extra=row, origin=f"{path}, line {number}"))
    items = [item for item in items if not settings.split or item.split == split_name(settings.split)]
    items = [item for item in items if not settings.domains or item.domain in settings.domains]
    return Pool(name=settings.data, format=format, items=items[: settings.limit])

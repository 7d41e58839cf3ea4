"""Writes a pool in the layout of the MoGround release, with its images and a data card."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mogr.data.image import Image
from mogr.data.item import Item, MediaFile
from mogr.data.media import map_media
from mogr.data.native import ITEMS_FILE, copy_media_to, native_row, source_files, stored_name
from mogr.data.pool import Pool, summarise
from mogr.data.readers.moground import MANIFEST, OWN_SOURCE
from mogr.data.sources import MOGROUND_POOLS
from mogr.data.splits import SHARES, make_splits
from mogr.paths import remove_written, require_apart, write_json_lines
from mogr.report.cards import CARD, write_card

RELEASE_FILES = (ITEMS_FILE, CARD, "images", "videos", *(f"moground_{pool}" for pool in MOGROUND_POOLS))
HALVES = {"val": "dev", "test": "heldout"}
CREDITS = {
    "source_benchmark": "Questions or images from",
    "written_by": "Questions written by",
    "retrieved_by": "Captions or images retrieved by",
    "judged_by": "Judged for leaks by",
    "certified_by": "Certified by",
    "adv_written_by": "Adversarial captions written by",
    "caption_source": "Captions supplied by",
}
"""Rows carry these fields, so that a card can credit every earlier stage."""


Tables = dict[str, list[dict[str, Any]]]


def pool_of(item: Item) -> str:
    """Return the part of a release that the item belongs to: base, human or retrieved."""
    pool = item.extra.get("pool")
    return pool if pool in MOGROUND_POOLS and (pool != "retrieved" or item.split in HALVES) else "base"


def require_splittable(items: Sequence[Item]) -> None:
    """Raise a `MogrError` if some of the items have a split and others have none."""
    if any(item.split for item in items) and (loose := next((item for item in items if not item.split), None)):
        raise loose.error("it has no split, and other rows have one: give every row a split, or none any")


def with_splits(items: Sequence[Item], seed: int) -> list[Item]:
    """Return the items with their own splits or, if they have none, with splits by image drawn under `seed`."""
    require_splittable(items)
    return list(items) if not items or items[0].split else make_splits(items, SHARES, seed)


def write_release(items: Sequence[Item], folder: Path, summary: Sequence[str]) -> None:
    """Write items as MoGround is laid out, with their media, a manifest and a data card.

    Args:
        items: The items, each of which needs a split.
        folder: The folder to write into. In every file, image paths are relative to it.
        summary: Sentences for the card on what the command did.
    """
    require_apart(source_files(items), folder / ITEMS_FILE)

    def place(media: MediaFile) -> str:
        name = release_name(media)
        copy_media_to(media, folder / name)
        return name

    paths = map_media(place, items)
    rows = [_release_row(item, paths) for item in items]
    tables: Tables = {}
    for item, row in zip(items, rows, strict=True):
        tables.setdefault(f"moground_{pool_of(item)}/{ITEMS_FILE}", []).append(row)
        if pool_of(item) == "base" and item.split in SHARES:
            tables.setdefault(f"moground_base/splits/{item.split}.jsonl", []).append(row)
    _remove_earlier_tables(folder)
    for name, table in {**tables, MANIFEST: _manifest(items, paths, folder), ITEMS_FILE: rows}.items():
        write_json_lines(folder / name, table, strict=False)
    _write_card(items, tables, folder, summary)


def release_name(media: MediaFile) -> str:
    """Return the media's path in a release. An image that a manifest lists keeps its source and name."""
    if isinstance(media, Image) and media.published_digest:
        return "/".join(["images", *Path(media.name).parts[-2:]])
    return f"{'images' if isinstance(media, Image) else 'videos'}/{OWN_SOURCE}/{stored_name(media)}"


def _remove_earlier_tables(folder: Path) -> None:
    """Those that an earlier attempt of this run wrote. A table that somebody added by hand stays."""
    for pool in MOGROUND_POOLS:
        for table in (ITEMS_FILE, *(f"splits/{split}.jsonl" for split in SHARES)):
            remove_written(folder / f"moground_{pool}" / table)


def _column_types(tables: Tables) -> list[dict[str, Any]]:
    """For the card. Without them `datasets` takes Base's columns from one split, and fails on those that it lacks."""
    import pyarrow as pa
    from datasets import DatasetInfo, Features
    from datasets.info import DatasetInfosDict
    from huggingface_hub import DatasetCardData

    rows, card = tables.get(f"moground_base/{ITEMS_FILE}"), DatasetCardData()
    try:
        features = Features.from_arrow_schema(pa.schema(pa.array(rows).type)) if rows else None
    except (pa.ArrowException, OverflowError):  # A column of mixed types, which `datasets` reads in its own way.
        return []
    DatasetInfosDict(base=DatasetInfo(features=features, config_name="base")).to_dataset_card_data(card)
    return [card["dataset_info"]] if features else []


def _release_row(item: Item, paths: dict[MediaFile, str]) -> dict[str, Any]:
    row = native_row(item, paths)
    row.pop("pool", None)
    for name, value in {"candidate_id": item.uid, "seed_id": None, "rationale": None}.items():
        row.setdefault(name, value)
    # The release tells its pools apart by these two fields.
    row.pop("half", None)
    if pool_of(item) == "retrieved":
        row["half"] = HALVES[row.pop("split")]
    elif pool_of(item) == "human":
        del row["split"]
    return row


def _manifest(items: Sequence[Item], paths: dict[MediaFile, str], folder: Path) -> list[dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {}
    for item in items:
        for image in item.images:
            name = paths[image]
            about = {"file": name, "source": Path(name).parent.name, "upstream_id": _upstream_id(image)}
            sizes = {"sha256": image.digest, "bytes": (folder / name).stat().st_size}
            used_in = entries.setdefault(name, about | sizes | {"used_in": []})["used_in"]
            used_in += {pool_of(item)} - set(used_in)
    return list(entries.values())


def _upstream_id(image: Image) -> str | None:
    return image.path.stem if image.path else None


def _write_card(items: Sequence[Item], tables: Tables, folder: Path, summary: Sequence[str]) -> None:
    configs: dict[str, dict[str, str]] = {}
    for name in sorted(tables):
        pool, stem = name.split("/")[0].removeprefix("moground_"), Path(name).stem
        if pool != "base" or "/splits/" in name:
            configs.setdefault(pool, {})[{"items": "test", "val": "validation"}.get(stem, stem)] = name
    credits = {
        words: counts
        for field, words in CREDITS.items()
        if (counts := Counter(str(item.extra[field]) for item in items if item.extra.get(field)))
    }
    about = {
        "configs": configs,
        "column_types": _column_types(tables),
        "total": len(items),
        "facets": summarise(Pool(name="", format="", items=list(items))),
        "credits": credits,
        "uncertified": sum(item.extra.get("pass_vt") is None for item in items),
        "audited": sum(bool(item.extra.get("audited")) for item in items),
        "summary": summary,
    }
    write_card("mogr.data", folder, about)

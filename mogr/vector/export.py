"""Writes a vector for use without mogr: as a peft adapter, or merged into a whole model."""

import copy
import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from mogr.models.adapter import FORMAT_VERSION, Adapter, StoredAdapter
from mogr.models.backbone import Backbone
from mogr.models.source import METADATA_FILE
from mogr.paths import PROGRESS, atomic_write, write_json
from mogr.report.cards import write_card
from mogr.report.cells import cell_text
from mogr.report.page import Table
from mogr.report.publishing import without_paths


def export_adapter(stored: StoredAdapter, folder: Path) -> None:
    """Write the stored adapter into the folder in peft's format, with its model card."""
    stored = _shareable(stored)
    stored.write(folder)
    _write_card(stored, folder, merged=False)


def card_table(table: Table) -> dict[str, Any]:
    """Return a table as an adapter's metadata keeps it for the model card: as text, with the header first."""
    rows = [list(map(cell_text, row)) for row in (table.header, *table.rows)]
    return {"title": table.title, "note": table.note, "rows": rows}


def export_merged(backbone: Backbone, stored: StoredAdapter, folder: Path) -> None:
    """Merge an adapter into its base model, and write the whole model with its processor and model card.

    Args:
        backbone: The base model, which is changed. It must be in float32: bfloat16 would round a small vector away.
        stored: The adapter, already scaled by w.
        folder: Where to write.
    """
    model = Adapter.load(backbone, stored).peft_model.merge_and_unload()
    # transformers replaces and deletes files where it saves, so it gets a folder of its own.
    staging = folder / PROGRESS / "merged"
    shutil.rmtree(staging, ignore_errors=True)
    model.save_pretrained(staging)
    backbone.template.processor.save_pretrained(staging)
    for path in sorted(filter(Path.is_file, staging.rglob("*"))):
        if path.name.endswith("config.json"):
            path.write_text(json.dumps(json.loads(path.read_bytes(), object_hook=_without_origin), indent=2) + "\n")
        with atomic_write(folder / path.relative_to(staging)) as scratch:
            path.rename(scratch)
    shutil.rmtree(staging)
    stored = _shareable(stored)
    write_json(folder / METADATA_FILE, stored.metadata | {"format_version": FORMAT_VERSION})
    _write_card(stored, folder, merged=True)


def _shareable(stored: StoredAdapter) -> StoredAdapter:
    """The adapter without this machine's paths. Its fingerprint still tells which weights it is for."""
    config, metadata = copy.deepcopy(stored.config), without_paths(stored.metadata)
    if (base := config.base_model_name_or_path or "").startswith(("/", "~", ".")):
        config.base_model_name_or_path = Path(base).name
        metadata |= {"model": Path(base).name, "local_model": True}
    return replace(stored, config=config, metadata=metadata)


def _without_origin(config: dict[str, Any]) -> dict[str, Any]:
    """transformers notes the folder and files that it loaded from, and needs none of them to load again."""
    return {
        name: value
        for name, value in config.items()
        if not (name.endswith(("name_or_path", "_file")) and isinstance(value, str) and Path(value).is_absolute())
    }


def _write_card(stored: StoredAdapter, folder: Path, *, merged: bool) -> None:
    base = stored.config.base_model_name_or_path
    on_hub = bool(base) and not stored.metadata.get("local_model")
    about = {"config": stored.config, "base": base or "BASE_MODEL", "on_hub": on_hub, "merged": merged}
    write_card("mogr.vector", folder, stored.metadata | about)

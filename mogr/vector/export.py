"""Writes a vector for use without mogr: as a peft adapter, or merged into a whole model."""

from pathlib import Path

from mogr.cards import write_card
from mogr.models.adapter import FORMAT_VERSION, Adapter, StoredAdapter
from mogr.models.backbone import Backbone
from mogr.models.source import FACTS
from mogr.paths import write_json


def export_adapter(stored: StoredAdapter, folder: Path) -> None:
    stored.write(folder)
    _write_card(stored, folder, merged=False)


def export_merged(backbone: Backbone, stored: StoredAdapter, folder: Path) -> None:
    """The backbone must be in float32, and is saved so: bfloat16 would round a small vector away."""
    model = Adapter.load(backbone, stored).peft_model.merge_and_unload()
    model.save_pretrained(folder)
    backbone.template.processor.save_pretrained(folder)
    write_json(folder / FACTS, stored.facts | {"format_version": FORMAT_VERSION})
    _write_card(stored, folder, merged=True)


def _write_card(stored: StoredAdapter, folder: Path, *, merged: bool) -> None:
    base = stored.config.base_model_name_or_path or "BASE_MODEL"
    on_hub = not Path(base).is_absolute()
    about = {"config": stored.config, "base": base if on_hub else Path(base).name, "on_hub": on_hub, "merged": merged}
    write_card("mogr.vector", folder, stored.facts | about)

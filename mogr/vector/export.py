"""Writes a vector for use without mogr: as a peft adapter, or merged into a whole model."""

from pathlib import Path

import jinja2

from mogr.models.adapter import FORMAT_VERSION, Adapter, StoredAdapter
from mogr.models.backbone import Backbone
from mogr.models.source import FACTS
from mogr.paths import write_json

CARD = "README.md"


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
    templates = jinja2.Environment(loader=jinja2.PackageLoader("mogr.vector", ""), trim_blocks=True)
    base = stored.config.base_model_name_or_path or "BASE_MODEL"
    on_hub = not Path(base).is_absolute()
    card = templates.get_template("card.md.jinja").render(
        stored.facts, config=stored.config, base=base if on_hub else Path(base).name, on_hub=on_hub, merged=merged
    )
    (folder / CARD).write_text(card + "\n", encoding="utf-8")

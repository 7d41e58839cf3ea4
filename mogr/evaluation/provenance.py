"""How a model was run, for a run's record, for its report and for a later run with its adapter."""

from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from mogr.data.pool import Pool
from mogr.models.adapter import StoredAdapter
from mogr.models.backbone import Backbone
from mogr.models.config import ModelSettings
from mogr.models.image_settings import trained_image_settings
from mogr.models.layouts import DEFAULT_LAYOUT, Layout

Given = TypeVar("Given", bound=ModelSettings)


def as_trained(settings: Given, stored: StoredAdapter) -> Given:
    """Return the settings with the adapter's layout, answer prefix and image settings, where the user gave none."""
    known = {
        "answer_prefix": stored.metadata.get("answer_prefix"),
        "image_settings": trained_image_settings(stored.metadata),
    }
    trained: dict[str, Any] = {name: value for name, value in known.items() if getattr(settings, name) is None}
    settings = replace(settings, **trained)
    return settings.with_layout(Layout(**stored.metadata["layout"])) if "layout" in stored.metadata else settings


def resolved(settings: Given, backbone: Backbone) -> Given:
    """Return the settings with each default replaced by the value that the loaded backbone uses, for `run.json`."""
    found: dict[str, Any] = {
        "answer_prefix": backbone.template.answer_prefix,
        "device": str(backbone.device),
        "dtype": str(backbone.model.dtype).removeprefix("torch."),
        "batch_tokens": backbone.batch_tokens,
    }
    if backbone.image_processing.get("do_image_splitting"):  # Its default has changed, and a rerun must notice.
        found["image_settings"] = (settings.image_settings or {}) | {"do_image_splitting": True}
    return replace(settings, **found)


def model_provenance(backbone: Backbone) -> dict[str, Any]:
    """Return the model's name and revision, and the layout of its prompts, for `run.json`."""
    return {"model": backbone.name, "model_revision": backbone.revision} | layout_provenance(backbone.layout)


def layout_provenance(*layouts: Layout) -> dict[str, Any]:
    """Return the content of each layout for `run.json`, so that a rerun notices a template that has been edited.

    A layout's name is left out, since renaming a file changes no result. The default layout needs no entry.
    """
    records = [replace(layout, name=DEFAULT_LAYOUT.name).record for layout in layouts]
    if records == [DEFAULT_LAYOUT.record]:
        return {}
    return {"layout": [{name: value for name, value in record.items() if name != "name"} for record in records]}


def report_metadata(backbone: Backbone, pool: Pool) -> dict[str, str]:
    """Return the model, the data, the prompt, the image setting and the precision in words, for the top of a report."""
    layout = backbone.layout
    hides_hints = not layout.shows_hint and any(item.hint for item in pool.items)
    return {
        "Model": f"{Path(backbone.name).name} @ {backbone.revision[:8]}",
        "Data": pool.description,
        "Prompt": f"{layout.description}, without the items' hints" if hides_hints else layout.description,
        "Images": backbone.image_setting,
        "Precision": f"{backbone.precision} on {backbone.device.type}",
    }

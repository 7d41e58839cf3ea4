"""What the commands share in loading a model and its questions. The quick checks come first."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from mogr.commands.settings import SubjectSettings
from mogr.data.captions import add_captions
from mogr.data.load import DRAWN_SIZE, load_checked_pool
from mogr.data.pool import Pool, digest_items
from mogr.data.settings import DataSettings
from mogr.models.adapter import Adapter, StoredAdapter
from mogr.models.backbone import Backbone
from mogr.models.load import MIN_LETTER_MASS, open_backbone
from mogr.models.presets import find_preset
from mogr.models.settings import ModelSettings
from mogr.models.source import find_source

DRAWN_SIZE_LARGE = 3400
LARGE_WIDTH = 1536

Given = TypeVar("Given", bound=ModelSettings)


@dataclass(frozen=True)
class Subject:
    settings: Any
    """With every default resolved."""
    pool: Pool
    backbone: Backbone
    adapter: Adapter | None
    sources: dict[str, Any]
    """For the run's record."""

    @property
    def facts(self) -> dict[str, str]:
        strength = {"Adapter": f"{Path(self.settings.adapter).name}, w = {self.settings.w:g}"} if self.adapter else {}
        return report_facts(self.backbone, self.pool) | strength


def load_subject(settings: SubjectSettings) -> Subject:
    stored = StoredAdapter.read(settings.adapter) if settings.adapter else None
    if stored:
        settings = replace(as_trained(settings, stored), w=1.0 if settings.w is None else settings.w)
    pool = load_questions(settings, settings)
    if settings.add_captions:
        bare = sum(item.label == "vision" and bool(item.media) and not item.caption for item in pool.items)
        note = f"mogr supplied distracting captions for the {bare:,} vision questions that had none."
        pool = replace(pool, items=add_captions(pool.items, settings.seed), notes=[*pool.notes, note])
    backbone = open_backbone(settings)
    sources = model_sources(backbone) | {"data_hash": digest_items(pool.items)}
    if not stored:
        return Subject(resolved(settings, backbone), pool, backbone, None, sources)
    adapter = Adapter.load(backbone, stored)
    return Subject(resolved(settings, backbone), pool, backbone, adapter, sources | {"adapter_hash": stored.digest})


def load_questions(data: DataSettings, model: ModelSettings) -> Pool:
    large = data.data == "drawn" and _is_large(model)
    return load_checked_pool(data, DRAWN_SIZE_LARGE if large else DRAWN_SIZE)


def as_trained(settings: Given, stored: StoredAdapter) -> Given:
    """Unless told otherwise, score a vector on the prompt and images that it was trained on."""
    unset = [name for name in ("answer_prefix", "image_settings") if getattr(settings, name) is None]
    trained: dict[str, Any] = {name: stored.facts.get(name) for name in unset}
    return replace(settings, **trained)


def resolved(settings: Given, backbone: Backbone) -> Given:
    found: dict[str, Any] = {
        "answer_prefix": backbone.template.answer_prefix,
        "device": str(backbone.device),
        "dtype": str(backbone.model.dtype).removeprefix("torch."),
        "batch_tokens": backbone.batch_tokens,
    }
    return replace(settings, **found)


def model_sources(backbone: Backbone) -> dict[str, Any]:
    return {"model": backbone.name, "model_revision": backbone.revision}


def report_facts(backbone: Backbone, pool: Pool) -> dict[str, str]:
    return {
        "Model": f"{Path(backbone.name).name} @ {backbone.revision[:8]}",
        "Data": f"{Path(pool.name).name}, {len(pool.items):,} items",
        "Precision": f"{str(backbone.model.dtype).removeprefix('torch.')} on {backbone.device.type}",
    }


def letter_mass_notes(mass: float | None) -> list[str]:
    if mass is None or mass >= MIN_LETTER_MASS:
        return []
    return [
        f"Only {mass:.1%} of the model's probability is on the options' letters, so these are not the answers it "
        "would write. Give the words that come before its letter with --answer-prefix."
    ]


def _is_large(settings: ModelSettings) -> bool:
    if preset := find_preset(settings.model):
        return preset.large
    return find_source(settings.model, settings.revision).config().get_text_config().hidden_size >= LARGE_WIDTH

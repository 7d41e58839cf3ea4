"""What the commands share in loading a model and its questions. The quick checks come first."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from mogr.commands.settings import SubjectSettings
from mogr.data.captions import add_captions
from mogr.data.item import Item
from mogr.data.load import load_checked_pool
from mogr.data.pool import Pool, digest_items
from mogr.data.settings import DataSettings
from mogr.errors import MogrError
from mogr.models.adapter import Adapter, StoredAdapter
from mogr.models.backbone import Backbone
from mogr.models.conditions import lacking
from mogr.models.load import MIN_LETTER_MASS, open_backbone
from mogr.models.presets import find_preset
from mogr.models.settings import ModelSettings
from mogr.models.source import find_source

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

    def at_strength(self) -> AbstractContextManager[None]:
        return self.adapter.at(self.settings.w) if self.adapter else nullcontext()

    def distractible(self) -> tuple[list[Item], list[str]]:
        """The items that have both an image and a caption, and the notes on the data."""
        items = [item for item in self.pool.items if not lacking(item, "vt")]
        advice = "--add-captions gives vision questions distracting ones"
        if not items:
            raise MogrError(f"no item of {self.pool.name} has both an image and a caption: {advice}")
        left_out = len(self.pool.items) - len(items)
        gaps = [f"{left_out:,} items without an image or a caption are left out; {advice}."] if left_out else []
        return items, [*self.pool.notes, *gaps]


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
    if data.data == "drawn" and not data.subset:
        data = replace(data, subset=drawn_subset(model))
    return load_checked_pool(data)


def drawn_subset(settings: ModelSettings) -> str:
    if preset := find_preset(settings.model):
        large = preset.large
    else:
        large = find_source(settings.model, settings.revision).config().get_text_config().hidden_size >= LARGE_WIDTH
    return "large" if large else "small"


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

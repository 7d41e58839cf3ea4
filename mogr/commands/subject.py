"""What the commands share in loading a model and its questions. The quick checks come first."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from mogr.commands.shared_settings import SubjectSettings
from mogr.data.captions import with_captions
from mogr.data.load import load_checked_pool
from mogr.data.pool import Pool, digest_items
from mogr.data.settings import DataSettings
from mogr.journal import Journal
from mogr.measure.scoring import Prediction, predict
from mogr.models.adapter import Adapter, StoredAdapter
from mogr.models.backbone import Backbone, Query
from mogr.models.load import MIN_LETTER_MASS, open_backbone
from mogr.models.presets import find_preset, same_model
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

    @property
    def parameters(self) -> int:
        return sum(weight.numel() for name, weight in self.backbone.model.named_parameters() if "lora_" not in name)

    def check(self, queries: Sequence[Query]) -> None:
        self.backbone.check(queries)

    def answer(self, queries: Sequence[Query], task: str, journal: Journal) -> list[Prediction]:
        with self.at_strength():
            return predict(self.backbone, queries, task, journal)

    def at_strength(self) -> AbstractContextManager[None]:
        return self.adapter.at(self.settings.w) if self.adapter else nullcontext()

    def as_base(self) -> AbstractContextManager[None]:
        return self.adapter.at(0) if self.adapter else nullcontext()


def load_subject(settings: SubjectSettings, pool: Pool | None = None) -> Subject:
    stored = StoredAdapter.read(settings.adapter) if settings.adapter else None
    if stored:
        settings = replace(as_trained(settings, stored), w=1.0 if settings.w is None else settings.w)
    pool = pool or load_items_of(settings)
    backbone = open_backbone(settings)
    sources = model_sources(backbone) | {"data_hash": digest_items(pool.items)}
    if not stored:
        return Subject(resolved(settings, backbone), pool, backbone, None, sources)
    adapter = Adapter.load(backbone, stored)
    return Subject(resolved(settings, backbone), pool, backbone, adapter, sources | {"adapter_hash": stored.digest})


def load_items_of(settings: SubjectSettings) -> Pool:
    pool = load_questions(settings, settings)
    return with_captions(pool, settings.seed) if settings.add_captions else pool


def load_questions(data: DataSettings, model: ModelSettings) -> Pool:
    if data.data == "drawn" and not data.subset:
        data = replace(data, subset=drawn_subset(model))
    pool = load_checked_pool(data)
    oracles = Counter(str(item.extra["certified_by"]) for item in pool.items if "certified_by" in item.extra)
    if not (own := sum(count for oracle, count in oracles.items() if same_model(oracle, model.model))):
        return pool
    note = f"This model certified {own:,} of the items, so by construction it solves them and is not distracted."
    return replace(pool, notes=[*pool.notes, note])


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
        "Data": pool.description,
        "Precision": f"{str(backbone.model.dtype).removeprefix('torch.')} on {backbone.device.type}",
    }


def letter_mass_notes(mass: float | None) -> list[str]:
    if mass is None or mass >= MIN_LETTER_MASS:
        return []
    return [
        f"Only {mass:.1%} of the model's probability is on the options' letters, so these are not the answers it "
        "would write. Give the words that come before its letter with --answer-prefix."
    ]

"""What the commands share in loading a model and its questions. The quick checks come first."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from mogr.data.captions import with_captions
from mogr.data.config import DataSettings
from mogr.data.item import Item
from mogr.data.load import load_checked_pool
from mogr.data.pool import Pool, digest_items
from mogr.data.splits import question_keys
from mogr.errors import MogrError
from mogr.evaluation.config import LoadedModelSettings
from mogr.evaluation.scoring import Prediction, predict
from mogr.models.adapter import Adapter, StoredAdapter
from mogr.models.backbone import Backbone, Query
from mogr.models.checks import MIN_LETTER_MASS
from mogr.models.config import ModelSettings
from mogr.models.image_settings import trained_image_settings
from mogr.models.load import open_backbone
from mogr.models.presets import find_preset, same_model
from mogr.models.source import find_source
from mogr.runs.journal import Journal

LARGE_WIDTH = 1536

Given = TypeVar("Given", bound=ModelSettings)


@dataclass(frozen=True)
class LoadedModel:
    settings: Any
    """With every default resolved."""
    pool: Pool
    backbone: Backbone
    adapter: Adapter | None
    provenance: dict[str, Any]
    """For the run's record."""

    @property
    def metadata(self) -> dict[str, str]:
        strength = {"Adapter": f"{Path(self.settings.adapter).name}, w = {self.settings.w:g}"} if self.adapter else {}
        return report_metadata(self.backbone, self.pool) | strength

    @property
    def parameters(self) -> int:
        model = self.backbone.model  # Its own count allows for weights that are packed into 4 bits.
        return model.num_parameters() - sum(each.numel() for name, each in model.named_parameters() if "lora_" in name)

    def check(self, queries: Sequence[Query]) -> None:
        self.backbone.check(queries)

    def answer(self, queries: Sequence[Query], task: str, journal: Journal) -> list[Prediction]:
        with self.at_strength():
            return predict(self.backbone, queries, task, journal)

    def at_strength(self) -> AbstractContextManager[None]:
        return self.adapter.at(self.settings.w) if self.adapter else nullcontext()

    def as_base(self) -> AbstractContextManager[None]:
        return self.adapter.at(0) if self.adapter else nullcontext()


def load_model(settings: LoadedModelSettings, pool: Pool | None = None, *, held_out: bool = False) -> LoadedModel:
    """Load the model, its adapter and, unless a pool is given, the questions.

    With `held_out`, the questions that it loads leave out those that the adapter was trained on.
    """
    stored = StoredAdapter.read(settings.adapter) if settings.adapter else None
    if stored:
        settings = replace(as_trained(settings, stored), w=1.0 if settings.w is None else settings.w)
    if not pool:
        pool = load_items_of(settings, stored if held_out else None)
    backbone = open_backbone(settings)
    provenance = model_provenance(backbone) | {"data_hash": digest_items(pool.items)}
    if not stored:
        return LoadedModel(resolved(settings, backbone), pool, backbone, None, provenance)
    adapter = Adapter.load(backbone, stored)
    return LoadedModel(
        resolved(settings, backbone), pool, backbone, adapter, provenance | {"adapter_hash": stored.digest}
    )


def load_items_of(settings: LoadedModelSettings, adapter: StoredAdapter | None = None) -> Pool:
    """Load the questions, without those that the adapter was trained on, and add captions if asked to."""
    pool = load_questions(settings, settings)
    if adapter:
        pool = _without_training_questions(pool, set(adapter.metadata.get("questions", ())))
    if settings.add_captions:
        pool = with_captions(pool, settings.seed)
    return replace(pool, notes=[*pool.notes, *caption_notes(pool.items)])


def _without_training_questions(pool: Pool, trained_on: set[str]) -> Pool:
    if not trained_on:
        return pool
    kept = [item for item, key in zip(pool.items, question_keys(pool.items), strict=True) if key not in trained_on]
    if not kept:
        raise MogrError(
            "the adapter was trained on every one of these questions: give other --data, or another --split"
        )
    if len(kept) == len(pool.items):
        return pool
    left_out = f"{len(pool.items) - len(kept):,} of {len(pool.items):,}"
    note = f"{left_out} items are left out, since the adapter was trained on them."
    return replace(pool, items=kept, notes=[*pool.notes, note])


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
    known = {
        "answer_prefix": stored.metadata.get("answer_prefix"),
        "image_settings": trained_image_settings(stored.metadata),
    }
    trained: dict[str, Any] = {name: value for name, value in known.items() if getattr(settings, name) is None}
    return replace(settings, **trained)


def resolved(settings: Given, backbone: Backbone) -> Given:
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
    return {"model": backbone.name, "model_revision": backbone.revision}


def report_metadata(backbone: Backbone, pool: Pool) -> dict[str, str]:
    return {
        "Model": f"{Path(backbone.name).name} @ {backbone.revision[:8]}",
        "Data": pool.description,
        "Images": backbone.image_setting,
        "Precision": f"{backbone.precision} on {backbone.device.type}",
    }


def caption_notes(items: Sequence[Item]) -> list[str]:
    """Say so if mogr wrote any of the vision items' captions, since the rates then mean something else."""
    if not (own := sum(item.label == "vision" and item.extra.get("caption_source") == "mogr" for item in items)):
        return []
    return [
        f"The captions of {own:,} vision questions are mogr's own, and each names a wrong option. They distract far "
        "more than natural captions, so these rates are not comparable with the 3–14% that MoGround reports."
    ]


def letter_mass_notes(mass: float | None) -> list[str]:
    if mass is None or mass >= MIN_LETTER_MASS:
        return []
    return [
        f"Only {mass:.1%} of the model's probability is on the options' letters, so these are not the answers it "
        "would write. Give the words that come before its letter with --answer-prefix."
    ]

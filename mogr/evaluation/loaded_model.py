"""Loads a model and its questions for a command. The quick checks come before the slow load."""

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
"""A model whose language model is at least this wide gets the harder questions of the drawn pool."""

Given = TypeVar("Given", bound=ModelSettings)


@dataclass(frozen=True)
class LoadedModel:
    """A model that runs here, with its questions and, if one was asked for, its adapter."""

    settings: Any
    """The command's settings, with every default resolved."""
    pool: Pool
    backbone: Backbone
    adapter: Adapter | None
    provenance: dict[str, Any]
    """The names, revisions and hashes of the model, the adapter and the data, for `run.json`."""

    @property
    def metadata(self) -> dict[str, str]:
        """The model, the data and the adapter in words, for the top of a report."""
        strength = {"Adapter": f"{Path(self.settings.adapter).name}, w = {self.settings.w:g}"} if self.adapter else {}
        return report_metadata(self.backbone, self.pool) | strength

    @property
    def parameters(self) -> int:
        """The number of the model's parameters, without the adapter's."""
        model = self.backbone.model  # Its own count allows for weights that are packed into 4 bits.
        return model.num_parameters() - sum(each.numel() for name, each in model.named_parameters() if "lora_" in name)

    def check(self, queries: Sequence[Query]) -> None:
        """Raise a `MogrError` now if a query could not be answered later, such as one that is too long."""
        self.backbone.check(queries)

    def answer(self, queries: Sequence[Query], task: str, journal: Journal) -> list[Prediction]:
        """Return a prediction for each query, with the adapter at its strength.

        Args:
            queries: The items to ask about, each with its condition.
            task: The label of the progress bar.
            journal: The run's journal, which stores finished work so that the run can be resumed.
        """
        with self.at_strength():
            return predict(self.backbone, queries, task, journal)

    def at_strength(self) -> AbstractContextManager[None]:
        """Return a context in which the adapter, if there is one, has the settings' strength `w`."""
        return self.adapter.at(self.settings.w) if self.adapter else nullcontext()

    def as_base(self) -> AbstractContextManager[None]:
        """Return a context in which the adapter, if there is one, is switched off."""
        return self.adapter.at(0) if self.adapter else nullcontext()


def load_model(settings: LoadedModelSettings, pool: Pool | None = None, *, held_out: bool = False) -> LoadedModel:
    """Load the model, its adapter and its questions.

    Args:
        settings: The model, the adapter and the data.
        pool: Questions to use instead of those that the settings name.
        held_out: Whether the questions that are loaded leave out those that the adapter was trained on, and
            those that this model certified.
    """
    stored = StoredAdapter.read(settings.adapter) if settings.adapter else None
    if stored:
        settings = replace(as_trained(settings, stored), w=1.0 if settings.w is None else settings.w)
    if not pool:
        pool = load_items_of(settings, stored, held_out=held_out)
    backbone = open_backbone(settings)
    provenance = model_provenance(backbone) | {"data_hash": digest_items(pool.items)}
    if not stored:
        return LoadedModel(resolved(settings, backbone), pool, backbone, None, provenance)
    adapter = Adapter.load(backbone, stored)
    return LoadedModel(
        resolved(settings, backbone), pool, backbone, adapter, provenance | {"adapter_hash": stored.digest}
    )


def load_items_of(
    settings: LoadedModelSettings, adapter: StoredAdapter | None = None, *, held_out: bool = False
) -> Pool:
    """Load the settings' questions, and add captions if asked to.

    Args:
        settings: The model and the data.
        adapter: The adapter that the model is run with.
        held_out: Whether to leave out the questions on which the result is known beforehand: those that the adapter
            was trained on, and those that this model certified, which by construction do not distract it.
    """
    pool = load_questions(settings, settings)
    if held_out:
        pool = _without(pool, [_certified_by(item, settings.model) for item in pool.items], "this model certified")
    if held_out and adapter and (trained_on := set(adapter.metadata.get("questions", ()))):
        pool = _without(pool, [key in trained_on for key in question_keys(pool.items)], "the adapter was trained on")
    if settings.add_captions:
        pool = with_captions(pool, settings.seed)
    return replace(pool, notes=[*pool.notes, *caption_notes(pool.items)])


def _without(pool: Pool, left_out: Sequence[bool], cause: str) -> Pool:
    if not any(left_out):
        return pool
    if all(left_out):
        raise MogrError(
            f"{cause} every one of these questions, so they can measure nothing: give other --data or --split"
        )
    note = f"{sum(left_out):,} of {len(pool.items):,} items are left out, since {cause} them."
    kept = [item for item, out in zip(pool.items, left_out, strict=True) if not out]
    return replace(pool, items=kept, notes=[*pool.notes, note])


def _certified_by(item: Item, model: str) -> bool:
    return "certified_by" in item.extra and same_model(str(item.extra["certified_by"]), model)


def load_questions(data: DataSettings, model: ModelSettings) -> Pool:
    """Load and check the questions for a model.

    Args:
        data: The questions to load.
        model: The model that will answer them. Its size picks the drawn pool's subset, and a note says if it certified
            any of them.
    """
    if data.data == "drawn" and not data.subset:
        data = replace(data, subset=drawn_subset(model))
    pool = load_checked_pool(data)
    own = sum(_certified_by(item, model.model) for item in pool.items)
    if not own:
        return pool
    note = f"This model certified {own:,} of the items, and by construction such items do not distract it."
    return replace(pool, notes=[*pool.notes, note])


def drawn_subset(settings: ModelSettings) -> str:
    """Return the subset of the drawn pool that suits the model's size: 'small' or 'large'."""
    if preset := find_preset(settings.model):
        large = preset.large
    else:
        large = find_source(settings.model, settings.revision).config().get_text_config().hidden_size >= LARGE_WIDTH
    return "large" if large else "small"


def as_trained(settings: Given, stored: StoredAdapter) -> Given:
    """Return the settings with the answer prefix and image settings of the adapter, where the user gave none."""
    known = {
        "answer_prefix": stored.metadata.get("answer_prefix"),
        "image_settings": trained_image_settings(stored.metadata),
    }
    trained: dict[str, Any] = {name: value for name, value in known.items() if getattr(settings, name) is None}
    return replace(settings, **trained)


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
    """Return the model's name and revision, for `run.json`."""
    return {"model": backbone.name, "model_revision": backbone.revision}


def report_metadata(backbone: Backbone, pool: Pool) -> dict[str, str]:
    """Return the model, the data, the image setting and the precision in words, for the top of a report."""
    return {
        "Model": f"{Path(backbone.name).name} @ {backbone.revision[:8]}",
        "Data": pool.description,
        "Images": backbone.image_setting,
        "Precision": f"{backbone.precision} on {backbone.device.type}",
    }


def caption_notes(items: Sequence[Item]) -> list[str]:
    """Return a note if mogr wrote any of the vision items' captions, since the rates then mean something else."""
    own = sum(item.label == "vision" and item.extra.get("caption_source") == "mogr" for item in items)
    if not own:
        return []
    return [
        f"The captions of {own:,} vision questions are mogr's own, and each names a wrong option. They distract far "
        "more than natural captions, so these rates are not comparable with the 3–14% that MoGround reports."
    ]


def letter_mass_notes(mass: float | None) -> list[str]:
    """Return a note if the model puts too little probability on the options' letters for them to be its answer."""
    if mass is None or mass >= MIN_LETTER_MASS:
        return []
    return [
        f"Only {mass:.1%} of the model's probability is on the options' letters, so these are not the answers it "
        "would write. Give the words that come before its letter with --answer-prefix."
    ]

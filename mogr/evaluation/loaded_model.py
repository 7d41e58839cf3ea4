"""Loads a model and its questions for a command. The quick checks come before the slow load."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mogr.data.pool import Pool, digest_items
from mogr.evaluation.config import LoadedModelSettings
from mogr.evaluation.provenance import as_trained, model_provenance, report_metadata, resolved
from mogr.evaluation.questions import load_items_of
from mogr.evaluation.scoring import Prediction, predict
from mogr.models.adapter import Adapter, StoredAdapter
from mogr.models.backbone import Backbone
from mogr.models.checks import MIN_LETTER_MASS
from mogr.models.conditions import Query
from mogr.models.layouts import Layout
from mogr.models.load import open_backbone, with_trained_layout
from mogr.runs.journal import Journal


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

    def check(self, queries: Sequence[Query], layout: Layout | None = None) -> None:
        """Raise a `MogrError` now if a query could not be answered later, such as one that is too long."""
        self.backbone.check(queries, layout)

    def answer(
        self, queries: Sequence[Query], task: str, journal: Journal, layout: Layout | None = None
    ) -> list[Prediction]:
        """Return a prediction for each query, with the adapter at its strength.

        Args:
            queries: The items to ask about, each with its condition.
            task: The label of the progress bar.
            journal: The run's journal, which stores finished work so that the run can be resumed.
            layout: The layout of the prompts, if it is not the backbone's.
        """
        with self.at_strength():
            return predict(self.backbone, queries, task, journal, layout)

    def answer_as_base(
        self, queries: Sequence[Query], task: str, journal: Journal, layout: Layout | None = None
    ) -> list[Prediction]:
        """Return what `answer` would without the adapter."""
        with self.as_base():
            return predict(self.backbone, queries, task, journal, layout)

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
    settings = with_trained_layout(settings, backbone.source)
    provenance = model_provenance(backbone) | {"data_hash": digest_items(pool.items)}
    if not stored:
        return LoadedModel(resolved(settings, backbone), pool, backbone, None, provenance)
    adapter = Adapter.load(backbone, stored)
    return LoadedModel(
        resolved(settings, backbone), pool, backbone, adapter, provenance | {"adapter_hash": stored.digest}
    )


def letter_mass_notes(mass: float | None) -> list[str]:
    """Return a note if the model puts too little probability on the options' letters for them to be its answer."""
    if mass is None or mass >= MIN_LETTER_MASS:
        return []
    return [
        f"Only {mass:.1%} of the model's probability is on the options' letters, so these are not the answers it "
        "would write. Give the words that come before its letter with --answer-prefix."
    ]

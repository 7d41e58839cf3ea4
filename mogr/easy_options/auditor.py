"""What `audit` and `debias` share: the matcher and the VLMs, put to one or more versions of a benchmark."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from mogr.data.item import Item
from mogr.data.pool import Pool
from mogr.easy_options.bias import Outcomes, audit_queries
from mogr.easy_options.config import BiasAuditorSettings
from mogr.easy_options.heuristics import trick_credits
from mogr.errors import MogrError
from mogr.evaluation.distraction import Answers, mean_letter_mass
from mogr.evaluation.loaded_model import letter_mass_notes
from mogr.evaluation.scoring import Prediction, predict
from mogr.models.backbone import Query
from mogr.models.load import open_backbone
from mogr.models.matcher import Matcher
from mogr.models.memory import free_memory
from mogr.models.source import find_source
from mogr.paths import short_name
from mogr.runs.journal import Journal

Version = TypeVar("Version", bound=Hashable)


class BiasAuditor:
    def __init__(self, settings: BiasAuditorSettings, pool: Pool) -> None:
        """Find every model now, so that a wrong name is refused before any work."""
        self.settings = settings
        self.notes = list(pool.notes)
        if not (seen := sum(bool(item.media) for item in pool.items)):
            raise MogrError("\n".join([f"{pool.name} has no question with an image or video.", *pool.notes]))
        if unseen := len(pool.items) - seen:
            self.notes.append(f"The figures leave out the {unseen:,} items that have no image or video.")
        self.matcher = Matcher(
            settings.matcher, frames=settings.frames, device=settings.device, keep=settings.cache_gb > 0
        )
        self.vlms = {name: find_source(name, settings.revision) for name in settings.vlms}
        self.metadata = {
            "Data": pool.description,
            "Matcher": f"{Path(self.matcher.source.name).name} @ {self.matcher.source.revision[:8]}",
        }

    @property
    def provenance(self) -> dict[str, Any]:
        revisions = {source.name: source.revision for source in self.vlms.values()}
        return {"model_revision": revisions, "matcher_revision": self.matcher.source.revision}

    def tricks(self, items: Sequence[Item]) -> Outcomes:
        """The matcher and the cheap tricks alone."""
        seen = [item for item in items if item.media]
        return Outcomes(seen, trick_credits(seen, self.matcher), {})

    def examine(self, versions: Mapping[Version, Sequence[Item]], journal: Journal) -> dict[Version, Outcomes]:
        """All versions are asked together, so that they share the work on each image and question."""
        cheap = {name: self.tricks(items) for name, items in versions.items()}
        asked = {name: audit_queries(each.items, blind=self.settings.blind) for name, each in cheap.items()}
        distinct = {_wording(query): query for queries in asked.values() for query in queries}
        answers: dict[Version, dict[str, Answers]] = {name: {} for name in versions}
        for number, model in enumerate(self.vlms):
            if number:
                free_memory()
            scored = dict(zip(distinct, self._predict(model, list(distinct.values()), journal), strict=True))
            for name, queries in asked.items():
                answers[name][model] = Answers(scored[_wording(query)] for query in queries)
        return {name: replace(each, answers=answers[name]) for name, each in cheap.items()}

    def _predict(self, model: str, queries: Sequence[Query], journal: Journal) -> list[Prediction]:
        backbone = open_backbone(replace(self.settings, model=model))
        backbone.check(queries)
        name, precision = short_name(model, self.vlms), backbone.precision
        stage = hashlib.sha256(repr([backbone.revision, precision, *map(_wording, queries)]).encode()).hexdigest()
        predictions = predict(backbone, queries, name, journal / stage[:16])
        self.metadata[name] = f"@ {backbone.revision[:8]}, {precision} on {backbone.device.type}"
        self.notes.append(f"Images for {name}: {backbone.image_setting}.")
        self.notes += [f"{name}: {note}" for note in letter_mass_notes(mean_letter_mass(predictions))]
        return predictions


def prediction_rows(outcomes: Outcomes) -> list[dict[str, Any]]:
    return [
        {"model": model, **vars(row)} for model, each in outcomes.answers.items() for row in each.predictions.values()
    ]


def _wording(query: Query) -> Hashable:
    item, condition = query
    return item.uid, item.options, item.correct_index, condition

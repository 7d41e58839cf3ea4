"""The auditor that `audit` and `debias` share, which puts a benchmark to the heuristic baselines and the VLMs."""

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

from mogr.data.item import Item
from mogr.data.pool import Pool
from mogr.data.wording import counted
from mogr.easy_options.bias import JUDGED_BY, Outcomes, audit_queries
from mogr.easy_options.config import BiasAuditorSettings
from mogr.easy_options.heuristics import heuristic_credits
from mogr.errors import MogrError
from mogr.evaluation.backends import ModelBackend, load_backend, reply_notes
from mogr.evaluation.config import BackendSettings
from mogr.evaluation.distraction import Answers, answered, mean_letter_mass
from mogr.evaluation.loaded_model import letter_mass_notes
from mogr.evaluation.outcomes import Failed, Outcome
from mogr.evaluation.provenance import layout_provenance
from mogr.evaluation.replies import check_readable
from mogr.evaluation.scoring import predict
from mogr.models.chat_config import ENDPOINT_IMAGES
from mogr.models.conditions import Query
from mogr.models.layouts import DEFAULT_LAYOUT
from mogr.models.load import open_backbone
from mogr.models.matcher import Matcher
from mogr.models.memory import free_memory
from mogr.models.presets import same_model
from mogr.models.source import find_source
from mogr.paths import short_name
from mogr.runs.journal import Journal

Version = TypeVar("Version", bound=Hashable)


class BiasAuditor:
    """Measures easy-option bias on one or more versions of a benchmark.

    Every model is found at once, so that a wrong name is refused before any work. The VLMs are loaded later, one at a
    time.

    Args:
        settings: The VLMs and the matcher to use, and how to run them.
        pool: The benchmark, which must have at least one question with an image or a video.
    """

    def __init__(self, settings: BiasAuditorSettings, pool: Pool) -> None:
        self.settings = settings
        self.notes = list(pool.notes)
        if not (seen := sum(bool(item.media) for item in pool.items)):
            raise MogrError("\n".join([f"{pool.name} has no question with an image or video.", *pool.notes]))
        if unseen := len(pool.items) - seen:
            self.notes.append(f"The figures leave out {counted(unseen, 'item')} without an image or video.")
        self.matcher = Matcher(
            settings.matcher, frames=settings.frames, device=settings.device, keep=settings.cache_gb > 0
        )
        self.vlms = settings.vlms
        self.served = {name: _served(name, settings, pool) for name in self.vlms if settings.serves_models}
        self.sources = {name: find_source(name, settings.revision) for name in self.vlms if name not in self.served}
        self.parts: dict[str, str] = {}
        for judge in sorted({str(item.extra[JUDGED_BY]) for item in pool.items if item.extra.get(JUDGED_BY)}):
            self.note_part(judge, "judge")
        if self.parts:
            self.notes.append(
                f"These items were repaired with {', '.join(short_name(name, self.vlms) for name in self.parts)} as "
                "their judge, so that model is left out of easy-option bias and total bias."
            )
        self.metadata = {
            "Data": pool.description,
            "Matcher": f"{Path(self.matcher.source.name).name} @ {self.matcher.source.revision[:8]}",
        }

    @property
    def provenance(self) -> dict[str, Any]:
        """The revisions of the VLMs and the matcher, and the VLMs' prompt, as run.json records them."""
        revisions = dict.fromkeys(self.served) | {source.name: source.revision for source in self.sources.values()}
        layout = layout_provenance(self.settings.layout) if self.vlms else {}
        return {"model_revision": revisions, "matcher_revision": self.matcher.source.revision} | layout

    def note_part(self, model: str, part: str) -> None:
        """Record that a model took part in making the options, in case it is one of the VLMs under any name.

        Args:
            model: A preset, a hub id, a folder or a name at an endpoint.
            part: What it did, such as `judge`.
        """
        for name in self.vlms:
            preset = self.sources[name].preset if name in self.sources else None
            if same_model(model, name) or (preset and same_model(model, preset.hub_id)):
                self.parts[name] = part

    def heuristics_only(self, items: Sequence[Item]) -> Outcomes:
        """Score the heuristic baselines, and no VLM, on those of the items that have an image or a video."""
        seen = [item for item in items if item.media]
        return Outcomes(seen, heuristic_credits(seen, self.matcher), {})

    def audit(self, versions: Mapping[Version, Sequence[Item]], journal: Journal) -> dict[Version, Outcomes]:
        """Score the heuristic baselines and every VLM on each version of the benchmark.

        All versions are asked together, so that they share the work on each image and question.

        Args:
            versions: The items of each version, under any name.
            journal: Where the predictions are stored, so that a stopped run can resume.
        """
        by_heuristics = {name: self.heuristics_only(items) for name, items in versions.items()}
        asked = {name: audit_queries(each.items, blind=self.settings.blind) for name, each in by_heuristics.items()}
        distinct = {_query_key(query): query for queries in asked.values() for query in queries}
        answers: dict[Version, dict[str, Answers]] = {name: {} for name in versions}
        failed = set()
        for number, model in enumerate(self.vlms):
            if number:
                free_memory()
            put = self._ask if model in self.served else self._predict
            scored = dict(zip(distinct, put(model, list(distinct.values()), journal), strict=True))
            failed |= {row.uid for row in scored.values() if isinstance(row, Failed)}
            for name, queries in asked.items():
                answers[name][model] = Answers(answered([scored[_query_key(query)] for query in queries]))
        outcomes = {}
        for name, each in by_heuristics.items():
            if not (complete := [item for item in each.items if item.uid not in failed]):
                raise MogrError("the server failed a request about every item: run the command again to repeat them")
            outcomes[name] = replace(each, answers=answers[name], parts=self.parts).only(complete)
        if failed:
            self.notes.append(f"All the figures leave out {counted(len(failed), 'item')} for which a request failed.")
        return outcomes

    def _ask(self, model: str, queries: Sequence[Query], journal: Journal) -> Sequence[Outcome]:
        backend, name = self.served[model], short_name(model, self.vlms)
        check_readable(queries, self.settings.layout)
        outcomes = backend.answer(queries, name, journal)
        self.metadata[name] = f"at an endpoint, asked with {self.settings.layout.description}"
        self.notes += [f"Images for {name}: {ENDPOINT_IMAGES}.", *(f"{name}: {note}" for note in reply_notes(outcomes))]
        return outcomes

    def _predict(self, model: str, queries: Sequence[Query], journal: Journal) -> Sequence[Outcome]:
        backbone = open_backbone(replace(self.settings, model=model))
        backbone.check(queries)
        name, precision = short_name(model, self.vlms), backbone.precision
        stage = hashlib.sha256(repr([backbone.revision, precision, *map(_query_key, queries)]).encode()).hexdigest()
        predictions = predict(backbone, queries, name, journal / stage[:16])
        self.metadata[name] = f"@ {backbone.revision[:8]}, {precision} on {backbone.device.type}"
        if backbone.layout != DEFAULT_LAYOUT:
            self.metadata[name] += f", asked with {backbone.layout.description}"
        self.notes.append(f"Images for {name}: {backbone.image_setting}.")
        self.notes += [f"{name}: {note}" for note in letter_mass_notes(mean_letter_mass(predictions))]
        return predictions


def prediction_rows(outcomes: Outcomes) -> list[dict[str, Any]]:
    """Return the rows of predictions.jsonl, each of which names its model."""
    return [
        {"model": model, **vars(row)} for model, each in outcomes.answers.items() for row in each.predictions.values()
    ]


def _served(model: str, settings: BiasAuditorSettings, pool: Pool) -> ModelBackend:
    shared = {
        each.name: getattr(settings, each.name) for each in fields(BackendSettings) if each.name in vars(settings)
    }
    shared["model"] = model
    return load_backend(BackendSettings(**shared), pool)


def _query_key(query: Query) -> Hashable:
    item, condition = query
    return item.uid, item.options, item.correct_index, condition

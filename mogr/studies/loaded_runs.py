"""Reads the answers of finished runs back, and names the model that gave each."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from mogr.data.degradation import Degradation
from mogr.data.native import ITEMS_FILE
from mogr.evaluation.profiles import PROFILES, Profile
from mogr.models.chat_config import ENDPOINT_IMAGES
from mogr.models.presets import same_model
from mogr.studies.differences import Names, described, differences, label, labelled, without_implied
from mogr.studies.labels import RunLabels
from mogr.studies.observations import ModelVariant, Observation, ScoredItem, group_by
from mogr.studies.stored_runs import StoredRun, find_runs, reading

OWN_CAPTIONS = "mogr's own"


@dataclass(frozen=True)
class RunMetadata:
    """What a reader must know of a run before setting its figures beside another's."""

    folder: str
    model: str
    images: str
    """How its images were resized or tiled for the model, in words."""
    captions: str
    """Whether its captions are mogr's own or came with the data."""
    command: str
    data: str
    settings: str
    """Every setting in which it differs from another run of its command."""


class LoadedRuns:
    """The answers, commit depths and metadata of finished runs.

    Args:
        folders: Folders of runs, or folders that have runs anywhere under them.
    """

    def __init__(self, folders: Sequence[str]) -> None:
        self.notes: list[str] = []
        self.runs = find_runs(folders, self.notes)
        self.labels = RunLabels(self.runs)
        self.observations: list[Observation] = []
        """The answers of all the `evaluate` runs. One that several runs have is here once."""
        self.by_run: dict[StoredRun, list[ScoredItem]] = {}
        """The items of each `evaluate` run, without those that its model certified."""
        self.commits: dict[str, tuple[float, float]] = {}
        """Each model's v-grounding and commit depth."""
        self.metadata: list[RunMetadata] = []
        self.names: dict[StoredRun, str] = {}
        """For each run whose layers are shown, its model with whatever tells it from the others of its command."""
        self._seen: dict[object, tuple[bool, bool]] = {}
        self._repeats = self._conflicts = self._self_certified = self._failed = 0
        variants, differing = self._variants(), self._differing()
        for run in self.runs:
            with reading(run.folder):
                self._read(run, variants.get(run), differing[run])
        if self._repeats:
            self.notes.append(f"{self._repeats:,} answers occur in more than one run, and count once.")
        if self._conflicts:
            self.notes.append(
                f"{self._conflicts:,} of those differ between the runs, and the first run's is used. If the model "
                "behind an endpoint changed between them, study its runs apart."
            )
        if self._failed:
            self.notes.append(f"{self._failed:,} requests that a server failed are in no rate.")
        if self._self_certified:
            self.notes.append(f"{self._self_certified:,} items are left out for the model that certified them.")

    def _read(self, run: StoredRun, model: ModelVariant | None, differing: dict[str, str]) -> None:
        labels, folder = self.labels, self.labels.folder(run)
        profiles = [Profile(**row) for row in run.rows(PROFILES)] if run.command == "evaluate" else []
        name = model.name if model else ", ".join(labels.backbone(run, each) for each in run.models)
        data = labels.benchmark(run) if run.settings.get("data") else run.record["activations"]["dataset_path"]
        settings = label({name: value for name, value in differing.items() if name != "data"})
        self.metadata.append(
            RunMetadata(folder, name, _images(run), _captions(run, profiles), run.command, data, settings)
        )
        if run.command in ("trace", "sae train"):
            self.names[run] = labelled(labels.backbone(run), differing)
        if not model:
            return
        if run.settings.get("endpoint") and "failed" not in run.results:
            self.notes.append(f"{folder} is from an earlier mogr, which misread some replies: evaluate again.")
        if run.command == "evaluate":
            self._read_answers(run, model, profiles)
        elif not (commit := run.results["analysis"].get("vision", {}).get("commit")):
            self.notes.append(f"{folder} is left out of the commit depths, since it found no commit layer.")
        elif model.tuned or model.name in self.commits:
            self.notes.append(f"{folder} is left out of the correlation, which takes one trace of each untuned model.")
        else:
            self.commits[model.name] = run.results["grounding"]["vision"]["rate"], commit["depth"]

    def _read_answers(self, run: StoredRun, model: ModelVariant, items: Sequence[Profile]) -> None:
        rows, settings = run.predictions(), run.settings
        answers = {(row["uid"], row["condition"]): row for row in rows if row.get("status") != "rejected"}
        self._failed += len(rows) - len(answers)
        degradation, usable = Degradation(settings["blur"], settings["downscale"]), False
        self.by_run[run] = []
        for item in items:
            if item.certified_by and same_model(item.certified_by, model.backbone):
                self._self_certified += 1
                continue
            own = {name: answers[item.uid, name] for name in ("v", "t", "vt") if (item.uid, name) in answers}
            self.by_run[run].append(ScoredItem(item, {name: row.get("correct", False) for name, row in own.items()}))
            alone, both = own.get("v" if item.label == "vision" else "t"), own.get("vt")
            if alone and both:
                usable = True
                right = alone.get("correct", False), both.get("correct", False)
                identity = (model, degradation, item.key, item.placebo)
                if identity in self._seen:
                    self._repeats += 1
                    self._conflicts += self._seen[identity] != right
                    continue
                self._seen[identity] = right
                named = replace(item, domain=_domain(item, Path(settings["data"])))
                readable = alone["predicted"] is not None and both["predicted"] is not None
                self.observations.append(
                    Observation(model, named, *right, alone.get("logits", ()), degradation, readable)
                )
        if not usable:
            self.notes.append(
                f"{self.labels.folder(run)} measures no distraction: no item was scored under both its own modality "
                "and vt."
            )

    def _variants(self) -> dict[StoredRun, ModelVariant]:
        """Return the model of each `evaluate` and `trace` run, named by how it differs from the others."""
        labels, names = self.labels, Names()
        runs = [run for run in self.runs if run.command in ("evaluate", "trace")]
        setups = differences([(labels.backbone(run), labels.setup(run)) for run in runs])
        tuned = [run for run in runs if run.settings["adapter"]]
        trained = [(labels.backbone(run), self._vector(run) | {"w": ""}) for run in tuned]
        vectors = dict(zip(tuned, without_implied(differences(trained)), strict=True))
        variants = {}
        for run, differing in zip(runs, setups, strict=True):
            name, setup = labelled(labels.backbone(run), differing), json.dumps([labels.backbone(run), differing])
            if run in vectors:
                name = labelled(f"{name} + vector at w = {run.settings['w']:g}", vectors[run])
            name = names.of((setup, run.record.get("adapter_hash"), run.settings["w"]), name)
            parameters = run.results.get("parameters")
            variants[run] = ModelVariant(name, run.record["model"], parameters, run in vectors, setup)
        return variants

    def _differing(self) -> dict[StoredRun, dict[str, str]]:
        """Return the settings in which each run differs from another run of its command."""
        labels = self.labels
        found: dict[StoredRun, dict[str, str]] = {}
        for runs in group_by(self.runs, lambda run: run.command).values():
            entries = []
            for run in runs:
                with reading(run.folder):
                    settings = labels.setup(run) | labels.method(run) | described({"seed": run.settings.get("seed")})
                    settings["data"] = (
                        labels.benchmark(run) if run.settings.get("data") else run.record["data_hash"][:8]
                    )
                    vector = self._vector(run) if run.settings.get("adapter") else {}
                    entries.append((next(iter(run.models), ""), settings | vector))
            found |= dict(zip(runs, differences(entries), strict=True))
        return found

    def _vector(self, run: StoredRun) -> dict[str, str]:
        vector = self.labels.vector(run)
        return vector.method_settings | described({"training seed": vector.seed})


def _images(run: StoredRun) -> str:
    settings = run.settings
    if stated := run.results.get("images") or "; ".join(dict.fromkeys(_in_notes(run, r"Images(?: for .*)?: (.*)\."))):
        return stated
    if run.command == "sae train" or not run.models:
        return ""
    if settings.get("endpoint"):
        return ENDPOINT_IMAGES
    if settings.get("image_settings"):
        return ", ".join(f"{name} = {json.dumps(value)}" for name, value in settings["image_settings"].items())
    return "mogr's default for this model, which the run does not spell out"


def _in_notes(run: StoredRun, pattern: str) -> list[str]:
    """Some commands state their image setting and the source of their captions only in their notes."""
    return [found[1] for note in run.results.get("notes", ()) if (found := re.match(pattern, note))]


def _captions(run: StoredRun, items: Sequence[Profile]) -> str:
    if run.command in ("audit", "debias", "sae train"):
        return ""
    if not items or items[0].captioned_by_mogr is None:
        if run.settings["data"] == "drawn":
            return OWN_CAPTIONS
        if counts := _in_notes(run, r"(?:The captions of|mogr supplied distracting captions for the) ([\d,]+) "):
            return f"{OWN_CAPTIONS} for {counts[0]} items"
        if run.settings.get("add_captions"):
            return f"{OWN_CAPTIONS}, where the data had none"
        return "as in the data; the run does not record who wrote them"
    captioned = [item for item in items if item.caption_words]
    if not (own := sum(bool(item.captioned_by_mogr) for item in captioned)):
        return "as in the data" if captioned else "none"
    return OWN_CAPTIONS if own == len(captioned) else f"{OWN_CAPTIONS} for {own:,} of {len(captioned):,} items"


def _domain(item: Profile, data: Path) -> str:
    """Return the item's domain, with its pool. Pools differ in their kind of caption, so they share no cell."""
    name = item.domain or (data.parent.name if data.name == ITEMS_FILE else "") or data.stem
    return name if item.pool in (None, "base") else f"{name}, {item.pool}"

"""Reads finished `evaluate` and `trace` runs back, without their data or models."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mogr.data.degradation import Degradation
from mogr.data.native import ITEMS_FILE
from mogr.errors import MogrError
from mogr.evaluation.profiles import PROFILES, Profile
from mogr.models.chat_config import ENDPOINT_IMAGES
from mogr.models.presets import same_model
from mogr.runs.folder import PREDICTIONS, RECORD, RESULTS, read_record
from mogr.studies.observations import ModelVariant, Observation

ANSWER_SETTINGS = ("answer_prefix", "image_settings", "frames", "dtype", "quantize", "endpoint", "request_fields")
"""Runs of one model that differ in one of these settings, or in their adapter, count as runs of two models."""


@dataclass(frozen=True)
class RunMetadata:
    """What a reader must know of a run before setting its figures beside another's."""

    folder: str
    model: str
    images: str
    """How its images were resized or tiled for the model, in words."""
    captions: str
    """Whether its captions are mogr's own or came with the data."""


class LoadedRuns:
    """The answers, commit depths and metadata of finished runs.

    Args:
        folders: Folders of `evaluate` or `trace` runs, or folders that have such runs anywhere under them.
    """

    def __init__(self, folders: Sequence[str]) -> None:
        self.observations: list[Observation] = []
        self.commits: dict[str, tuple[float, float]] = {}
        """Each model's v-grounding and commit depth."""
        self.metadata: list[RunMetadata] = []
        self.notes: list[str] = []
        self.digests: list[str] = []
        self._names: dict[str, str] = {}
        self._seen: dict[object, tuple[bool, bool]] = {}
        self._repeats = self._conflicts = self._self_certified = self._failed = 0
        for folder in dict.fromkeys(run for parent in folders for run in self._find(Path(parent).expanduser())):
            try:
                self._read(folder)
            except (ValueError, LookupError, TypeError, OSError) as error:
                raise MogrError(f"cannot read the run in {folder} ({error!r}): run its command again") from None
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

    def _find(self, parent: Path) -> Iterator[Path]:
        records = {path.parent.resolve(): read_record(path.parent) for path in sorted(parent.rglob(RECORD))}
        runs = [folder for folder, each in records.items() if each.get("command") in ("evaluate", "trace")]
        if not runs:
            raise MogrError(f"{parent} holds no run of mogr evaluate or mogr trace")
        for folder in runs:
            if not (folder / RESULTS).is_file():
                raise MogrError(f"the run in {folder} has not finished: run its command again, or leave it out")
            yield folder

    def _read(self, folder: Path) -> None:
        record, content = read_record(folder), (folder / RESULTS).read_bytes()
        self.digests.append(hashlib.sha256(content).hexdigest())
        results = json.loads(content)
        settings, tuned = record["settings"], "adapter_hash" in record
        model = ModelVariant(self._name(record), record["model"], results.get("parameters"), tuned, _setup(record))
        profiles = [Profile(**row) for row in _rows(folder / PROFILES)] if record["command"] == "evaluate" else []
        self.metadata.append(
            RunMetadata(folder.name, model.name, _images(settings, results), _captions(settings, profiles))
        )
        if settings.get("endpoint") and "failed" not in results:
            self.notes.append(f"{folder.name} is from an earlier mogr, which misread some replies: evaluate again.")
        if record["command"] == "evaluate":
            self._read_answers(folder, model, settings, profiles)
        elif not (commit := results["analysis"].get("vision", {}).get("commit")):
            self.notes.append(f"{folder.name} is left out of the commit depths, since it found no commit layer.")
        elif model.tuned or model.name in self.commits:
            self.notes.append(f"{folder.name} is left out: commit depths come from one trace of each untuned model.")
        else:
            self.commits[model.name] = results["grounding"]["vision"]["rate"], commit["depth"]

    def _read_answers(
        self, folder: Path, model: ModelVariant, settings: dict[str, Any], items: Sequence[Profile]
    ) -> None:
        rows = _rows(folder / PREDICTIONS)
        answers = {(row["uid"], row["condition"]): row for row in rows if row.get("status") != "rejected"}
        self._failed += len(rows) - len(answers)
        degradation, usable = Degradation(settings["blur"], settings["downscale"]), False
        for item in items:
            alone, both = (answers.get((item.uid, name)) for name in ("v" if item.label == "vision" else "t", "vt"))
            if item.certified_by and same_model(item.certified_by, model.backbone):
                self._self_certified += 1
            elif alone and both:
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
            self.notes.append(f"{folder.name} is left out: no item was scored under both its own modality and vt.")

    def _name(self, record: dict[str, Any]) -> str:
        settings = record["settings"]
        identity = json.dumps([_setup(record), record.get("adapter_hash"), settings.get("w")])
        if identity not in self._names:
            name = Path(record["model"]).name + (f" + vector at w = {settings['w']:g}" if settings["adapter"] else "")
            alike = sum(other.partition(" #")[0] == name for other in self._names.values())
            self._names[identity] = f"{name} #{alike + 1}" if alike else name
        return self._names[identity]


def _setup(record: dict[str, Any]) -> str:
    settings = record["settings"]
    reply_tokens = settings["reply_tokens"] if settings.get("endpoint") else None
    setup = [record["model"], record["model_revision"], reply_tokens, *map(settings.get, ANSWER_SETTINGS)]
    return json.dumps(setup, sort_keys=True)


def _images(settings: dict[str, Any], results: dict[str, Any]) -> str:
    if results.get("images"):
        return results["images"]
    if settings.get("endpoint"):
        return ENDPOINT_IMAGES
    if settings.get("image_settings"):
        return ", ".join(f"{name} = {json.dumps(value)}" for name, value in settings["image_settings"].items())
    return "mogr's default for this model, which the run does not spell out"


def _captions(settings: dict[str, Any], items: Sequence[Profile]) -> str:
    if not items or items[0].captioned_by_mogr is None:
        if settings["data"] == "drawn":
            return "mogr's own"
        if settings.get("add_captions"):
            return "mogr's own, where the data had none"
        return "as in the data; the run does not record who wrote them"
    captioned = [item for item in items if item.caption_words]
    if not (own := sum(bool(item.captioned_by_mogr) for item in captioned)):
        return "as in the data" if captioned else "none"
    return "mogr's own" if own == len(captioned) else f"mogr's own for {own:,} of {len(captioned):,} items"


def _domain(item: Profile, data: Path) -> str:
    """Return the item's domain, with its pool. Pools differ in their kind of caption, so they share no cell."""
    name = item.domain or (data.parent.name if data.name == ITEMS_FILE else "") or data.stem
    return name if item.pool in (None, "base") else f"{name}, {item.pool}"


def _rows(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]

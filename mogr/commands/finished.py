"""Reads finished `evaluate` and `trace` runs back, without their data or models."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mogr.commands.run import PREDICTIONS, RECORD, RESULTS, read_record
from mogr.data.degradation import Degradation
from mogr.data.native import ITEMS_FILE
from mogr.errors import MogrError
from mogr.measure.observations import Observation, Variant
from mogr.measure.profiles import PROFILES, Profile
from mogr.models.presets import same_model

SHAPING = ("w", "answer_prefix", "image_settings", "frames", "dtype", "endpoint", "request_fields")
"""The settings under which one model counts as two."""


class Finished:
    def __init__(self, places: Sequence[str]) -> None:
        self.observations: list[Observation] = []
        self.commits: dict[str, tuple[float, float]] = {}
        """By model: its vision grounding and its commit depth."""
        self.notes: list[str] = []
        self.digests: list[str] = []
        self._names: dict[str, str] = {}
        self._seen: set[object] = set()
        self._repeats = self._self_certified = 0
        for folder in dict.fromkeys(folder for place in places for folder in self._find(Path(place).expanduser())):
            try:
                self._read(folder)
            except (ValueError, LookupError, TypeError, OSError) as error:
                raise MogrError(f"cannot read the run in {folder} ({error!r}): run its command again") from None
        if self._repeats:
            self.notes.append(f"{self._repeats:,} answers occur in more than one run, and count once.")
        if self._self_certified:
            self.notes.append(f"{self._self_certified:,} items are left out for the model that certified them.")

    def _find(self, place: Path) -> Iterator[Path]:
        records = {path.parent.resolve(): read_record(path.parent) for path in sorted(place.rglob(RECORD))}
        if not (runs := [folder for folder, each in records.items() if each.get("command") in ("evaluate", "trace")]):
            raise MogrError(f"{place} holds no run of mogr evaluate or mogr trace")
        for folder in runs:
            if not (folder / RESULTS).is_file():
                raise MogrError(f"the run in {folder} has not finished: run its command again, or leave it out")
            yield folder

    def _read(self, folder: Path) -> None:
        record, content = read_record(folder), (folder / RESULTS).read_bytes()
        self.digests.append(hashlib.sha256(content).hexdigest())
        results = json.loads(content)
        model = Variant(self._name(record), record["model"], results.get("parameters"), "adapter_hash" in record)
        if record["command"] == "evaluate":
            self._read_answers(folder, model, record["settings"])
        elif not (commit := results["analysis"].get("vision", {}).get("commit")):
            self.notes.append(f"{folder.name} has no commit layer.")
        elif model.tuned or model.name in self.commits:
            self.notes.append(f"{folder.name} is left out: commit depths come from one trace of each untuned model.")
        else:
            self.commits[model.name] = results["grounding"]["vision"]["rate"], commit["depth"]

    def _read_answers(self, folder: Path, model: Variant, settings: dict[str, Any]) -> None:
        answers = {(row["uid"], row["condition"]): row for row in _rows(folder / PREDICTIONS) if "logits" in row}
        knob, usable = Degradation(settings["blur"], settings["downscale"]), False
        for item in (Profile(**row) for row in _rows(folder / PROFILES)):
            alone, both = (answers.get((item.uid, name)) for name in ("v" if item.label == "vision" else "t", "vt"))
            if item.certified_by and same_model(item.certified_by, model.backbone):
                self._self_certified += 1
            elif alone and both:
                usable = True
                if (identity := (model, knob, item.key, item.placebo)) in self._seen:
                    self._repeats += 1
                    continue
                self._seen.add(identity)
                named = replace(item, domain=_domain(item, Path(settings["data"])))
                self.observations.append(
                    Observation(model, named, alone["correct"], both["correct"], alone["logits"], knob)
                )
        if not usable:
            self.notes.append(f"{folder.name} is left out: no item was scored under both its own modality and vt.")

    def _name(self, record: dict[str, Any]) -> str:
        settings = record["settings"]
        shaping = [record["model"], record["model_revision"], record.get("adapter_hash"), *map(settings.get, SHAPING)]
        if (identity := json.dumps(shaping, sort_keys=True)) not in self._names:
            name = Path(record["model"]).name + (f" + vector at w = {settings['w']:g}" if settings["adapter"] else "")
            alike = sum(other.partition(" #")[0] == name for other in self._names.values())
            self._names[identity] = f"{name} #{alike + 1}" if alike else name
        return self._names[identity]


def _domain(item: Profile, data: Path) -> str:
    """Pools differ in their kind of caption, so they share no cell."""
    name = item.domain or (data.parent.name if data.name == ITEMS_FILE else "") or data.stem
    return name if item.pool in (None, "base") else f"{name}, {item.pool}"


def _rows(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]

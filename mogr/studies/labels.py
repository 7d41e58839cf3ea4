"""Works out each run's backbone, benchmark and settings, under names that hold for the whole study."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from mogr.data.config import DataSettings
from mogr.data.in_memory import is_in_memory
from mogr.data.native import ITEMS_FILE
from mogr.data.tables.files import unzipped
from mogr.errors import MogrError
from mogr.evaluation.profiles import PROFILES
from mogr.models.config import ModelSettings
from mogr.models.layouts import DEFAULT_LAYOUT, LAYOUTS, template_names
from mogr.paths import short_name
from mogr.runs.folder import FREE_SETTINGS
from mogr.studies.differences import Names, described, differences, labelled
from mogr.studies.observations import group_by
from mogr.studies.stored_runs import StoredRun, reading

MODEL_SETTINGS = [setting.name for setting in fields(ModelSettings)]
DATA_SETTINGS = [setting.name for setting in fields(DataSettings)]
FILTERS = ("subset", "split", "domains", "media_kind", "limit", "add_captions", "split_seed")
"""These settings go into a benchmark's name, where two runs on one data set differ in them."""
PROMPT_SETTINGS = ("template", "system_prompt", "option_labels", "answer_by")
NOT_OF_A_METHOD = {
    *(*MODEL_SETTINGS, *DATA_SETTINGS, *FILTERS, *FREE_SETTINGS, "seed", "seeds", "adapter", "w"),
    # These say what else a run measures. Layers belong to a backbone, and the one that is chosen is shown.
    *("baselines", "layers", "models", "blind", "dependent", "selector", "compare", "compare_m", "audited"),
}
AS_CHOSEN = "as chosen"
VECTOR_FOLDERS = ("adapter", "export")
SPLITTING_OFF = ("do_image_splitting", False)


class VectorLabel(NamedTuple):
    """How a run's vector was trained and how strongly it was applied."""

    method_settings: dict[str, str]
    seed: int | None
    """The seed of its training, or None if the run that trained it was not found."""
    chosen: str = ""
    """The strength that `train-vector` chose, if the vector was applied at that."""


class RunLabels:
    """The names of the backbones, benchmarks, prompts and vectors of some runs.

    Things are told apart by their content. Two files of one name get two names, and one file in two places gets one.

    Args:
        runs: All the runs of the study.
    """

    def __init__(self, runs: Sequence[StoredRun]) -> None:
        self._runs = runs
        self._templates, self._system_prompts, self._adapters, self._columns = Names(), Names(), Names(), Names()
        self._paths: dict[tuple[str, str], str] = {}
        self._benchmarks: dict[StoredRun, str] = {}
        self._adapter_digest = cache(_adapter_digest)
        self._data: dict[str, Names] = {}
        self._wanted: dict[StoredRun, str] = {}
        for run in runs:
            with reading(run.folder):
                for name, revision in run.models.items():
                    self._paths.setdefault((Path(name).name, revision), name)
        with_data = (run for run in runs if run.settings.get("data"))
        for (name, _), alike in group_by(with_data, lambda run: (_data_name(run), _kind(run))).items():
            filters = [("", described({each: run.settings.get(each) for each in FILTERS})) for run in alike]
            self._wanted |= {run: labelled(name, own) for run, own in zip(alike, differences(filters), strict=True)}

    def folder(self, run: StoredRun) -> str:
        """Return as few of the last parts of the run's folder as tell it from the other runs' folders."""
        return short_name(str(run.folder), [str(each.folder) for each in self._runs])

    def audited(self, run: StoredRun) -> dict[str, str]:
        """Return the names in `run.models` of an audit's VLMs, by the names that its results use for them."""
        # The results name a VLM as the user did, and the record by its hub id or its full path, in the same order.
        return dict(zip(run.results.get("before", run.results)["models"], run.models, strict=True))

    def backbone(self, run: StoredRun, model: str | None = None) -> str:
        """Return the name of the run's VLM or, if it has several, of the one that `run.models` calls `model`."""
        model = model or next(iter(run.models))
        return short_name(self._paths[Path(model).name, run.models[model]], self._paths.values())

    def setup(self, run: StoredRun, model: str | None = None) -> dict[str, str]:
        """Return the settings on which a VLM's answers depend, apart from its adapter. `model` is as in `backbone`."""
        settings = run.settings
        names = [name for name in MODEL_SETTINGS if name not in {"model", *PROMPT_SETTINGS, *FREE_SETTINGS}]
        replies = settings.get("endpoint") or settings.get("answer_by") == "reply"
        if replies and run.command in ("evaluate", "audit"):
            names += ["endpoint", "request_fields", "reply_tokens"]
        revision = run.models.get(model or next(iter(run.models), ""))
        own = {"revision": revision and revision[:8]} | {name: settings.get(name) for name in names}
        if _kind(run) != "audit":
            # These runs record image splitting whenever it is on. One with an adapter also records that it is off.
            images = settings.get("image_settings") or {}
            own["image_settings"] = {name: to for name, to in images.items() if (name, to) != SPLITTING_OFF}
        return described(self._prompt(run) | own)

    def benchmark(self, run: StoredRun) -> str:
        """Return the name of the run's items. Runs share it only if their items are the same."""
        if run not in self._benchmarks:
            names = self._data.setdefault(_kind(run), Names())
            self._benchmarks[run] = self._with_other_captions(run) or names.of(
                run.record["data_hash"], self._wanted[run]
            )
        return self._benchmarks[run]

    def column(self, name: str, *identity: object) -> str:
        """Return `name` for a part of a benchmark, with a number if it names other items in another run."""
        return self._columns.of((name, *identity), name)

    def method(self, run: StoredRun) -> dict[str, str]:
        """Return the settings of what the run trains, chooses or repairs."""
        return described({name: value for name, value in run.settings.items() if name not in NOT_OF_A_METHOD})

    def vector(self, run: StoredRun) -> VectorLabel:
        """Return the label of the vector that the run trained, or that it was given as its adapter."""
        training, exported = (run, True) if run.command == "train-vector" else self._training(run)
        w = run.settings.get("w", 1)
        strength = AS_CHOSEN if w is None else f"{w:g}"
        choice = self.method(run) if run.command == "compare" and w is None else {}
        choice.pop("reply_tokens", None)
        if training is None:
            paths = [each.settings["adapter"] for each in self._runs if each.settings.get("adapter")]
            name = short_name(run.settings["adapter"], [*paths, *VECTOR_FOLDERS])
            name = self._adapters.of(run.record["adapter_hash"], name)
            return VectorLabel({"adapter": name, "w": strength} | choice, None)
        chosen = ""
        if exported:
            strength = AS_CHOSEN if w == 1 else f"{strength}, times the exported one"
            chosen = f"w = {training.results['w']:g}"
        now, then = self.setup(run), self.setup(training)
        changed = {
            f"{name} in training": then.get(name, "none") for name in now | then if now.get(name) != then.get(name)
        }
        settings = {"trained on": self._training_data(training), **self.method(training), "w": strength}
        return VectorLabel(settings | choice | changed, training.settings["seed"], chosen)

    def _prompt(self, run: StoredRun) -> dict[str, Any]:
        layout = run.record.get("layout", [DEFAULT_LAYOUT.record])[run.template]
        content = layout["source"], layout["labels"]
        if not (name := next((name for name, each in LAYOUTS.items() if (each.source, each.labels) == content), None)):
            given = (template_names(run.settings["template"]) or ["default"])[run.template]
            wanted = "custom" if "{{" in given else Path(given).name
            labels = {"letters": "", "numbers": " with numbers", "none": " in words"}[layout["labels"]]
            name = self._templates.of(content, wanted + labels)
        if system := layout["system_prompt"]:
            system = self._system_prompts.of(system, f'"{textwrap.shorten(system, 40, placeholder=" …")}"')
        answer_by = "reply" if run.settings.get("answer_by") == "reply" else None
        return {"template": name, "system_prompt": system, "answer_by": answer_by}

    def _with_other_captions(self, run: StoredRun) -> str | None:
        """Return the benchmark of a run that differs from this one only in the seed of the captions that mogr added."""
        if caption_seed(run) is None or is_in_memory(run.settings["data"]):  # That name is no sign of the same data.
            return None
        for other, name in self._benchmarks.items():
            if other.command != run.command:
                continue
            if other.record["data_hash"] == run.record["data_hash"]:
                return name
            seeds = {
                caption_seed(each)
                for each, its in self._benchmarks.items()
                if (each.command, its) == (run.command, name)
            }
            alike = (other.settings["data"], self._wanted[other]) == (run.settings["data"], self._wanted[run])
            if alike and not seeds & {None, caption_seed(run)} and _outline(other) == _outline(run):
                return name
        return None

    def _training(self, run: StoredRun) -> tuple[StoredRun | None, bool]:
        """Return the run that trained this run's adapter, and whether the adapter is that run's export."""
        adapter = Path(run.settings["adapter"]).expanduser()
        candidates = [each for each in self._runs if each.command == "train-vector"]
        with suppress(MogrError, LookupError):
            if (beside := StoredRun.read(adapter.parent)).command == "train-vector":
                candidates.append(beside)
        for name in sorted(VECTOR_FOLDERS, key=lambda name: name != adapter.name):
            for each in candidates:
                if self._adapter_digest(each.folder / name) == run.record["adapter_hash"]:
                    return each, name == "export"
        return None, False

    def _training_data(self, training: StoredRun) -> str:
        wanted = self._wanted.get(training) or _data_name(training)
        return self._data.setdefault(_kind(training), Names()).of(training.record["data_hash"], wanted)


def caption_seed(run: StoredRun) -> int | None:
    """Return the seed of the captions that mogr added for `evaluate`, or None if it was not asked to add any."""
    return run.settings["seed"] if run.command == "evaluate" and run.settings["add_captions"] else None


def _kind(run: StoredRun) -> str:
    """Commands of different kinds make different items of the same data, and never share a column."""
    kinds = {"compare": "train-vector", "debias": "audit"}
    return kinds.get(run.command, run.command)


def _data_name(run: StoredRun) -> str:
    data = unzipped(Path(run.settings["data"]))
    # These names say nothing, and the folder's name does.
    return (data.parent.name if data.name in (ITEMS_FILE, "questions.jsonl") else "") or data.stem or str(data)


def _outline(run: StoredRun) -> list[list[object]]:
    """Return what a run records of its items apart from their captions."""
    return [[row[name] for name in ("uid", "label", "domain", "question_words")] for row in run.rows(PROFILES)]


def _adapter_digest(folder: Path) -> str | None:
    from mogr.models.adapter import StoredAdapter  # It imports torch, which a study without adapters can spare.

    with suppress(MogrError):
        return StoredAdapter.read(folder).digest
    return None

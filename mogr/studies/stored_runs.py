"""Finds finished runs on disk, and reads their files back without their data or models."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from mogr.errors import MogrError
from mogr.runs.folder import PREDICTIONS, RECORD, RESULTS, read_record
from mogr.stats import Paired, Rate

STUDIED = ("evaluate", "trace", "train-vector", "compare", "audit", "debias", "intervene", "sae train")
"""The commands whose runs a study reads."""


@dataclass(frozen=True, eq=False)
class StoredRun:
    """One finished run, as its `run.json` and its `results.json` describe it."""

    folder: Path
    record: dict[str, Any]
    results: dict[str, Any]
    digest: str
    """A hash of `results.json`."""
    template: int = 0
    """Of an `evaluate` run with several templates, the number of the one that this stands for."""

    @classmethod
    def read(cls, folder: Path) -> "StoredRun":
        """Return the run in the folder."""
        with reading(folder):
            content = (folder / RESULTS).read_bytes()
            return cls(folder, read_record(folder), json.loads(content), hashlib.sha256(content).hexdigest())

    @property
    def command(self) -> str:
        """The command that made the run."""
        return self.record["command"]

    @property
    def settings(self) -> dict[str, Any]:
        """The command's settings. A run from an earlier mogr lacks those that were added since."""
        return self.record["settings"]

    @property
    def models(self) -> dict[str, str]:
        """The revision of each VLM that was run, by its hub id or its folder."""
        if self.command in ("audit", "debias"):
            return self.record["model_revision"]
        name = self.record["activations"]["model_name"] if self.command == "sae train" else self.record["model"]
        return {name: self.record["model_revision"]}

    def rows(self, name: str) -> list[dict[str, Any]]:
        """Return the rows of one of the run's JSON Lines files."""
        return [json.loads(line) for line in (self.folder / name).read_bytes().splitlines()]

    def predictions(self) -> list[dict[str, Any]]:
        """Return the predictions of an `evaluate` run, under the template that this stands for."""
        if not self.template:
            return self.rows(PREDICTIONS)
        name = list(self.results["by_template"])[self.template]
        return [row for row in self.rows("predictions-by-template.jsonl") if row["template"] == name]

    def by_template(self) -> list["StoredRun"]:
        """Return the run as if each of its templates had been run on its own."""
        templates = self.results.get("by_template") or {"": {}}
        return [replace(self, results=self.results | own, template=at) for at, own in enumerate(templates.values())]


def find_runs(parents: Sequence[str], notes: list[str]) -> list[StoredRun]:
    """Return the finished runs that are in the folders, or anywhere under them.

    Args:
        parents: The folders to search.
        notes: A sentence is added to this list for each run that is left out.
    """
    folders: dict[Path, None] = {}
    for parent in (Path(name).expanduser() for name in parents):
        records = {path.parent.resolve(): read_record(path.parent) for path in sorted(parent.rglob(RECORD))}
        # The folder of `train-vector --seeds` names no model. It only sums up the runs that are under it.
        studied = [
            folder for folder, each in records.items() if each["command"] in STUDIED and "model_revision" in each
        ]
        if not studied:
            raise MogrError(f"{parent} holds no run of mogr {', '.join(STUDIED[:-1])} or {STUDIED[-1]}")
        for folder in studied:
            if (folder / RESULTS).is_file():
                folders[folder] = None
            elif len(studied) == 1 or records[folder]["command"] in ("evaluate", "trace"):
                raise MogrError(f"the run in {folder} has not finished: run its command again, or leave it out")
            else:
                notes.append(f"The run in {folder} has not finished, and is left out.")
    if not folders:
        raise MogrError(f"no run in {', '.join(parents)} has finished: run their commands again")
    return [run for folder in folders for run in StoredRun.read(folder).by_template()]


@contextmanager
def reading(folder: Path) -> Iterator[None]:
    """Turn an error from a run's damaged files into a `MogrError` that names its folder."""
    try:
        yield
    except (ValueError, LookupError, TypeError, OSError) as error:
        raise MogrError(f"cannot read the run in {folder} ({error!r}): run its command again") from None


def stored_rate(stored: dict[str, Any]) -> Rate:
    """Return the rate that `results.json` holds in this form."""
    return Rate.from_counts(stored["count"], stored["total"])


def stored_paired(stored: dict[str, Any]) -> Paired:
    """Return the paired comparison that `results.json` holds in this form."""
    base, tuned = map(stored_rate, (stored["base"], stored["tuned"]))
    return Paired(base, tuned, stored["only_base"], stored["only_tuned"], stored["p_value"])

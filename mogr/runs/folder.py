"""A run's folder: what it records, when it resumes, and what it may replace."""

import errno
import json
import os
import re
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import filelock
from safetensors import SafetensorError

from mogr.data.item import Item
from mogr.data.pairs import Pair
from mogr.data.tables.files import unzipped
from mogr.errors import MogrError
from mogr.paths import PROGRESS, SCRATCH, listing_in, require_apart, write_json, write_json_lines
from mogr.progress import console
from mogr.report.cards import CARD
from mogr.report.publishing import without_paths
from mogr.runs.config import RunSettings
from mogr.runs.file_names import infer_written, named_files
from mogr.runs.journal import Journal
from mogr.runs.processes import process_group
from mogr.runs.written import WRITTEN, WrittenFiles, in_the_way

if TYPE_CHECKING:
    from mogr.report.page import Report

FORMAT_VERSION = 1
PREDICTIONS = "predictions.jsonl"
RECORD, RESULTS, PAGE = "run.json", "results.json", "report.html"
LIBRARIES = ("mogr", "torch", "transformers", "peft", "lightning", "pillow")
NO_ROOM = [os.strerror(number) for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)]
PATH_SETTINGS = {
    *("model", "data", "adapter", "media_root", "capability", "template"),
    *("passages", "corpus", "second_model", "audited", "runs"),
}
"""A rerun may spell these differently, since the record holds what they point to."""
FREE_SETTINGS = {
    *("out", "overwrite", "revision", "device", "devices", "fsdp", "batch_tokens", "cache_gb"),
    *("gradient_checkpointing", "logger", "checkpoint_seconds"),
    *("concurrency", "retries", "timeout", "max_requests", "api_key_env"),
    # A second oracle or another sheet may be added to a finished certification.
    *("second_endpoint", "second_api_key_env", "second_answer_prefix", "second_sample", "sheet_rows"),
}
"""A rerun may change these, since they do not change what is computed."""


@dataclass(frozen=True)
class Run:
    """An open run, through which a command writes its files. Of several processes, only rank 0 writes."""

    folder: Path

    @property
    def journal(self) -> Journal:
        """The store of intermediate results from which this run resumes."""
        return Journal(self.folder / PROGRESS)

    def write_lines(self, name: str, rows: Iterable[Any]) -> None:
        """Write `rows` as JSON Lines to the file `name` in the run's folder."""
        if process_group().is_global_zero:
            write_json_lines(self.folder / name, rows)

    def publish(self, result: Any, report: "Report") -> None:
        """Write results.json and report.html, print the report, and let a notebook show the result.

        Args:
            result: The command's result, a dataclass whose fields become the keys of results.json.
            report: What the page and the terminal show.
        """
        from mogr.runs.notebook import show_as

        if not process_group().is_global_zero:
            return
        write_json(self.folder / RESULTS, asdict(result, dict_factory=_shareable))
        report.write(self.folder / PAGE)
        show_as(result, report)
        (replace(report, sections=()) if console.is_jupyter else report).print()  # There the result shows the tables.
        print(f"The report is in {self.folder / PAGE}")


def _shareable(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    public = ((name, value) for name, value in fields if name != "out" and not name.startswith("_"))
    return {name: without_paths(value) if name == "notes" else value for name, value in public}


@contextmanager
def open_run(
    command: str,
    settings: RunSettings,
    *,
    outputs: Sequence[str],
    provenance: Mapping[str, Any],
    items: Iterable[Item | Pair] = (),
    may_change: Collection[str] = (),
) -> Iterator[Run]:
    """Lock a run's folder, write its run.json, and yield the run.

    A run with the same settings and inputs is resumed. Any other is refused unless `settings.overwrite` is set.

    Args:
        command: The command's name, such as `evaluate`.
        settings: The command's settings, all of which are recorded.
        outputs: The names or globs of what the command writes into the folder.
        provenance: Hashes and revisions that identify what the command reads, such as `data_hash`.
        items: The items that it reads, so that replacing an earlier run cannot delete their media.
        may_change: The settings and provenance keys that a rerun may change without `--overwrite`.
    """
    folder = run_folder(command, settings)
    record = {
        "format_version": FORMAT_VERSION,
        "command": command,
        "settings": asdict(settings),
        "seed": getattr(settings, "seed", None),
        **provenance,
        "versions": {name: version(name) for name in LIBRARIES},
        "outputs": [*outputs, PROGRESS],
    }
    record = _as_stored(json.loads(json.dumps(record, default=os.fspath)))
    with _explaining_a_full_disk(folder), ExitStack() as held:
        if process_group().is_global_zero:
            held.enter_context(_lock(folder))
            files = _make_room(folder, record, _inputs(settings, items), may_change, overwrite=settings.overwrite)
            _clear_scratch(folder, record["outputs"])
            write_json(folder / RECORD, record, listed=False)
            held.enter_context(listing_in(files))
        _require_one_job(folder, record)
        yield Run(folder)


def _as_stored(record: dict[str, Any]) -> dict[str, Any]:
    """A folder with a card is made to be published, so its record knows local files by their last names."""
    return without_paths(record) if CARD in record.get("outputs", ()) else record


@contextmanager
def _explaining_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, SafetensorError) as error:
        # By its words, since safetensors and pyarrow do not keep the number.
        if not (reason := next((words for words in NO_ROOM if words in str(error)), None)):
            raise
        advice = "Make room, and run the same command again without --overwrite: finished work is kept"
        raise MogrError(f"cannot write the run in {folder}: {reason}. {advice}") from error


def _lock(folder: Path) -> filelock.AcquireReturnProxy:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise MogrError(f"another run is writing to {folder}: wait for it, or choose another --out") from None


def _clear_scratch(folder: Path, outputs: Sequence[str]) -> None:
    """Remove the half-written files that a killed run left."""
    inside = (path for name in outputs for output in folder.glob(name) for path in output.rglob(SCRATCH))
    for path in (*folder.glob(SCRATCH), *inside):
        path.unlink()


def _require_one_job(folder: Path, record: dict[str, Any]) -> None:
    """Processes that were given different jobs would otherwise mix their results."""
    (first_folder, first_record), *others = process_group().gather((folder, record))
    for other_folder, other_record in others:
        changes = _changes(first_record, other_record)
        if not changes and other_folder != first_folder:
            changes = ["their --out"]
        if changes:
            raise MogrError(f"the processes differ ({'; '.join(changes)}): to run each on its own, add --devices 1")
    if not (folder / RECORD).exists():
        raise MogrError(f"process {process_group().rank} does not see {folder}: --out must be on a disk that all share")


def run_folder(command: str, settings: RunSettings) -> Path:
    """Return the folder that `settings.out` names or, without it, one named after the command, model and data."""
    if settings.out:
        return Path(settings.out).expanduser()
    names = [getattr(settings, name, None) for name in ("model", "data")]
    parts = [command, *(unzipped(Path(name)).name.removesuffix(".jsonl") for name in names if name)]
    if adapter := getattr(settings, "adapter", None):
        parts += [Path(adapter).resolve().parent.name[-40:], f"w{getattr(settings, 'w', None)}"]
    if hasattr(settings, "layouts") and (layouts := [layout.name for layout in settings.layouts]) != ["default"]:
        parts.append("-".join(layouts)[:80])
    if answer_by := getattr(settings, "answer_by", None):
        parts.append(answer_by)
    undegraded = {"blur": 0, "downscale": 1}
    parts += [
        f"{name}{value:g}" for name, usual in undegraded.items() if (value := getattr(settings, name, usual)) != usual
    ]
    return Path("checkpoints", re.sub(r"[^\w.-]+", "-", "-".join(parts)).lower())


def _make_room(
    folder: Path, record: dict[str, Any], inputs: set[Path], may_change: Collection[str], *, overwrite: bool
) -> WrittenFiles:
    """Resume the same run, or clear away an earlier one. Nothing that mogr did not write is ever removed."""
    earlier, files = _as_stored(read_record(folder)), WrittenFiles(folder)
    folder, progress = files.folder, files.folder / PROGRESS
    if earlier and not (folder / WRITTEN).exists():
        files.start(infer_written(folder, earlier.get("outputs", [])))
    if not earlier and progress.exists():
        raise in_the_way(progress)

    own = files.existing() if earlier else {}
    changes = _changes(earlier, record, may_change) if earlier else []
    resumes = bool(earlier) and not changes and not overwrite
    if changes and not overwrite and (own or progress.exists()):
        raise MogrError(
            f"{folder} holds a run with other settings ({'; '.join(changes)}). "
            "Choose another --out, or replace it with --overwrite"
        )
    # Checked now, so that no work is done first and no command takes somebody's file for its own finished work.
    for path in sorted(named_files(folder, record["outputs"]) - own.keys()):
        if not (resumes and files.lists(path.relative_to(folder).as_posix())):
            raise in_the_way(path)
    if resumes:
        return files

    # An input that is a folder is harmed too when the earlier run's files are taken out of it.
    cleared = {place for path in own for place in (path, *path.parents) if place.is_relative_to(folder)}
    require_apart((path for path in inputs if path.is_relative_to(folder)), cleared)
    # Progress goes first, so that after a kill it cannot vouch for a file that is gone.
    if progress.is_symlink():
        progress.unlink()
    elif progress.exists():
        shutil.rmtree(progress)
    for path, name in own.items():
        files.remove(path, name)
    files.start({})
    return files


def read_record(folder: Path) -> dict[str, Any]:
    """Return what the folder's run.json holds, or an empty dict if it has none."""
    if not (path := folder / RECORD).exists():
        return {}
    try:
        record = json.loads(path.read_bytes())
        newer = record["format_version"] > FORMAT_VERSION
    except (ValueError, LookupError, TypeError):
        raise MogrError(f"{path} is not the record of a mogr run: choose another --out") from None
    if newer:
        raise MogrError(f"{folder} was written by a newer mogr: choose another --out")
    return record


def _changes(earlier: dict[str, Any], record: dict[str, Any], may_change: Collection[str] = ()) -> list[str]:
    if earlier.get("command") != record["command"]:
        return [f"it is from mogr {earlier.get('command')}"]
    before = {"quantize": None} | earlier["settings"]  # A record without it is of a model that was not quantized.
    changes = [
        f"{name} was {before.get(name)}, now {value}"
        for name, value in record["settings"].items()
        if name not in {*FREE_SETTINGS, *PATH_SETTINGS, *may_change} and before.get(name, value) != value
    ]
    provenance = sorted(
        (earlier.keys() | record.keys()) - {"format_version", "settings", "seed", "versions", "outputs"}
    )
    return changes + [
        f"the {name.removesuffix('_hash').replace('_', ' ')} {'have' if name.endswith('s') else 'has'} changed"
        for name in provenance
        if name not in may_change and earlier.get(name) != record.get(name)
    ]


def _inputs(settings: RunSettings, items: Iterable[Item | Pair]) -> set[Path]:
    """Every file or folder that a setting names, and the items' media."""
    values = [value if isinstance(value, list) else [value] for name, value in vars(settings).items() if name != "out"]
    names = {name for value in values for name in value if isinstance(name, str) and name}
    paths = {each.path.resolve() for item in items for each in item.media_files if each.path}
    for name in names:
        with suppress(OSError, RuntimeError, ValueError):  # Most settings are no paths.
            paths.add(Path(name).expanduser().resolve(strict=True))
    return paths

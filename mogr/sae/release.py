"""A folder that SAELens loads from the hub: a folder for each SAE, a model card and checksums."""

import json
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub

from mogr.errors import MogrError
from mogr.paths import atomic_write, file_digest
from mogr.report.cards import CARD, write_card
from mogr.sae.results import SaeMetrics
from mogr.sae.shards import layer_name
from mogr.sae.stored import CONFIG, METRICS, SPARSITY, WEIGHTS, StoredSae

CHECKSUMS = "SHA256SUMS"
FILES = (CONFIG, WEIGHTS, SPARSITY, METRICS)
SHARED_METADATA = (
    *("model_name", "model_revision", "adapter", "adapter_hash", "dataset_path", "data_hash", "prompts"),
    *("prompt", "questions", "conditions", "positions", "answer_prefix"),
)


@dataclass(frozen=True)
class Entry:
    """A trained SAE that is known to load, without its weights."""

    source: Path
    layer: int
    config: Any
    fit: SaeMetrics
    digest: str

    @classmethod
    def read(cls, folder: Path) -> "Entry":
        stored = StoredSae.read(folder)
        try:
            fit = SaeMetrics(**json.loads((folder / METRICS).read_bytes()))
        except (OSError, ValueError, TypeError):
            fit = None
        if not fit or not stored.metadata.get("model_name") or not all((folder / name).is_file() for name in FILES):
            raise MogrError(f"{folder} lacks the metadata, {METRICS} or {SPARSITY} that `mogr sae train` writes")
        return cls(folder, stored.layer, stored.sae.cfg, fit, stored.digest)

    @property
    def name(self) -> str:
        return layer_name(self.layer)


def shared_metadata(entries: Sequence[Entry]) -> dict[str, Any]:
    """One card describes them all, so they must agree."""
    first, *others = ({name: entry.config.metadata[name] for name in SHARED_METADATA} for entry in entries)
    if differing := [name for name in SHARED_METADATA if any(other[name] != first[name] for other in others)]:
        raise MogrError(f"the SAEs differ in their {differing[0]}, so release them apart")
    return first


def write_release(entries: Sequence[Entry], folder: Path, *, license: str, repo: str | None) -> list[str]:
    """Return the names of the files written."""
    about = {"saes": entries, "license": license, "repo": repo or "OWNER/REPOSITORY"}
    write_card("mogr.sae", folder, shared_metadata(entries) | about)
    names = [CARD]
    for entry in entries:
        for file in FILES:
            names.append(f"{entry.name}/{file}")
            with atomic_write(folder / names[-1]) as scratch:
                shutil.copyfile(entry.source / file, scratch)
    with atomic_write(folder / CHECKSUMS) as scratch:
        scratch.write_text("".join(f"{file_digest(folder / name)}  {name}\n" for name in names))
    return [*names, CHECKSUMS]


def upload(folder: Path, names: list[str], repo: str) -> None:
    """A new repository is private until its owner opens it. The hub's client finds the token."""
    try:
        huggingface_hub.create_repo(repo, private=True, exist_ok=True)
        huggingface_hub.upload_folder(repo_id=repo, folder_path=folder, allow_patterns=names)
    except Exception as error:  # The hub's client passes on its HTTP library's errors, which vary by version.
        raise MogrError(f"{folder} is ready, but the upload to {repo} failed (try `hf auth login`): {error}") from None

"""Writes SAEs in the layout that SAELens loads from the hub, with a model card and checksums."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub

from mogr.errors import MogrError
from mogr.paths import atomic_write, file_digest
from mogr.report.cards import CARD, write_card
from mogr.sae.pages import FEATURE_LIST, FEATURE_PAGE, FeatureList, write_page
from mogr.sae.results import SaeMetrics
from mogr.sae.shards import layer_name
from mogr.sae.stored import CONFIG, METRICS, SPARSITY, WEIGHTS, StoredSae, read_metrics

CHECKSUMS = "SHA256SUMS"
FILES = (CONFIG, WEIGHTS, SPARSITY, METRICS)
SHARED_METADATA = (
    *("model_name", "model_revision", "adapter", "adapter_hash", "dataset_path", "data_hash", "prompts"),
    *("prompt", "questions", "conditions", "positions", "answer_prefix", "layout", "layout_hash"),
)


@dataclass(frozen=True)
class SaeToRelease:
    """The description of a trained SAE that is known to load. It does not hold the weights."""

    source: Path
    layer: int
    config: Any
    metrics: SaeMetrics
    digest: str
    pages: Path
    """The folder of its features' page."""
    features: FeatureList | None
    """The features on that page, or None if it has no page."""

    @classmethod
    def read(cls, folder: Path, pages: str | None = None) -> "SaeToRelease":
        """Load and check an SAE.

        Args:
            folder: The layer's folder that `mogr sae train` wrote.
            pages: A folder that `mogr sae features` wrote, to take the page from instead.
        """
        stored = StoredSae.read(folder)
        if not stored.metadata.get("model_name") or not all((folder / name).is_file() for name in FILES):
            raise MogrError(f"{folder} lacks the metadata, {METRICS} or {SPARSITY} that `mogr sae train` writes")
        page_folder = Path(pages).expanduser() / layer_name(stored.layer) if pages else folder
        features, digest = FeatureList.read(page_folder), stored.digest
        if features and features.sae_hash != digest:
            raise MogrError(f"the page in {page_folder} shows the features of another SAE than the one in {folder}")
        if pages and not features:
            raise MogrError(f"{page_folder} holds no page: give --pages a folder that `mogr sae features` wrote")
        return cls(folder, stored.layer, stored.sae.cfg, read_metrics(folder), digest, page_folder, features)

    @property
    def name(self) -> str:
        """The name of the SAE's folder in the release."""
        return layer_name(self.layer)


def shared_metadata(saes: Sequence[SaeToRelease]) -> dict[str, Any]:
    """Return the model and data that the SAEs were trained on. One card describes them all, so these must agree."""
    first, *others = ({name: sae.config.metadata[name] for name in SHARED_METADATA} for sae in saes)
    if differing := [name for name in SHARED_METADATA if any(other[name] != first[name] for other in others)]:
        raise MogrError(f"the SAEs differ in their {differing[0]}, so release them separately")
    return first


def write_release(
    saes: Sequence[SaeToRelease], folder: Path, *, license: str, repo: str | None, examples: bool = False
) -> list[str]:
    """Write the release, and return the names of its files.

    Args:
        saes: The SAEs to copy into it.
        folder: The folder to write.
        license: The hub's name for the licence, which goes on the card.
        repo: The hub repository that the card's example loads from, if it is known.
        examples: Whether the features' pages keep their examples, which are part of the training data.
    """
    details = {"saes": saes, "license": license, "repo": repo or "OWNER/REPOSITORY", "examples": examples}
    write_card("mogr.sae", folder, shared_metadata(saes) | details)
    names = [CARD]
    for sae in saes:
        copied = [sae.source / file for file in FILES]
        if sae.features and examples:
            copied += [sae.pages / FEATURE_PAGE, sae.pages / FEATURE_LIST]
        elif sae.features:  # This page is made from the list alone, so nothing of the examples can be left in it.
            write_page(folder / sae.name, sae.features, None)
            names += [f"{sae.name}/{FEATURE_PAGE}", f"{sae.name}/{FEATURE_LIST}"]
        for path in copied:
            names.append(f"{sae.name}/{path.name}")
            with atomic_write(folder / names[-1]) as scratch:
                shutil.copyfile(path, scratch)
    with atomic_write(folder / CHECKSUMS) as scratch:
        scratch.write_text("".join(f"{file_digest(folder / name)}  {name}\n" for name in names))
    return [*names, CHECKSUMS]


def upload(folder: Path, names: list[str], repo: str) -> None:
    """Upload a release with the hub's stored token. A new repository is private until its owner opens it.

    Args:
        folder: The release's folder.
        names: The files to upload. Nothing else in the folder leaves the machine.
        repo: The repository, as owner/name.
    """
    try:
        huggingface_hub.create_repo(repo, private=True, exist_ok=True)
        huggingface_hub.upload_folder(repo_id=repo, folder_path=folder, allow_patterns=names)
    except Exception as error:  # The hub's client passes on its HTTP library's errors, which vary by version.
        raise MogrError(f"{folder} is ready, but the upload to {repo} failed (try `hf auth login`): {error}") from None

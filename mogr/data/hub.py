"""The data sets that mogr knows by name, and fetching files from the Hugging Face hub."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mogr.data.tables.record import ALL_SUBSETS
from mogr.errors import MogrError
from mogr.paths import cache_folder
from mogr.progress import progress_bar
from mogr.report.cards import CARD

DOWNLOAD_THREADS = 8
FILES_WITH_OWN_BARS = 4
"""A few files, such as large tables, each show the hub's own progress bar. More share one."""


class DownloadError(MogrError):
    """A file could not be fetched from the hub. Its row is not at fault, so `--skip-broken` does not leave it out."""


class HubDataSet(NamedTuple):
    """Where a data set is on the hub, and the split and config that mogr reads unless it is told otherwise."""

    ids: tuple[str, ...]
    """Tried in order, since some copies have moved between organisations."""
    split: str | None = None
    config: str | None = None
    filled_by_user: bool = False
    """Its images are added later, so it gets a folder of its own outside the hub's cache."""


def _lmms(name: str, moved_to: str) -> tuple[str, str]:
    return f"lmms-lab/{name}", f"{moved_to}/{name}"


KNOWN = {
    "moground": HubDataSet(("LuckerZ/MoGround",), filled_by_user=True),
    "mmstar": HubDataSet(("Lin-Chen/MMStar",), "val"),
    "realworldqa": HubDataSet(("xai-org/RealworldQA", *_lmms("RealWorldQA", "lmms-lab-encoder")), "test"),
    "seed-bench": HubDataSet(_lmms("SEED-Bench", "lmms-lab-encoder"), "test"),
    "mmbench": HubDataSet(_lmms("MMBench", "lmms-lab-encoder"), "val", "en"),
    "scienceqa": HubDataSet(("derek-thomas/ScienceQA",), "test"),
    "scienceqa-img": HubDataSet(_lmms("ScienceQA", "lmms-lab-encoder"), "test", "ScienceQA-IMG"),
    "aokvqa": HubDataSet(("HuggingFaceM4/A-OKVQA",), "val"),
    "race-high": HubDataSet(("ehovy/race",), "test", "high"),
    "nextqa": HubDataSet(_lmms("NExTQA", "lmms-eval"), "test", "MC"),
    "video-mme": HubDataSet(_lmms("Video-MME", "lmms-eval"), "test"),
    "mmmu": HubDataSet(("MMMU/MMMU",), "val", ALL_SUBSETS),
    "mmmu-pro": HubDataSet(("MMMU/MMMU_Pro",), "test", "standard (10 options)"),
    "blink": HubDataSet(("BLINK-Benchmark/BLINK",), "val", ALL_SUBSETS),
    "cv-bench": HubDataSet(("nyu-visionx/CV-Bench",), "test"),
    "ai2d": HubDataSet(_lmms("ai2d", "lmms-lab-encoder"), "test"),
    "mmvp": HubDataSet(("MMVP/MMVP",)),
    "mme-realworld": HubDataSet(("yifanzhang114/MME-RealWorld-Lmms-eval",)),
    "mme-realworld-lite": HubDataSet(("yifanzhang114/MME-RealWorld-lite-lmms-eval",)),
    "vstar": HubDataSet(("craigwu/vstar_bench", *_lmms("vstar-bench", "lmms-lab-encoder")), "test"),
    "pope": HubDataSet(_lmms("POPE", "lmms-lab-encoder"), "test"),
}


def published(name: str) -> HubDataSet | None:
    """Return the data set that mogr knows by this name, however it is capitalised or hyphenated, or None."""
    if name.lower() == KNOWN["moground"].ids[0].lower():
        return KNOWN["moground"]
    bare = name.lower().replace("-", "").replace("_", "")
    if bare in ("v*", "v*bench", "vstarbench"):
        return KNOWN["vstar"]
    return next((entry for known, entry in KNOWN.items() if known.replace("-", "") == bare), None)


@dataclass(frozen=True)
class HubRepository:
    """One commit of a data set on the hub. Its files are listed at once, and downloaded only when they are needed."""

    repo_id: str
    folder: Path
    """The commit's folder in the hub's cache, which is named after the commit."""
    names: frozenset[str] = field(repr=False)
    """The path of every file in the repository, downloaded or not."""

    def holds(self, path: str | Path) -> bool:
        """Return whether `path` is where one of the repository's files is, or will be once it is downloaded."""
        return self._name(path) in self.names

    def download(self, paths: Iterable[str | Path]) -> None:
        """Download those of `paths` that belong to the repository and are not on disk yet."""
        from huggingface_hub.utils import disable_progress_bars

        missing = sorted({self._name(path) for path in paths if self.holds(path) and not Path(path).is_file()})
        if len(missing) <= FILES_WITH_OWN_BARS:
            for name in missing:
                self._download(name)
            return
        with disable_progress_bars(), progress_bar("Downloading files", len(missing)) as advance:
            threads = ThreadPoolExecutor(DOWNLOAD_THREADS)
            try:
                for _ in threads.map(self._download, missing):
                    advance(1)
            finally:
                threads.shutdown(cancel_futures=True)

    def _name(self, path: str | Path) -> str:
        return Path(path).relative_to(self.folder).as_posix() if Path(path).is_relative_to(self.folder) else ""

    def _download(self, name: str) -> None:
        from huggingface_hub import hf_hub_download

        try:
            hf_hub_download(self.repo_id, name, repo_type="dataset", revision=self.folder.name)
        except Exception as error:  # The hub's client passes on its HTTP library's errors, which vary by version.
            raise download_error(f"{name} of {self.repo_id}", error) from None


def open_repository(data_set: HubDataSet) -> HubRepository:
    """Download a data set's card and the list of its files. Without a connection, the cached ones are used."""
    from huggingface_hub import get_cached_repo_tree

    repo_id, folder = _snapshot(data_set, [CARD], None)
    try:
        files = get_cached_repo_tree(repo_id, repo_type="dataset", revision=folder.name)
    except Exception as error:
        raise download_error(f"the list of the files of {repo_id}", error) from None
    return HubRepository(repo_id, folder.resolve(), frozenset(file.path for file in files))


def download_whole(data_set: HubDataSet) -> Path:
    """Download all of a data set into a folder of mogr's cache, to which the user can add files, and return it."""
    return _snapshot(data_set, None, cache_folder() / "data" / data_set.ids[0])[1]


def download_error(what: str, error: Exception) -> DownloadError:
    """Return the error that tells the user why `what` could not be downloaded, and what to try."""
    first = error.__cause__ or error  # The hub's client wraps a refusal in general advice about the connection.
    cause = str(first).strip().partition("\n")[0] or type(first).__name__
    return DownloadError(
        f"{what} is not on disk and cannot be fetched from the hub ({cause}). Check the name and the"
        " connection, run `hf auth login` if it is gated, or download it elsewhere and give --data its path"
    )


def _snapshot(data_set: HubDataSet, patterns: list[str] | None, own_folder: Path | None) -> tuple[str, Path]:
    from huggingface_hub import snapshot_download

    errors = []
    for repo_id in data_set.ids:
        try:
            folder = snapshot_download(repo_id, repo_type="dataset", allow_patterns=patterns, local_dir=own_folder)
        except Exception as error:
            errors.append(error)
        else:
            return repo_id, Path(folder)
    raise download_error(" or ".join(data_set.ids), errors[-1])

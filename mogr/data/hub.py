"""The data sets that mogr knows by name, and fetching files from the Hugging Face hub."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from mogr.errors import MogrError
from mogr.paths import cache_folder


class Published(NamedTuple):
    ids: tuple[str, ...]
    """Tried in order, since some copies have moved between organisations."""
    split: str | None = None
    config: str | None = None
    filled_by_user: bool = False
    """Its images are added later, so it gets a folder of its own outside the hub's cache."""


def _lmms(name: str, moved_to: str) -> tuple[str, str]:
    return f"lmms-lab/{name}", f"{moved_to}/{name}"


KNOWN = {
    "moground": Published(("LuckerZ/MoGround",), filled_by_user=True),
    "mmstar": Published(("Lin-Chen/MMStar",), "val"),
    "realworldqa": Published(("xai-org/RealworldQA", *_lmms("RealWorldQA", "lmms-lab-encoder")), "test"),
    "seed-bench": Published(_lmms("SEED-Bench", "lmms-lab-encoder"), "test"),
    "mmbench": Published(_lmms("MMBench", "lmms-lab-encoder"), "val", "en"),
    "scienceqa": Published(("derek-thomas/ScienceQA",), "test"),
    "scienceqa-img": Published(_lmms("ScienceQA", "lmms-lab-encoder"), "test", "ScienceQA-IMG"),
    "aokvqa": Published(("HuggingFaceM4/A-OKVQA",), "val"),
    "race-high": Published(("ehovy/race",), "test", "high"),
    "nextqa": Published(_lmms("NExTQA", "lmms-eval"), "test", "MC"),
    "video-mme": Published(_lmms("Video-MME", "lmms-eval"), "test"),
}


def published(name: str) -> Published | None:
    """The entry for a known name, however it is capitalised or hyphenated."""
    if name.lower() == KNOWN["moground"].ids[0].lower():
        return KNOWN["moground"]
    bare = name.lower().replace("-", "").replace("_", "")
    return next((entry for known, entry in KNOWN.items() if known.replace("-", "") == bare), None)


def downloader(entry: Published) -> Callable[[list[str]], Path]:
    """A function that downloads the files matching some patterns, once, and returns their folder."""
    import huggingface_hub

    ids = list(entry.ids)
    own_folder = cache_folder() / "data" / ids[0] if entry.filled_by_user else None

    def fetch(patterns: list[str]) -> Path:
        for repo in ids:
            try:
                folder = huggingface_hub.snapshot_download(
                    repo, repo_type="dataset", allow_patterns=patterns, local_dir=own_folder
                )
            except Exception as error:  # The hub's client passes on its HTTP library's errors, which vary by version.
                cause = str(error).strip().partition("\n")[0] or type(error).__name__
            else:
                ids[:] = [repo]
                return Path(folder)
        raise MogrError(
            f"{' or '.join(ids)} is not on disk and cannot be fetched from the hub ({cause}). Check the name and the"
            " connection, run `hf auth login` if it is gated, or download it elsewhere and give --data its path"
        )

    return fetch

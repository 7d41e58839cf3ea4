"""The names that commands give their files, and which of those a run from before the `.written` list really wrote."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from mogr.paths import file_digest

ADAPTER = ("adapter_config.json", "adapter_model.safetensors", "mogr.json", "README.md")
FIXED_NAMES = {
    "adapter": ADAPTER,
    "export": (*ADAPTER, "items.tsv", "items.parquet"),
    "layer*": ("cfg.json", "sae_weights.safetensors", "sparsity.safetensors", "metrics.json"),
    **dict.fromkeys(("mismatched", "scrambled", "neutral"), ("items.jsonl",)),
}
"""For each folder among the commands' outputs, the files in it whose names are known in advance."""
NUMBERED = r"shard-\d+\.safetensors|model(-\d+-of-\d+)?\.safetensors|(pre|video_pre)?processor_config\.json"
"""What the globs among the outputs stand for."""
LAST_WRITTEN = ("report.html", "skipped.jsonl", "SHA256SUMS", "README.md")
"""A command's last file is the first of these among its outputs."""
UNKNOWN = "unknown"
"""In place of a digest, this matches no content, so the file is backed up before it is replaced."""


def named_files(folder: Path, outputs: Sequence[str]) -> set[Path]:
    """Return the files in `folder` that have a name which a command with these `outputs` writes."""
    found = set()
    for path in (path for output in outputs for path in folder.glob(output)):
        if not path.is_dir():
            found.add(path)
        for pattern, names in FIXED_NAMES.items():
            if path.match(pattern):
                # `debias` exports tables, and `train-vector` an adapter.
                wanted = [name for name in names if pattern != "export" or (name in ADAPTER) == ("adapter" in outputs)]
                found |= {path / name for name in wanted if (path / name).exists()}
    return found


def infer_written(folder: Path, outputs: Sequence[str]) -> dict[str, str]:
    """Work out which files a run without a `.written` list wrote, and return their digests by name.

    A file counts only if it has the very name that mogr would have given it. If it was saved before the run's last
    attempt began or after it ended, a person may have saved it, so its digest is `UNKNOWN`.

    Args:
        folder: The run's folder.
        outputs: The names or globs that its run.json says the command writes.
    """
    last = next((folder / name for name in LAST_WRITTEN if name in outputs), None)
    began = (folder / "run.json").stat().st_mtime_ns
    ended = last.stat().st_mtime_ns if last and last.exists() else 0
    named = {
        path
        for path in named_files(folder, outputs)
        if path.parent != folder or path.name in outputs or re.fullmatch(NUMBERED, path.name)
    }
    digests = {}
    for path in filter(Path.is_file, named | set(_release_tables(folder, outputs, ended))):
        # A card that was written last marks the end itself, so its time says nothing.
        in_time = began <= path.stat().st_mtime_ns <= ended and not (path == last and path.name == "README.md")
        digests[path] = file_digest(path) if in_time or path.suffix == ".safetensors" else UNKNOWN
    manifest = folder / "images/MANIFEST.jsonl"
    if digests.get(manifest, UNKNOWN) != UNKNOWN:
        with suppress(ValueError, LookupError, TypeError):
            rows = map(json.loads, manifest.read_bytes().splitlines())
            digests |= {folder / row["file"]: row["sha256"] for row in rows}
    digests |= {path: file_digest(path) for path in _logs(folder, outputs)}
    digests |= _copies_of_media(folder, outputs)
    return {path.relative_to(folder).as_posix(): digest for path, digest in digests.items()}


def _release_tables(folder: Path, outputs: Sequence[str], ended: int) -> Iterator[Path]:
    """The manifest, and the tables of the pools that the card lists. A pool that was added by hand is not on it."""
    if "images" not in outputs:
        return
    yield folder / "images/MANIFEST.jsonl"
    card = folder / "README.md"
    text = card.read_text(encoding="utf-8", errors="replace") if card.is_file() else ""
    yield from (folder / name for name in re.findall(r"path: (moground_\w+/[\w/]+\.jsonl)}", text))
    if "path: moground_base/" in text:
        yield folder / "moground_base/items.jsonl"
    # The card may have been rewritten, so a table also counts if it predates the end and holds only the run's rows.
    rows = set(whole.read_bytes().splitlines()) if (whole := folder / "items.jsonl").is_file() else set()
    for name in ("items", "splits/train", "splits/val", "splits/test"):
        for path in folder.glob(f"moground_*/{name}.jsonl"):
            if path.stat().st_mtime_ns < ended and set(path.read_bytes().splitlines()) <= rows:
                yield path


def _logs(folder: Path, outputs: Sequence[str]) -> Iterator[Path]:
    if "logs" in outputs:
        for name in ("metrics.csv", "hparams.yaml", "events.out.tfevents.*"):
            yield from filter(Path.is_file, folder.glob(f"logs/version_*/{name}"))


def _copies_of_media(folder: Path, outputs: Sequence[str]) -> dict[Path, str]:
    """mogr names each copy by the start of its digest."""
    places = [place for place in ("media", "images/own", "videos/own") if Path(place).parts[0] in outputs]
    paths = [path for place in places for path in folder.glob(f"{place}/{'[0-9a-f]' * 24}*") if path.is_file()]
    digests = {path: file_digest(path) for path in paths}
    return {path: digest for path, digest in digests.items() if path.stem == digest[:24]}

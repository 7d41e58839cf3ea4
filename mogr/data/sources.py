"""From the `data` setting to the files that hold its rows."""

import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple

from mogr.data.config import DataSettings
from mogr.data.hub import KNOWN, Published, downloader, published
from mogr.data.native import ITEMS_FILE
from mogr.data.splits import SPLIT_NAMES, split_name
from mogr.data.tables.files import SUFFIXES, unzipped
from mogr.errors import MogrError
from mogr.report.cards import CARD

MOGROUND_POOLS = ("base", "human", "retrieved")
MEDIA = [f"*.{end}" for end in ("jpg", "jpeg", "png", "webp", "gif", "bmp", "mp4", "mkv", "webm", "avi", "mov")]
NO_TABLE = re.compile(r"\.|~\$|(dataset_dict|dataset_info|state)\.json$|cache-\w+\.arrow$")
"""Hidden files, Office's locks, and what `datasets` keeps beside its own tables."""

Fetch = Callable[[list[str]], Path]
"""Makes sure that the files matching some patterns are on disk, and returns their folder."""


class DataSource(NamedTuple):
    path: Path
    split: str | None
    """The split that the file's name or its data set's card gives it."""
    prefix: str = ""
    """Tells this file's rows from those of the other files in its folder, if they have no ids."""


def find_sources(settings: DataSettings) -> list[DataSource]:
    path = Path(settings.data).expanduser()
    split = settings.split and split_name(settings.split)
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
        if settings.subset:
            raise MogrError(f"{path} is a single file, so it has no subset {settings.subset!r}")
        return [DataSource(path, _split_in(path.name))]
    if os.path.isdir(path):  # noqa: PTH112
        return _in_folder(lambda _: path, settings.subset, split, remote=False)
    entry = published(settings.data) or (Published((settings.data,)) if is_hub_id(settings.data) else None)
    if not entry:
        raise MogrError(f"{settings.data} is not a file, a folder, a hub id, or one of drawn, {', '.join(KNOWN)}")
    fetch = downloader(entry)
    if entry.filled_by_user:
        fetch(["*"])
    sources = _in_folder(fetch, settings.subset or entry.config, split or entry.split, remote=True)
    if not entry.filled_by_user and any(source.path.suffix != ".parquet" for source in sources):
        fetch(MEDIA)
    return sources


def is_hub_id(data: str) -> bool:
    """By its spelling alone."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", data)) and not data.lower().endswith(SUFFIXES)


def _in_folder(fetch: Fetch, subset: str | None, split: str | None, *, remote: bool) -> list[DataSource]:
    folder = fetch([CARD])
    if any((folder / f"moground_{pool}").is_dir() for pool in MOGROUND_POOLS):
        return _moground(folder, subset)
    if (folder / ITEMS_FILE).is_file() and not subset:
        return [DataSource(folder / ITEMS_FILE, None)]
    if patterns := _card_patterns(folder, subset):
        if split and len(patterns) > 1:  # A lone split may hold the real ones in a column.
            patterns = {split: patterns[_one_of(split, list(patterns), f"split of {folder}")]}
        fetch([pattern for listed in patterns.values() for pattern in listed])
        found = [
            _source(folder, name, part)
            for name in _tables(folder)
            for part, listed in patterns.items()
            if any(fnmatch(name, pattern) for pattern in listed)
        ]
    else:
        # Try for one split's files first, since a training split can be a hundred times larger.
        spellings = [name for name, meaning in SPLIT_NAMES.items() if meaning == split] if remote else []
        for words in filter(None, (spellings, [""])):
            fetch([f"*{word}*{suffix}" for word in words for suffix in SUFFIXES])
            names = [name for name in _tables(folder) if not subset or subset in _bare(name).split("/")]
            found = [_source(folder, name, _split_in(name)) for name in names]
            if split and any(source.split == split for source in found):
                return [source for source in found if source.split in (split, None)]
    if not found:
        raise MogrError(f"{folder} holds no {', '.join(SUFFIXES)} file" + (f" of subset {subset!r}" if subset else ""))
    return found


def _moground(folder: Path, subset: str | None) -> list[DataSource]:
    pools = [pool for pool in MOGROUND_POOLS if (folder / f"moground_{pool}").is_dir()]
    paths = []
    for pool in [_one_of(subset.lower(), pools, f"pool of {folder}")] if subset else pools:
        whole = folder / f"moground_{pool}" / ITEMS_FILE
        paths += [whole] if whole.is_file() else sorted(whole.parent.glob("splits/*.jsonl")) or [whole]
    return [DataSource(path, _split_in(path.name)) for path in paths]


def _card_patterns(folder: Path, subset: str | None) -> dict[str, list[str]]:
    """The files of each split, as the `configs` of a hub data set's card list them."""
    card = folder / CARD
    if not card.is_file() or not card.read_bytes().startswith(b"---"):
        return {}
    from huggingface_hub import metadata_load

    try:
        configs = {config["config_name"]: config for config in (metadata_load(card) or {}).get("configs", [])}
        if not configs:
            return {}
        usual = [name for name, config in configs.items() if config.get("default") or name == "default"]
        only = next(iter(configs)) if len(configs) == 1 else None
        config = configs[_one_of(subset or next(iter(usual), only), list(configs), f"subset of {folder}")]
        inside = f"{config['data_dir'].rstrip('/')}/" if config.get("data_dir") else ""
        patterns: dict[str, list[str]] = {}
        for entry in _as_list(config.get("data_files", "*")):
            part, paths = (entry["split"], entry["path"]) if isinstance(entry, dict) else ("train", entry)
            patterns.setdefault(split_name(part), []).extend(inside + p.replace("**/", "*") for p in _as_list(paths))
    except MogrError:
        raise
    except Exception as error:  # YAML of any shape may be here.
        raise MogrError(f"{card} does not list its configs as a data set card does: {error!r}") from None
    return patterns


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _one_of(wanted: str | None, names: list[str], what: str) -> str:
    if wanted not in names:
        problem = f"{wanted!r} is no {what}" if wanted else f"--subset must name one {what}"
        raise MogrError(f"{problem}; choose from {', '.join(names)}")
    return str(wanted)


def _tables(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__")))
        for name in sorted(set(files) - {f"{name}.gz" for name in files}):  # One that was unpacked is read once.
            if name.lower().endswith(SUFFIXES) and not NO_TABLE.match(name):
                yield Path(parent, name).relative_to(folder).as_posix()


def _source(folder: Path, name: str, split: str | None) -> DataSource:
    shard = re.sub(r"-of-\d+.*", "", _bare(name))
    return DataSource(folder / name, split, prefix=f"{shard}-")


def _bare(name: str) -> str:
    return unzipped(Path(name)).with_suffix("").as_posix()


def _split_in(name: str) -> str | None:
    splits = {SPLIT_NAMES[word] for word in re.split("[^a-z]+", name.lower()) if word in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None

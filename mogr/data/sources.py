"""From the `data` setting to the files that hold its rows."""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from mogr.data.card_configs import one_of, tables_by_split
from mogr.data.config import DataSettings
from mogr.data.hub import KNOWN, HubDataSet, HubRepository, download_whole, open_repository, published
from mogr.data.in_memory import InMemoryData, is_in_memory
from mogr.data.native import ITEMS_FILE
from mogr.data.splits import SPLIT_NAMES, split_name
from mogr.data.tables.files import SUFFIXES, WORKBOOKS, unzipped
from mogr.data.tables.objects import ObjectRows
from mogr.data.tables.record import Record
from mogr.data.tables.table import TableFile
from mogr.errors import MogrError
from mogr.report.cards import CARD

MOGROUND_POOLS = ("base", "human", "retrieved")
NO_TABLE = re.compile(r"\.|~\$|(dataset_dict|dataset_info|state)\.json$|cache-\w+\.arrow$")
"""Hidden files, Office's locks, and what `datasets` keeps beside its own tables."""
SPECIAL_FOLDERS = (".", "__")
"""How the names of hidden folders begin, and those of folders such as __MACOSX."""
DEVELOPMENT = "development"
"""What a `dev` split is called where there is a validation split too, as in MMMU. Elsewhere `dev` means `val`."""


class DataSource(NamedTuple):
    """One file of rows, with what its place in a data set says about them."""

    path: Path
    split: str | None
    """The split that the file's name or its data set's card gives it."""
    prefix: str = ""
    """Tells this file's rows from those of the other files in its folder, if they have no ids."""
    repository: HubRepository | None = None
    """The hub data set that it comes from, whose other files may not have been downloaded yet."""
    records: Callable[[], Iterator[Record]] | None = None
    """Streams the rows of a Python object. `path` is then only its name."""
    sheets: str | None = None
    """The sheets of a workbook that the user has named."""

    def table(self, mapping: Mapping[str, str] | None, notes: list[str]) -> TableFile:
        """Return the table, downloaded if need be. `mapping` and `notes` are those of `TableFile`."""
        if self.repository:
            self.repository.download([self.path])
        return TableFile(self.path, mapping or {}, notes, self.records, self.sheets)

    def has_file(self, path: str | Path) -> bool:
        """Return whether there is a file at `path`, or will be once the hub's copy is downloaded."""
        # Path.is_file raises on an overlong name.
        return os.path.isfile(path) or bool(self.repository and self.repository.holds(path))  # noqa: PTH113

    def first_file(self, *paths: Path) -> Path | None:
        """Return the first of `paths` that is a file, downloaded if need be, or None."""
        found = next(filter(self.has_file, paths), None)
        if found and self.repository:
            self.repository.download([found])
        return found


def find_sources(settings: DataSettings) -> list[DataSource]:
    """Return the tables that the settings name. From the hub, only those of the chosen split are downloaded."""
    path = Path(settings.data).expanduser()
    split = settings.split
    if isinstance(settings.data, InMemoryData):
        return _in_memory(settings.data, settings.subset, split)
    if is_in_memory(settings.data):
        raise MogrError(f"these questions were an {settings.data}, which is in no file: pass it as data= again")
    if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
        if settings.subset and path.suffix.lower() not in WORKBOOKS:
            raise MogrError(f"{path} is a single file, so it has no subset {settings.subset!r}")
        return [DataSource(path, _split_in(path.name), sheets=settings.subset)]
    if os.path.isdir(path):  # noqa: PTH112
        return _in_folder(path, settings.subset, split)
    data_set = published(settings.data) or (HubDataSet((settings.data,)) if is_hub_id(settings.data) else None)
    if not data_set:
        raise MogrError(f"{settings.data} is not a file, a folder, a hub id, or one of drawn, {', '.join(KNOWN)}")
    subset, split = settings.subset or data_set.config, split or data_set.split
    if data_set.filled_by_user:
        return _in_folder(download_whole(data_set), subset, split)
    repository = open_repository(data_set)
    sources = _in_folder(repository.folder, subset, split, repository)
    if not settings.limit:  # With a limit, a table is downloaded only if it is reached.
        repository.download(source.path for source in sources)
    return [source._replace(repository=repository) for source in sources]


def is_hub_id(data: str) -> bool:
    """Return whether `data` is spelled like a hub id, as owner/name. The hub is not asked."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", data)) and not data.lower().endswith(SUFFIXES)


def wanted_split(split: str, present: Collection[str | None]) -> str:
    """Return mogr's name for the split that the user asked for, given the splits that the data has."""
    if split.strip().lower() == "dev" and DEVELOPMENT in present:
        raise MogrError(f"this data has both a dev and a validation split: say --split {DEVELOPMENT} or --split val")
    return split_name(split)


def _split_names(spelled: Iterable[str]) -> dict[str, str]:
    """mogr's name for each of a data set's splits."""
    names = {name: split_name(name) for name in spelled}
    if "dev" in names and list(names.values()).count("val") > 1:
        names["dev"] = DEVELOPMENT
    return names


def _chosen_splits(spelled: Iterable[str], split: str | None, owner: str) -> dict[str, str]:
    """Those of `_split_names` that are to be read."""
    names = _split_names(spelled)
    if not split or len(present := list(dict.fromkeys(names.values()))) == 1:
        return names  # A lone split may hold the real ones in a column.
    wanted = one_of(wanted_split(split, present), present, f"split of {owner}")
    return {name: part for name, part in names.items() if part == wanted}


def _in_memory(data: InMemoryData, subset: str | None, split: str | None) -> list[DataSource]:
    if subset:
        raise MogrError(f"an {data} has no subset {subset!r}")
    if data.kind != "DatasetDict":
        return [DataSource(Path(data), None, records=ObjectRows(data.content, data))]
    if not data.content:
        raise MogrError(f"{data} has no rows")
    parts = _chosen_splits(list(map(str, data.content)), split, f"the {data}")
    labels = {name: f"{data}[{name!r}]" for name in parts}
    return [
        DataSource(Path(labels[name]), part, f"{name}-", records=ObjectRows(data.content[name], labels[name]))
        for name, part in parts.items()
    ]


def _in_folder(
    folder: Path, subset: str | None, split: str | None, repository: HubRepository | None = None
) -> list[DataSource]:
    """For a hub data set, what counts is its list of files, so that earlier downloads make no difference."""
    on_hub = {name.partition("/")[0] for name in repository.names} if repository else set()
    if pools := [pool for pool in MOGROUND_POOLS if (name := f"moground_{pool}") in on_hub or (folder / name).is_dir()]:
        chosen = [one_of(subset.lower(), pools, f"pool of {folder}")] if subset else pools
        paths = [path for pool in chosen for path in _pool_tables(folder / f"moground_{pool}", repository)]
        return [DataSource(path, _split_in(path.name)) for path in paths]
    if (ITEMS_FILE in on_hub or (folder / ITEMS_FILE).is_file()) and not subset:
        return [DataSource(folder / ITEMS_FILE, None)]

    tables = _tables(repository.names if repository else _files_in(folder))
    if splits := tables_by_split(folder / CARD, subset, tables):
        parts = _chosen_splits(splits, split, str(folder))
        found = [_source(folder, name, parts[part]) for name in tables for part in parts if name in splits[part]]
    else:
        words = {name: _split_word(name) for name in tables if not subset or subset in _bare(name).split("/")}
        parts = _split_names(filter(None, words.values()))
        found = [_source(folder, name, word and parts[word]) for name, word in words.items()]
        split = split and wanted_split(split, parts.values())
        if split and any(source.split == split for source in found):
            # On the hub, a table that names no split may be the whole data set, and a hundred times larger.
            wanted = (split,) if repository else (split, None)
            found = [source for source in found if source.split in wanted]
    if not found:
        raise MogrError(f"{folder} holds no {', '.join(SUFFIXES)} file" + (f" of subset {subset!r}" if subset else ""))
    return found


def _pool_tables(pool: Path, repository: HubRepository | None) -> list[Path]:
    """The table of one of MoGround's pools or, failing that, the tables of its splits."""
    whole = pool / ITEMS_FILE
    if whole.is_file() or (repository and repository.holds(whole)):
        return [whole]
    if repository:
        paths = (repository.folder / name for name in repository.names if name.endswith(".jsonl"))
        return sorted(path for path in paths if path.parent == pool / "splits") or [whole]
    return sorted(pool.glob("splits/*.jsonl")) or [whole]


def _files_in(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(SPECIAL_FOLDERS)]
        for name in files:
            if name.lower().endswith(SUFFIXES):
                yield Path(parent, name).relative_to(folder).as_posix()


def _tables(files: Iterable[str]) -> list[str]:
    """The names that are those of tables, sorted so that a folder's own come before those of its subfolders."""
    names = {name for name in files if name.lower().endswith(SUFFIXES)}
    tables = []
    for name in names - {f"{name}.gz" for name in names}:  # One that was unpacked is read once.
        *folders, last = name.split("/")
        if not NO_TABLE.match(last) and not any(part.startswith(SPECIAL_FOLDERS) for part in folders):
            tables.append((folders, name))
    # Beside other tables, a workbook is usually what they were saved from, or a sheet of results.
    others = any(not name.lower().endswith((*WORKBOOKS, ".txt")) for _, name in tables)
    return [name for _, name in sorted(tables) if not (others and name.lower().endswith(WORKBOOKS))]


def _source(folder: Path, name: str, split: str | None) -> DataSource:
    shard = re.sub(r"-of-\d+.*", "", _bare(name))
    return DataSource(folder / name, split, prefix=f"{shard}-")


def _bare(name: str) -> str:
    return unzipped(Path(name)).with_suffix("").as_posix()


def _split_in(name: str) -> str | None:
    return (word := _split_word(name)) and split_name(word)


def _split_word(name: str) -> str | None:
    """The word in a file's name that gives its split, unless its words give several."""
    words = [word for word in re.split("[^a-z]+", name.lower()) if word in SPLIT_NAMES]
    return words[-1] if len(set(map(split_name, words))) == 1 else None

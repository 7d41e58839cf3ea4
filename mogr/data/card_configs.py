"""Which tables make up each split of a data set, as `datasets` resolves the `configs` in its card."""

import posixpath
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mogr.data.tables.record import ALL_SUBSETS
from mogr.errors import MogrError


def tables_by_split(card: Path, subset: str | None, tables: Sequence[str]) -> dict[str, set[str]]:
    """Return the names of each split's tables, under the card's name for it, or nothing if the card lists no configs.

    Args:
        card: The data set's README.md, which need not exist.
        subset: The name of a config, several names with commas, `all`, or None for the default one.
        tables: The names of all the data set's tables. They need not have been downloaded.
    """
    if not card.is_file() or not card.read_bytes().startswith(b"---"):
        return {}
    try:
        configs = _configs(card, subset)
        return _resolve(configs, tables) if configs else {}
    except MogrError:
        raise
    except Exception as error:  # YAML of any shape may be here.
        raise MogrError(f"{card} does not list its configs as a data set card does: {error!r}") from None


def one_of(wanted: str | None, names: Sequence[str], what: str) -> str:
    """Return `wanted` if it is among `names`, and otherwise raise an error that lists them as choices of `what`."""
    if wanted not in names:
        problem = f"{wanted!r} is no {what}" if wanted else f"--subset must name one {what}"
        raise MogrError(f"{problem}; choose from {', '.join(names)}")
    return str(wanted)


def _configs(card: Path, subset: str | None) -> list[dict[str, Any]]:
    from huggingface_hub import DatasetCardData, metadata_load

    if not (listed := (metadata_load(card) or {}).get("configs")):
        return []
    from datasets.utils.metadata import MetadataConfigs  # It is slow to import.

    configs = MetadataConfigs.from_dataset_card_data(DatasetCardData(configs=listed))
    if (wanted := subset or configs.get_default_config_name()) in configs:
        return [configs[wanted]]
    names = [name.strip() for name in (wanted or "").split(",")]
    choices = list(dict.fromkeys([*configs, ALL_SUBSETS]))
    for name in names:
        one_of(name, choices, f"subset of {card.parent}")
    return [config for name, config in configs.items() if name in names or ALL_SUBSETS in names]


def _resolve(configs: Sequence[dict[str, Any]], tables: Sequence[str]) -> dict[str, set[str]]:
    """Let `datasets` match its patterns against empty files that have the tables' names.

    `load_dataset_builder` would do the same on the hub, but it needs a connection even when every file is cached,
    refuses a repository that has a script, and drops a table that has more images than tables beside it.
    """
    from datasets.data_files import get_data_patterns, sanitize_patterns

    found: dict[str, set[str]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch).resolve()
        for name in tables:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).touch()
        for config in configs:
            data_dir = config.get("data_dir") or ""
            if config.get("data_files"):
                patterns = sanitize_patterns(config["data_files"])
            else:
                patterns = get_data_patterns(_inside(root, data_dir))
            for split, listed in patterns.items():
                names = (name for pattern in listed for name in _matches(root, posixpath.join(data_dir, pattern)))
                found.setdefault(str(split), set()).update(names)
    return found


def _matches(root: Path, pattern: str) -> Iterator[str]:
    from datasets.data_files import resolve_pattern

    with suppress(FileNotFoundError):  # A copy on disk may hold only some of the splits.
        for path in resolve_pattern(_inside(root, pattern), root.as_posix()):
            yield Path(path).relative_to(root).as_posix()


def _inside(root: Path, pattern: str) -> str:
    """A card comes from a stranger, so it may not send `datasets` to another folder or a web address."""
    if "::" in pattern or "://" in pattern or ".." in pattern.split("/"):
        raise ValueError(f"{pattern} is not inside the data set")
    return posixpath.normpath(f"{root.as_posix()}/{pattern}")

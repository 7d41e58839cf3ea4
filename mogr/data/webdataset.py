"""WebDataset shards: tar files in which a sample's files are adjacent and share a name."""

import glob
import io
import json
import re
import tarfile
import zlib
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

from mogr.data.image import MAX_BYTES, Image
from mogr.data.tables.record import Record
from mogr.errors import MogrError

SUFFIXES = (".tar", ".tar.gz", ".tgz")
IMAGE_ENDINGS = ("jpg", "jpeg", "png", "webp")


def find_shards(data: str) -> list[Path]:
    """Return the shards that a file, a folder, a glob or a range such as `cc3m-{0000..0575}.tar` names."""
    path = Path(data).expanduser()
    if not data.lower().endswith(SUFFIXES):
        return sorted(file for file in path.glob("[!.]*") if file.name.lower().endswith(SUFFIXES))
    if span := re.fullmatch(r"(.*)\{(\d{1,6})\.\.(\d{1,6})\}(.*)", str(path)):
        before, first, last, after = span.groups()
        shards = [Path(f"{before}{number:0{len(first)}}{after}") for number in range(int(first), int(last) + 1)]
    else:
        shards = [path] if path.is_file() else sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    if missing := [shard for shard in shards if not shard.is_file()] or ([] if shards else [path]):
        raise MogrError(f"there is no shard {missing[0]}")
    return shards


def read_samples(path: Path) -> Iterator[Record]:
    """Yield each sample of a shard as a record, whose cells are named by the endings of its files."""
    try:
        with tarfile.open(path) as archive:
            files = (member for member in archive if member.isfile() and not Path(member.name).name.startswith("."))
            for key, members in groupby(files, _key):
                cells: dict[str, Any] = {}
                for member in members:
                    cells = _cells(archive, member, f"{member.name} in {path}") | cells
                yield Record(f"sample {key}", cells)
            archive.fileobj.seek(archive.offset)  # tarfile takes a cut or a damaged header for the end.
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise EOFError("it breaks off")
    except (tarfile.TarError, EOFError, OSError, zlib.error) as error:
        raise MogrError(f"{path} is not a whole tar file: {error}") from None


def _key(member: tarfile.TarInfo) -> str:
    folder, slash, name = member.name.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _cells(archive: Any, member: tarfile.TarInfo, name: str) -> dict[str, Any]:
    ending = member.name.removeprefix(f"{_key(member)}.").lower()
    if ending not in (*IMAGE_ENDINGS, "txt", "json"):
        return {}
    if member.size > MAX_BYTES:
        raise MogrError(f"{name} is past the limit of {MAX_BYTES // 2**20} MB")
    if ending in IMAGE_ENDINGS and isinstance(archive.fileobj, io.BufferedReader) and not member.issparse():
        # In an uncompressed shard, an image need not be read until it is used.
        return {ending: Image(name, partial(_read_at, Path(archive.name), member.offset_data, member.size))}
    content = archive.extractfile(member).read()
    if ending in IMAGE_ENDINGS:
        return {ending: Image(name, partial(bytes, content))}
    try:
        text = content.decode("utf-8-sig")
        return {"txt": text} if ending == "txt" else {"json": json.loads(text)}
    except (ValueError, RecursionError) as error:
        raise MogrError(f"{name} cannot be read: {error}") from None


def _read_at(path: Path, start: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(start)
        return file.read(size)

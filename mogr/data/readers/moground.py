"""The MoGround release. It ships a manifest in place of its images."""

import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mogr.data.config import DataSettings
from mogr.data.image import Image
from mogr.data.item import Item
from mogr.data.readers.reader import Reader
from mogr.data.sources import DataSource
from mogr.data.splits import split_name
from mogr.data.tables.row import TableRow
from mogr.data.tables.table import TableFile

MANIFEST = "images/MANIFEST.jsonl"
OWN_SOURCE = "own"
"""Where the pools that mogr builds keep their images."""
SELF_DOWNLOADING = ("aokvqa", "cc3m")
"""The release's script fetches these and encodes them anew, so their files never have the manifest's checksums."""


class MoGround(Reader):
    """Reads the MoGround release, and the pools that mogr writes in its layout."""

    format = "moground"
    columns = ("uid", "candidate_id", "seed_id", "rationale", "correct_index")

    def __init__(self, table: TableFile, source: DataSource, settings: DataSettings) -> None:
        super().__init__(table, source, settings)
        folders = table.path.absolute().parents
        self.release = next((folder.parent for folder in folders[:2] if folder.name.startswith("moground_")), None)
        self.release = self.release or next((up for up in folders[:3] if source.has_file(up / MANIFEST)), folders[0])
        if not settings.media_root:
            self.files.root = self.release.resolve()
        manifest = source.first_file(self.release / MANIFEST, self.files.root / MANIFEST)
        entries = TableFile(manifest).rows() if manifest else ()
        self._manifest = {_key(str(entry.peek("file")), entry.name("source")): entry for entry in entries}
        if not manifest:
            table.note(f"There is no {MANIFEST} in {self.files.root}, so the images are not verified.")

    @classmethod
    def recognises(cls, row: TableRow) -> bool:
        """Return whether the row has the release's columns and has not been converted to the native format."""
        return super().recognises(row) and "pool" not in row.columns  # With `pool`, mogr wrote it.

    def split(self, row: TableRow) -> str | None:
        """Return the row's split, and record in its `pool` cell whether it is from Base, Human or Retrieved.

        The paper selects on Base's val and Retrieved's dev, and reports on all else but Base's train.
        """
        given = row.text("split")
        if half := row.peek("half"):
            row.cells["pool"] = "retrieved"
            return split_name(str(half))
        # In the release only Base is certified, whereas mogr certifies any pool and always names Base's splits.
        released_base = "pass_v" in row.columns and "certified_by" not in row.columns
        if "moground_human" not in self.table.path.parts and (given or released_base):
            row.cells["pool"] = "base"
            return split_name(given) if given else self.source.split
        row.cells["pool"] = "human"
        return "test"

    def image_file(self, *names: str) -> Image:
        """Return the image with its checksum from the manifest, and advice on how to get it if it is missing."""
        source = _source(names[0])
        image = replace(super().image_file(*names), remedy=self._remedy(source))
        if not (entry := self._manifest.get(_key(names[0]))):
            return image
        digest, size = entry.peek("sha256"), entry.peek("bytes")
        return replace(
            image,
            published_digest=str(digest).strip() if digest else None,
            published_size=size if isinstance(size, int) else None,
            reencoded=source in SELF_DOWNLOADING,
        )

    def remarks(self, items: Sequence[Item]) -> list[str]:
        """Return how many images of each source are missing, and how to get them or do without."""
        paths = {image.name for item in items for image in item.images}
        missing = {path for path in paths if not Path(path).is_file()}
        totals = Counter(map(_source, paths))
        lines = [
            f"{source}: {count:,} of {totals[source]:,} images are missing; {self._remedy(source)}."
            for source, count in sorted(Counter(map(_source, missing)).items())
        ]
        lacking = {item.domain for item in items if any(image.name in missing for image in item.images)}
        if missing and (whole := sorted({item.domain for item in items if item.domain} - lacking)):
            lines.append(
                f"To run on the domains that have all their images, add --domains {shlex.quote(','.join(whole))}"
            )
        return lines

    def _remedy(self, source: str) -> str:
        if source == OWN_SOURCE:
            return "run the `mogr pool` command that wrote this folder again"
        local_copy = "" if source in SELF_DOWNLOADING else f" --from YOUR_COPY_OF_{source.upper()}"
        return f"in {self.files.root}, run: python prepare_images.py --sources {source}{local_copy}"


def _source(path: str) -> str:
    return Path(path).parent.name


def _key(path: str, source: str | None = None) -> tuple[str, str]:
    return _source(path) or source or "", Path(path).name

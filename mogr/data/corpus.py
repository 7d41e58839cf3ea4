"""A corpus of captioned images that is too large to hold. Every use reads it anew."""

import hashlib
from collections.abc import Iterator, Set
from contextlib import suppress

from mogr.data.config import DataSettings
from mogr.data.pairs import Located, Pair, captions_of, image_cell, stream_rows
from mogr.data.readers.reader import Skip
from mogr.errors import MogrError
from mogr.progress import console


class Corpus:
    """A row gives one entry for each of its captions. No image is opened."""

    def __init__(self, settings: DataSettings) -> None:
        self.settings = settings
        self.size = self.incomplete_rows = 0
        whole = hashlib.sha256()
        with console.status("Reading the corpus"):
            for captions, _ in self._rows():
                whole.update(repr(captions).encode())
                self.size += len(captions)
                self.incomplete_rows += not captions
        self.digest = whole.hexdigest()
        if not self.size:
            raise MogrError(f"{settings.data} has no row with both an image and a caption")

    def captions(self) -> Iterator[str]:
        return (caption for captions, _ in self._rows() for caption in captions)

    def pairs_at(self, places: Set[int]) -> dict[int, Pair]:
        pairs: dict[int, Pair] = {}
        end = 0
        for captions, (row, find_image) in self._rows():
            start, end = end, end + len(captions)
            if wanted := [place for place in range(start, end) if place in places]:
                # A row with several images is passed over, and the next nearest caption takes its place.
                with row.error_context(), suppress(Skip):
                    image = find_image(row)
                    assert image
                    pairs |= {place: Pair(image, captions[place - start], row.origin) for place in wanted}
        return pairs

    def _rows(self) -> Iterator[tuple[list[str], Located]]:
        if (rows := stream_rows(self.settings)) is None:
            raise MogrError(f"{self.settings.data} holds questions, and a corpus needs image-caption pairs")
        for row, find_image in rows:
            with row.error_context():
                captions = captions_of(row) if image_cell(row) else []
            yield captions, (row, find_image)

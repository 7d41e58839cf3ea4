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
    """The image-caption pairs that `settings` name, with one entry for each caption of each row.

    Making it reads the captions once, for their number (`size`) and hash (`digest`). No image is opened.
    """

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
        """Yield every entry's caption, in order."""
        return (caption for captions, _ in self._rows() for caption in captions)

    def pairs_at(self, indices: Set[int]) -> dict[int, Pair]:
        """Return the pairs at these indices into `captions`, by index. A row with several images is left out."""
        pairs: dict[int, Pair] = {}
        end = 0
        for captions, (row, find_image) in self._rows():
            start, end = end, end + len(captions)
            if wanted := [index for index in range(start, end) if index in indices]:
                # A row with several images is passed over, and the next nearest caption takes its place.
                with row.error_context(), suppress(Skip):
                    image = find_image(row)
                    assert image
                    pairs |= {index: Pair(image, captions[index - start], row.origin) for index in wanted}
        return pairs

    def _rows(self) -> Iterator[tuple[list[str], Located]]:
        if (rows := stream_rows(self.settings)) is None:
            raise MogrError(f"{self.settings.data} holds questions, and a corpus needs image-caption pairs")
        for row, find_image in rows:
            with row.error_context():
                captions = captions_of(row) if image_cell(row) else []
            yield captions, (row, find_image)

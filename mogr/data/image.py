"""Images, held by reference and decoded only when their pixels are needed."""

import hashlib
import io
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps

from mogr.errors import MogrError

MAX_PIXELS = 120_000_000
MAX_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Image:
    """An image file, or encoded bytes that `fetch` produces on demand (a table's cell, a drawing)."""

    name: str
    """The file's path or, with `fetch`, a label for messages."""
    fetch: Callable[[], bytes] | None = field(default=None, compare=False, repr=False)
    published_digest: str | None = field(default=None, compare=False, repr=False)
    """The SHA-256 that its data set's manifest lists."""
    remedy: str | None = field(default=None, compare=False, repr=False)
    """How to get the file, should it be missing."""

    @property
    def path(self) -> Path | None:
        return None if self.fetch else Path(self.name)

    def read(self) -> bytes:
        if self.fetch:
            return self.fetch()
        if self.name.startswith(("http://", "https://")):
            raise MogrError(f"image {self.name} is a web address; download it and give the file's path")
        with self._explained():
            status = Path(self.name).stat()
            if not stat.S_ISREG(status.st_mode):
                raise MogrError("it is not a file")
            if status.st_size > MAX_BYTES:
                raise MogrError(f"it is past the limit of {MAX_BYTES // 2**20} MB")
            return Path(self.name).read_bytes()

    @cached_property
    def digest(self) -> str:
        """Identifies the content, whatever its name."""
        return hashlib.sha256(self.read()).hexdigest()

    @property
    def suffix(self) -> str:
        """The file name ending that suits the content."""
        with self._opened() as picture:
            return ".jpg" if picture.format in ("JPEG", "MPO") else f".{picture.format}".lower()

    def check(self) -> None:
        """Raise unless the whole image decodes and is the one that was published."""
        if self.published_digest and self.digest != self.published_digest.lower():
            raise MogrError(self._with_remedy(f"image {self.name} differs from the one in its manifest"))
        with self._opened() as picture:
            picture.draft(None, (1, 1))  # A JPEG is then read to its end at an eighth of its size.
            picture.load()

    def load(self) -> PIL.Image.Image:
        """The picture as a viewer shows it: upright, 8-bit RGB, transparency on white."""
        with self._opened() as picture:
            upright = _to_eight_bits(PIL.ImageOps.exif_transpose(picture))
            if upright.has_transparency_data:
                white = PIL.Image.new("RGBA", upright.size, "white")
                upright = PIL.Image.alpha_composite(white, upright.convert("RGBA"))
            return upright.convert("RGB")

    def _with_remedy(self, fault: str) -> str:
        return f"{fault}; {self.remedy}" if self.remedy else fault

    @contextmanager
    def _opened(self) -> Iterator[PIL.Image.Image]:
        content = io.BytesIO(self.read())
        with self._explained(), PIL.Image.open(content) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise MogrError(f"{picture.width}×{picture.height} is past the limit of {MAX_PIXELS:,} pixels")
            yield picture

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise MogrError(self._with_remedy(f"image {self.name} is missing")) from None
        except PIL.UnidentifiedImageError:
            raise MogrError(f"image {self.name} is corrupt or not an image") from None
        except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
            raise MogrError(f"image {self.name} cannot be read: {error}") from None


def _to_eight_bits(picture: PIL.Image.Image) -> PIL.Image.Image:
    """Scale deep greys, which Pillow's own conversion would clip to white."""
    if not picture.mode.startswith(("I", "F")):
        return picture
    levels = np.asarray(picture, dtype=np.float32)
    # 32-bit files state no range, so take the smallest usual one that holds their values.
    ranges = (65535,) if picture.mode.startswith("I;16") else (1, 255, 65535)
    white = next((top for top in ranges if levels.max() <= top), levels.max())
    return PIL.Image.fromarray((levels * (255 / white)).round().clip(0, 255).astype(np.uint8))

"""Images, held by reference and decoded only when their pixels are needed."""

import hashlib
import io
import stat
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import PIL.Image
import PIL.ImageOps
import PIL.PngImagePlugin

from mogr.errors import MogrError

MAX_PIXELS = 120_000_000
LARGE_PIXELS = 25_000_000
"""A picture of this size takes 100 MB, and several times that while it is being decoded and resized."""
MAX_BYTES = 512 * 2**20
MAX_METADATA_BYTES = 64 * 2**20
THUMBNAIL_SIDE = 32
SIZE_TOLERANCE = 5
"""How many times larger or smaller a file may become when it is saved at another JPEG quality."""
PIL_LABEL = "given in Python"
_DECODING = threading.Lock()
_LARGE_IMAGE_TURN = threading.RLock()
_TAKING_TURNS: ContextVar[ExitStack | None] = ContextVar("taking_turns", default=None)

# Pillow refuses a PNG whose colour profile or comment is over 1 MB, as those of scanners and editors can be.
PIL.PngImagePlugin.MAX_TEXT_CHUNK = max(PIL.PngImagePlugin.MAX_TEXT_CHUNK, MAX_METADATA_BYTES)


class Thumbnail(NamedTuple):
    """A small copy of an image, which is enough to look for other copies of it."""

    levels: np.ndarray
    """[side, side, 3], in 8 bits."""
    size: tuple[int, int]
    """The image's own width and height."""
    lossless: bool


@dataclass(frozen=True, eq=False)
class Image:
    """An image file, or encoded bytes that are produced on demand. Nothing is read until it is needed.

    Usually only the path is given, as in `Image("photos/cat.jpg")`. Two files are equal if their paths are, and two
    images with `fetch` are equal if their names and their bytes are. An image may hold up to 120 million pixels, and
    its file up to 512 MB.

    Args:
        name: The file's path or, with `fetch`, a label for messages.
        fetch: A function that returns the encoded bytes, for an image that is no file, such as a table's cell.
        published_digest: The SHA-256 that its data set's manifest lists, which `check` compares.
        remedy: Advice on how to get the file, which is added to the error if it is missing.
        published_size: The length in bytes that the manifest lists.
        reencoded: Whether its publisher's script encodes it anew for each user, so that only its size can be compared.
    """

    name: str
    fetch: Callable[[], bytes] | None = field(default=None, repr=False)
    published_digest: str | None = field(default=None, repr=False)
    remedy: str | None = field(default=None, repr=False)
    published_size: int | None = field(default=None, repr=False)
    reencoded: bool = field(default=False, repr=False)

    @classmethod
    def from_pil(cls, picture: PIL.Image.Image, name: str = PIL_LABEL) -> Self:
        """Return an image that holds a PIL image's pixels without loss, and is identified by them.

        Args:
            picture: The PIL image. It is not copied, and its pixels are read when they are first needed.
            name: A label for messages.
        """
        return cls(name, _LazyPng(picture, name))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Image) or type(other) is not type(self):
            return NotImplemented
        return self.name == other.name and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash((self.name, self._identity()))

    def _identity(self) -> object:
        """What tells apart images of one name. A label, unlike a path, says nothing about the content."""
        try:
            return self.digest if self.fetch else None
        except MogrError:  # Whoever reads the image reports this, with its row.
            return "unreadable"

    @property
    def path(self) -> Path | None:
        """The image's file, or None if its bytes come from `fetch`."""
        return None if self.fetch else Path(self.name)

    def read(self) -> bytes:
        """Return the encoded bytes, as a file holds them."""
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
        """The SHA-256 of the encoded bytes, which identifies the image whatever its name."""
        return hashlib.sha256(self.read()).hexdigest()

    @property
    def suffix(self) -> str:
        """The file name ending that suits the content."""
        with self._opened() as picture:
            return ".jpg" if picture.format in ("JPEG", "MPO") else f".{picture.format}".lower()

    def check(self) -> None:
        """Raise a `MogrError` unless the whole image decodes and is the one that was published."""
        if not self._is_as_published():
            raise MogrError(self._with_remedy(f"image {self.name} differs from the one in its manifest"))
        with self._opened() as picture:
            picture.draft(None, (1, 1))  # A JPEG is then read to its end at an eighth of its size.
            picture.load()

    def load(self) -> PIL.Image.Image:
        """Return the picture as a viewer shows it: upright, in 8-bit RGB, with transparent parts on white."""
        with self._opened() as picture:
            return _as_shown(picture)

    @cached_property
    def thumbnail(self) -> Thumbnail:
        """The picture shrunk to a small square."""
        with self._opened() as picture:
            size = picture.size
            picture.draft(None, (256, 256))  # A large JPEG decodes much faster at a fraction of its size.
            small = _as_shown(picture).resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), PIL.Image.Resampling.BILINEAR)
            return Thumbnail(np.asarray(small), size, lossless=picture.format in ("PNG", "BMP"))

    def _is_as_published(self) -> bool:
        if not self.reencoded:
            return not self.published_digest or self.digest == self.published_digest.lower()
        if not self.published_size:
            return True
        return 1 / SIZE_TOLERANCE <= len(self.read()) / self.published_size <= SIZE_TOLERANCE

    def _with_remedy(self, fault: str) -> str:
        return f"{fault}; {self.remedy}" if self.remedy else fault

    @contextmanager
    def _opened(self) -> Iterator[PIL.Image.Image]:
        content = io.BytesIO(self.read())
        with self._explained(), PIL.Image.open(content) as picture:
            if picture.width * picture.height > MAX_PIXELS:
                raise MogrError(f"{picture.width}×{picture.height} is past the limit of {MAX_PIXELS:,} pixels")
            if picture.width * picture.height > LARGE_PIXELS and (block := _TAKING_TURNS.get()):
                block.enter_context(_LARGE_IMAGE_TURN)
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


class Images(tuple[Image, ...]):
    """The images of a question that has several, in order."""

    __slots__ = ()

    @property
    def digest(self) -> str:
        """A hash of the images' contents and their order."""
        return hashlib.sha256(" ".join(image.digest for image in self).encode()).hexdigest()


@contextmanager
def large_images_in_turn() -> Iterator[None]:
    """Keep threads from holding many very large pictures at once. Load and shrink the images inside this block.

    A thread that opens such a picture in the block waits until no other has one, and keeps its turn to the block's end.
    """
    with ExitStack() as block:
        block.callback(_TAKING_TURNS.reset, _TAKING_TURNS.set(block))
        yield


@dataclass
class _LazyPng:
    """A `fetch` function that encodes a PIL image once."""

    picture: PIL.Image.Image
    name: str
    content: bytes = b""

    def __call__(self) -> bytes:
        if not self.content:
            try:
                with _DECODING:  # Pillow opens files lazily, and two threads cannot decode one at the same time.
                    self.picture.load()
                _as_shown(self.picture).save(png := io.BytesIO(), "PNG", compress_level=1)
            except (OSError, ValueError, AssertionError) as error:  # Pillow asserts that the file is still open.
                raise MogrError(f"image {self.name} cannot be read: {str(error) or 'its file is closed'}") from None
            self.content = png.getvalue()
        return self.content


def _as_shown(picture: PIL.Image.Image) -> PIL.Image.Image:
    upright = _to_eight_bits(PIL.ImageOps.exif_transpose(picture))
    if upright.has_transparency_data:
        white = PIL.Image.new("RGBA", upright.size, "white")
        upright = PIL.Image.alpha_composite(white, upright.convert("RGBA"))
    shown = upright if upright.mode == "RGB" else upright.convert("RGB")  # It is a copy already.
    shown.info.pop("icc_profile", None)  # Saved again for a server, a large profile would be refused there.
    return shown


def _to_eight_bits(picture: PIL.Image.Image) -> PIL.Image.Image:
    """Scale deep greys, which Pillow's own conversion would clip to white."""
    if not picture.mode.startswith(("I", "F")):
        return picture
    levels = np.asarray(picture, dtype=np.float32)
    # 32-bit files state no range, so take the smallest usual one that holds their values.
    ranges = (65535,) if picture.mode.startswith("I;16") else (1, 255, 65535)
    white = next((top for top in ranges if levels.max() <= top), levels.max())
    return PIL.Image.fromarray((levels * (255 / white)).round().clip(0, 255).astype(np.uint8))

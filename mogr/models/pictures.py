"""An image or a video as a list of pictures, for the models that take nothing else."""

import PIL.Image

from mogr.data.image import Image
from mogr.data.item import Media


def pictures(media: Media | None, frames: int) -> list[PIL.Image.Image]:
    """Return an image as one picture, or a video as `frames` evenly spaced ones."""
    if media is None:
        return []
    return [media.load()] if isinstance(media, Image) else media.load(frames).pictures


def pictures_key(media: Media, frames: int) -> str:
    """Return a key that identifies those pictures, whatever their file is called."""
    return media.digest if isinstance(media, Image) else f"{media.digest} {frames}"

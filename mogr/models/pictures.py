"""An image or a video as a list of pictures, for the models that take nothing else."""

import PIL.Image

from mogr.data.image import Image
from mogr.data.item import Media


def pictures(media: Media | None, frames: int) -> list[PIL.Image.Image]:
    if media is None:
        return []
    return [media.load()] if isinstance(media, Image) else media.load(frames).pictures


def pictures_key(media: Media, frames: int) -> str:
    """Identifies those pictures, whatever their file is called."""
    return media.digest if isinstance(media, Image) else f"{media.digest} {frames}"

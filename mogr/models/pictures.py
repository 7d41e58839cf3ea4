"""Images or a video as a list of pictures, for the models that take nothing else."""

import PIL.Image

from mogr.data.image import Images
from mogr.data.item import Media
from mogr.data.video import Video


def pictures(media: Media | None, frames: int) -> list[PIL.Image.Image]:
    """Return a picture for each image, or for a video `frames` evenly spaced ones."""
    if media is None:
        return []
    if isinstance(media, Video):
        return media.load(frames).pictures
    return [image.load() for image in media] if isinstance(media, Images) else [media.load()]


def pictures_key(media: Media, frames: int) -> str:
    """Return a key that identifies those pictures, whatever their file is called."""
    return f"{media.digest} {frames}" if isinstance(media, Video) else media.digest

"""Find the images that are one picture in other bytes: encoded again, resized or stripped of metadata."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import PIL.Image
import PIL.ImageFilter

from mogr.data.image import THUMBNAIL_SIDE, Image, Thumbnail
from mogr.data.media import THREADS
from mogr.errors import MogrError

GRID = 4
NEIGHBOURS = 256
FULL_COMPARISONS = 3
"""With `NEIGHBOURS`, it bounds the work for each image, even among thousands of pages of one form."""
MAX_SIDE = 768
BRIGHTNESS = np.array([0.299, 0.587, 0.114], np.float32)
BLUR = 1.5
"""In pixels. It evens out what compression and resampling do to edges."""
NOISE_FACTOR = 16
# The rest are in 8-bit levels. After the blur, JPEG at quality 30 moves a pixel's brightness by up to 10, and its
# colour by up to 24.
MIN_CONTRAST = 8
GRID_TOLERANCE = 6
THUMBNAIL_TOLERANCE = 5
DETAIL_TOLERANCE = 30
QUIET_TOLERANCE = 12


def find_copies(images: Mapping[str, Image]) -> dict[str, str]:
    """Given images by key, map the key of each one that has a copy to the least key among its copies.

    Thumbnails suggest a few candidates, and a comparison of the images themselves decides. Each image is compared with
    the largest one of a group, so a series of small changes cannot chain distinct pictures together.
    """
    from scipy.spatial import KDTree  # It is slow to import.

    with ThreadPoolExecutor(THREADS) as threads:
        found = dict(zip(images, threads.map(_thumbnail, images.values()), strict=True))
    thumbnails = {key: thumbnail for key, thumbnail in found.items() if thumbnail}
    if len(thumbnails) < 2:
        return {}
    keys = sorted(thumbnails, key=lambda key: (-np.prod(thumbnails[key].size), key))
    levels = np.stack([thumbnails[key].levels for key in keys])
    cell = THUMBNAIL_SIDE // GRID
    grids = levels.reshape(-1, GRID, cell, GRID, cell, 3).mean((2, 4, 5), dtype=np.float32).reshape(len(keys), -1)
    tree, load = KDTree(grids), lru_cache(2 * FULL_COMPARISONS)(Image.load)

    groups: dict[int, list[str]] = {}
    for at, key in enumerate(keys):
        _, near = tree.query(grids[at], NEIGHBOURS, p=np.inf, distance_upper_bound=GRID_TOLERANCE)
        firsts = [other for other in near[near < at].tolist() if other in groups]
        differences = levels[firsts].astype(np.float32) - levels[at]
        gaps = np.sqrt(np.square(differences).mean((1, 2, 3)))
        # Among pages of one form, the worst spot tells a copy from its neighbours better than the average does.
        worst = np.abs(differences @ BRIGHTNESS).max((1, 2))
        exact = {first: _must_be_equal(thumbnails[key], thumbnails[keys[first]]) for first in firsts}
        ranked = sorted(zip(worst, gaps, firsts, strict=True))
        candidates = [first for _, gap, first in ranked if gap <= (0 if exact[first] else THUMBNAIL_TOLERANCE)]
        for first in candidates[:FULL_COMPARISONS]:
            one, other = load(images[keys[first]]), load(images[key])
            if one.tobytes() == other.tobytes() if exact[first] else _same_details(one, other):
                groups[first].append(key)
                break
        else:
            groups[at] = [key]
    return {key: min(group) for group in groups.values() if len(group) > 1 for key in group}


def _thumbnail(image: Image) -> Thumbnail | None:
    """None for a picture of one colour, which has nothing to be recognised by."""
    try:
        thumbnail = image.thumbnail
    except MogrError:  # The check of the media reports it. Until then it is known by its bytes.
        return None
    return thumbnail if np.ptp(thumbnail.levels, axis=(0, 1)).max() >= MIN_CONTRAST else None


def _must_be_equal(one: Thumbnail, other: Thumbnail) -> bool:
    """Nothing has blurred two lossless files of one size, so any difference between them is a real one."""
    return one.lossless and other.lossless and one.size == other.size


def _same_details(one: PIL.Image.Image, other: PIL.Image.Image) -> bool:
    """Whether they agree everywhere. An average would hide one changed digit in a chart or on a page."""
    size = min(one.width, other.width, MAX_SIDE), min(one.height, other.height, MAX_SIDE)
    blur = PIL.ImageFilter.GaussianBlur(BLUR)
    first, second = (np.asarray(each.resize(size).filter(blur).convert("YCbCr"), np.int16) for each in (one, other))
    differences = np.abs(first - second)
    # Compression leaves noise all over a picture, whereas an edit stands out from a quiet background.
    brightness = differences[..., 0]
    stands_out = brightness.max() > QUIET_TOLERANCE + NOISE_FACTOR * brightness.mean()
    return bool(differences.max() <= DETAIL_TOLERANCE and not stands_out)

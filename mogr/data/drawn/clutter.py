"""Pictograms on backgrounds that have the statistics of a photo, so that training does not see blank paper alone.

A background follows the dead leaves model of natural images: overlapping shapes of all sizes, under noise whose
amplitude falls with its frequency.
"""

import io
from collections.abc import Sequence
from random import Random

import numpy as np
import PIL.Image
from PIL import ImageDraw

from mogr.data.drawn.drawing import OUTLINES, SIZE, Shape, Symbol
from mogr.data.drawn.vocabulary import RGB

LEAVES = 1500


def cluttered_png(seed: int, symbols: Sequence[Symbol]) -> bytes:
    """Paint the symbols on the background that the seed gives, and return the bytes of a PNG file."""
    rng = Random(f"clutter/{seed}")
    colours = [_muted_colour(rng) for _ in range(6)]
    picture = PIL.Image.new("RGB", (SIZE, SIZE), colours[0])
    pen = ImageDraw.Draw(picture)
    radii = sorted((min(260, round(3 / rng.random() ** 0.65)) for _ in range(LEAVES)), reverse=True)
    for radius in radii[: rng.choice((30, 300, LEAVES))]:
        x, y = rng.randrange(SIZE), rng.randrange(SIZE)
        # Neighbours share a colour, as the parts of one object do.
        colour = colours[(x * 2 // SIZE + y * 3 // SIZE * 2 + (rng.random() < 0.3)) % len(colours)]
        light = rng.uniform(0.5, 1.3)
        red, green, blue = (min(255, round(light * channel)) for channel in colour)
        Shape(rng.choice(list(OUTLINES)[:3]), x, y, radius, (red, green, blue)).paint(pen)
    for symbol in symbols:
        symbol.paint(pen)
    shaded = np.asarray(picture) * (1 + rng.uniform(0.1, 0.3) * _pink_noise(seed))[..., None]
    encoded = io.BytesIO()
    PIL.Image.fromarray(shaded.clip(0, 255).astype(np.uint8)).save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()


def _muted_colour(rng: Random) -> RGB:
    grey = rng.randint(70, 220)
    return grey + rng.randint(-30, 35), grey + rng.randint(-20, 20), grey + rng.randint(-45, 30)


def _pink_noise(seed: int) -> np.ndarray:
    frequencies = np.hypot(np.fft.fftfreq(SIZE)[:, None], np.fft.rfftfreq(SIZE)).clip(1 / SIZE)
    noise = np.fft.irfft2(np.fft.rfft2(np.random.default_rng(seed).normal(size=(SIZE, SIZE))) / frequencies)
    return noise / noise.std()

"""A picture as a list of marks, which costs nothing until it is painted."""

import io
import math
from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import PIL.Image
from PIL import ImageDraw, ImageFont

from mogr.data.drawn.vocabulary import DIRECTIONS, RGB

SIZE = 512
CENTRE = SIZE // 2
INK: RGB = (35, 35, 45)
RULE: RGB = (190, 190, 190)
WHITE: RGB = (255, 255, 255)

Points = list[tuple[float, float]]


def _around(radii: list[float]) -> Points:
    """Points at equal angles, clockwise from the top."""
    step = math.tau / len(radii)
    return [(radius * math.sin(index * step), -radius * math.cos(index * step)) for index, radius in enumerate(radii)]


def _turned(points: Points, quarters: int) -> Points:
    return _turned([(-y, x) for x, y in points], quarters - 1) if quarters else points


def _heart(angle: float) -> tuple[float, float]:
    height = sum(weight * math.cos(wave * angle) for wave, weight in enumerate((2.5, 13, -5, -2, -1)))
    return math.sin(angle) ** 3, -height / 16


_ARROW: Points = [(0, -1), (0.85, 0), (0.3, 0), (0.3, 1), (-0.3, 1), (-0.3, 0), (-0.85, 0)]
_CROSS_ARM: Points = [(-0.3, -1), (0.3, -1), (0.3, -0.3)]
# Each lies within one unit of the origin on both axes. A direction names an arrow.
OUTLINES: dict[str, Points] = {
    "circle": _around([0.95] * 90),
    "square": [(-0.85, -0.85), (0.85, -0.85), (0.85, 0.85), (-0.85, 0.85)],
    "triangle": [(0, -0.9), (1, 0.85), (-1, 0.85)],
    "star": _around([1, 0.42] * 5),
    "cross": [point for quarters in range(4) for point in _turned(_CROSS_ARM, quarters)],
    "heart": [_heart(math.tau * index / 90) for index in range(90)],
    **{direction: _turned(_ARROW, quarters) for quarters, direction in enumerate(DIRECTIONS)},
}


@dataclass(frozen=True, slots=True)
class Shape:
    """One of the `OUTLINES`, filled with a colour and centred on (x, y)."""

    outline: str
    x: int
    y: int
    radius: int
    fill: RGB

    def paint(self, pen: ImageDraw.ImageDraw) -> None:
        """Paint the shape with `pen`."""
        pen.polygon(
            [(self.x + x * self.radius, self.y + y * self.radius) for x, y in OUTLINES[self.outline]], self.fill
        )


@dataclass(frozen=True, slots=True)
class Box:
    """A filled rectangle, with its edges in pixels."""

    left: int
    top: int
    right: int
    bottom: int
    fill: RGB

    def paint(self, pen: ImageDraw.ImageDraw) -> None:
        """Paint the rectangle with `pen`."""
        pen.rectangle((self.left, self.top, self.right, self.bottom), self.fill)


@dataclass(frozen=True, slots=True)
class Text:
    """A line of text, whose `size` is its height in pixels."""

    words: str
    x: int
    y: int
    size: int
    fill: RGB = INK
    anchor: str = "mm"
    """Which point of the text lies at (x, y), in Pillow's notation."""

    def paint(self, pen: ImageDraw.ImageDraw) -> None:
        """Paint the text with `pen`."""
        pen.text((self.x, self.y), self.words, self.fill, font(self.size), self.anchor)


@dataclass(frozen=True, slots=True)
class Symbol:
    """A pictogram from DejaVu Sans, which comes with matplotlib."""

    character: str
    x: int
    y: int
    size: int
    fill: RGB

    def paint(self, pen: ImageDraw.ImageDraw) -> None:
        """Paint the pictogram with `pen`."""
        face = ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), self.size)
        pen.text((self.x, self.y), self.character, self.fill, face, "mm")


Mark = Shape | Box | Text | Symbol


@dataclass(frozen=True, slots=True)
class Drawing:
    """A square picture: marks in the order in which they are painted, on a background of the colour `paper`."""

    marks: tuple[Mark, ...]
    paper: RGB

    def png(self) -> bytes:
        """Paint the picture, and return it as the bytes of a PNG file."""
        picture = PIL.Image.new("RGB", (SIZE, SIZE), self.paper)
        pen = ImageDraw.Draw(picture)
        for mark in self.marks:
            mark.paint(pen)
        encoded = io.BytesIO()
        picture.save(encoded, "PNG", compress_level=1)
        return encoded.getvalue()


@cache
def font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Return Pillow's built-in font at this size in pixels."""
    return ImageFont.load_default(size)


def legible_on(background: RGB) -> RGB:
    """Return the colour of text, dark or white, that can be read on this background."""
    red, green, blue = background
    return INK if 0.3 * red + 0.6 * green + 0.1 * blue > 140 else WHITE

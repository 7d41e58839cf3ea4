"""Characters that carry images and the edges of spans through a Jinja template and a chat template.

They are lone surrogates, which no valid text holds. So nothing that a user writes can be mistaken for one.
"""

import re

from mogr.data.item import LETTERS, MAX_IMAGES

OPTION_SPANS = tuple(f"option {number}" for number in range(1, len(LETTERS) + 1))
IMAGE_SPANS = tuple(f"image {number}" for number in range(1, MAX_IMAGES + 1))
SPANS = ("caption", "hint", "question", "request", *OPTION_SPANS, *IMAGE_SPANS)

_FIRST_IMAGE, _FIRST_OPENING, _FIRST_CLOSING = 0xD800, 0xD900, 0xDA00
STAND_IN = "\udb00"
"""Takes the place of a value, to find where a template puts it."""
ANY_MARK = re.compile("[\ud800-\udfff]")
IMAGE_MARK = re.compile("([\ud800-\ud8ff])")
EDGE_MARK = re.compile("[\ud900-\udaff]")
_WORDS = re.compile("[^\\s\ud800-\ud8ff](?:[^\ud800-\ud8ff]*[^\\s\ud800-\ud8ff])?")


def without_marks(text: str) -> str:
    """Return a user's text with the replacement character in place of any lone surrogate."""
    return ANY_MARK.sub("\ufffd", text)


def image_mark(index: int) -> str:
    """Return the character that stands for an item's image or video, counted from 0."""
    return chr(_FIRST_IMAGE + index)


def image_index(mark: str) -> int:
    """Return the index that `image_mark` was given."""
    return ord(mark) - _FIRST_IMAGE


def edges(span: str) -> tuple[str, str]:
    """Return the characters that open and close a span."""
    index = SPANS.index(span)
    return chr(_FIRST_OPENING + index), chr(_FIRST_CLOSING + index)


def marked(span: str, text: str) -> str:
    """Mark each stretch of the text between its images. Outer spaces stay outside, since chat templates trim them."""
    opening, closing = edges(span)
    return _WORDS.sub(lambda words: opening + words[0] + closing, text)


def marked_ranges(text: str) -> list[tuple[str, int, int]]:
    """Return each marked span's name, start and end, in order, as places in the text without its marks."""
    starts, ranges = {}, []
    for earlier_marks, mark in enumerate(EDGE_MARK.finditer(text)):
        code, place = ord(mark[0]), mark.start() - earlier_marks
        if code < _FIRST_CLOSING:
            starts[SPANS[code - _FIRST_OPENING]] = place
        else:
            span = SPANS[code - _FIRST_CLOSING]
            ranges.append((span, starts[span], place))
    return ranges

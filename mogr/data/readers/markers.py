"""Keep a question's `<image N>` markers pointing at the right images when some of a row's are blank."""

import re
from collections.abc import Sequence
from itertools import count

from mogr.data.image import Image
from mogr.errors import MogrError

_MARKER = re.compile(r"<\s*image[\s_]*(\d{1,4})\s*>", re.IGNORECASE)
"""A marker as people type it. It is rewritten in the one spelling that prompts look for."""
_UNNUMBERED = re.compile(r"<image>|<img>")


def marked_numbers(texts: Sequence[str]) -> set[int]:
    """Return the numbers of the images that the texts' markers name."""
    return {int(number) for text in texts for number in _MARKER.findall(text)}


def renumbered(texts: Sequence[str], slots: Sequence[Image | None]) -> list[str]:
    """Return the texts with markers that count only the images that are there, from 1.

    Args:
        texts: A row's hint, question and options, in that order.
        slots: The row's images by their place in the table, with None for each blank.
    """
    filled = [place for place, image in enumerate(slots, 1) if image]
    if not (numbers := marked_numbers(texts)):
        # Many tables write a bare <image> for each image in turn.
        if len(filled) < 2 or sum(len(_UNNUMBERED.findall(text)) for text in texts) != len(filled):
            return list(texts)
        counter = count(1)
        return [_UNNUMBERED.sub(lambda _: f"<image {next(counter)}>", text) for text in texts]
    first = 0 if 0 in numbers else 1
    new = {place - 1 + first: number for number, place in enumerate(filled, 1)}
    if missing := numbers - new.keys():
        raise MogrError(f"the text refers to <image {min(missing)}>, and the row has no such image")
    return [_MARKER.sub(lambda marker: f"<image {new[int(marker[1])]}>", text) for text in texts]

"""Keeps the paths of the user's machine out of the files that get shared."""

import os
import re
from typing import Any

_PATH_START = re.compile(r"""(?:^|(?<=[\s"'`(\[{=:,]))/(?=[^\s/])""")


def without_paths(value: Any) -> Any:
    """Return the text, or the lists and dicts of text, with each absolute path cut down to its last part."""
    if isinstance(value, dict):
        return {without_paths(name): without_paths(each) for name, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(without_paths, value))
    if not isinstance(value, str):
        return value
    done = ""
    while start := _PATH_START.search(value):
        before, path = value[: start.start()], value[start.start() :]
        if not (cut := _folders_length(path)):  # Such as "/s", which is no path.
            before, cut = before + "/", 1
        done, value = done + before, path[cut:]
    return done + value


def _folders_length(text: str) -> int:
    """Return how many characters of the path at the start of `text` come before its last part."""
    length = 0
    for part in re.finditer(r"([^/\n]+)/+", text):
        if part.start() != (length or 1):
            break
        # A space ends the path, unless the machine has a folder of that name.
        rest = text[part.end() :]
        is_folder = not re.search(r"\s", part[1]) or os.access(text[: part.end()], os.F_OK)
        goes_on = re.match(r"[^\s/,;:)]*\w", rest) or _starts_with_a_folder(text[: part.end()], rest)
        if not (is_folder and goes_on):
            break
        length = part.end()
    return length


def _starts_with_a_folder(parent: str, text: str) -> bool:
    name, slash, _ = text.partition("/")
    return bool(slash) and os.access(parent + name, os.F_OK)

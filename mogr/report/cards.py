"""The README that goes with a robustness vector, a set of SAEs or a pool."""

import re
from pathlib import Path
from typing import Any

import jinja2

from mogr.paths import atomic_write
from mogr.report.publishing import without_paths

CARD = "README.md"


def write_card(package: str, folder: Path, metadata: dict[str, Any]) -> None:
    """Write a README from a template. Cards get published, so local files are named without their folders.

    Args:
        package: The package that holds the template, `card.md.jinja`.
        folder: The folder to write `README.md` into.
        metadata: The template's variables.
    """
    templates = jinja2.Environment(loader=jinja2.PackageLoader(package, ""), trim_blocks=True)
    templates.filters["plain"] = _plain
    card = templates.get_template("card.md.jinja").render(without_paths(metadata))
    with atomic_write(folder / CARD) as scratch:
        scratch.write_text(card + "\n", encoding="utf-8")


def _plain(text: object) -> str:
    """Return users' text on one line, escaped so that Markdown shows it as it is."""
    return re.sub(r"[\\`*\[\]<>|]", r"\\\g<0>", " ".join(str(text).split()))

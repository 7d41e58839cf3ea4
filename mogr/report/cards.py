"""The README that goes with a vector, a set of SAEs or a pool."""

import re
from pathlib import Path
from typing import Any

import jinja2

from mogr.paths import atomic_write
from mogr.report.publishing import without_paths

CARD = "README.md"


def write_card(package: str, folder: Path, metadata: dict[str, Any]) -> None:
    """From the package's own template. Cards get published, so they name local files by their last parts."""
    templates = jinja2.Environment(loader=jinja2.PackageLoader(package, ""), trim_blocks=True)
    templates.filters["plain"] = _plain
    card = templates.get_template("card.md.jinja").render(without_paths(metadata))
    with atomic_write(folder / CARD) as scratch:
        scratch.write_text(card + "\n", encoding="utf-8")


def _plain(text: object) -> str:
    """Users' text on one line, where it stays text."""
    return re.sub(r"[\\`*\[\]<>|]", r"\\\g<0>", " ".join(str(text).split()))

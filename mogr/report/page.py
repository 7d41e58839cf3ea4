"""A report's parts, shown in the terminal and written as one HTML file. Users' text stays text in both."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import jinja2
import rich.box
import rich.console
import rich.table

from mogr.data.image import Image
from mogr.data.item import Item, Media
from mogr.paths import written_whole

THUMBNAIL = (320, 320)


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    note: str = ""
    printed: bool = True
    """Whether the terminal shows it too."""


class Figure(NamedTuple):
    title: str
    uri: str
    note: str = ""


class Card(NamedTuple):
    item: Item
    marks: dict[str, int]
    """A few words to set beside an option, and that option's index."""
    figure: str = ""
    """A plot's URI."""


class Gallery(NamedTuple):
    title: str
    cards: Sequence[Card]
    note: str = ""


Section = Table | Figure | Gallery


@dataclass(frozen=True)
class Report:
    title: str
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    facts: dict[str, str] = field(default_factory=dict)

    def print(self) -> None:
        console = rich.console.Console(markup=False, highlight=False, emoji=False)
        if not console.is_terminal and not console.is_jupyter:
            console.width = 200
        for section in self.sections:
            if isinstance(section, Table) and section.printed and section.rows:
                table = rich.table.Table(*map(_printable, section.header), box=rich.box.SIMPLE_HEAD)
                for row in section.rows:
                    table.add_row(*map(_printable, row))
                console.print(f"\n{section.title}", style="bold")
                console.print(table)
        for note in self.notes:
            console.print(note, soft_wrap=True)

    def write(self, path: Path) -> None:
        templates = jinja2.Environment(loader=jinja2.PackageLoader("mogr.report", ""), autoescape=True)
        page = templates.get_template("page.html.jinja").render(vars(self), thumbnail=thumbnail)
        with written_whole(path) as scratch:
            scratch.write_text(page, encoding="utf-8")


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def thumbnail(media: Media) -> str:
    picture = media.load() if isinstance(media, Image) else media.load(1).pictures[0]
    picture.thumbnail(THUMBNAIL)
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=85)
    return data_uri("image/jpeg", encoded.getvalue())


def _printable(cell: object) -> str:
    return "".join(character if character.isprintable() else " " for character in str(cell))

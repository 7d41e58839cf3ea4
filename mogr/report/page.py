"""A report's parts, shown in the terminal and written as one HTML file. Users' text stays text in both."""

import base64
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple, TypeVar

import jinja2
import PIL.Image
import rich.box
import rich.console
import rich.table

from mogr.data.image import Image
from mogr.data.item import Item, Media
from mogr.paths import atomic_write
from mogr.report.cells import Cell, cell_parts, cell_text
from mogr.report.glossary import terms_in
from mogr.report.latex import tabular
from mogr.report.publishing import without_paths

THUMBNAIL, LARGE = (320, 320), (1280, 1280)
FRAMES_ACROSS = 3
"""A large card shows a video as a square of frames."""
PAGE_CHARACTERS, PAPER_CHARACTERS = 125, 90
"""About as many as fit across a table in the report, and in a paper."""


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    printed: bool = True
    """Whether the terminal shows it too."""

    def kinds(self) -> list[str]:
        """What each column holds: 'interval', 'number' or 'words'."""
        return [_kind(column) for column in zip(*self.rows, strict=True)]

    def wide(self, characters: int = PAGE_CHARACTERS) -> bool:
        """Whether it fits the page only with each interval under its value."""
        return (
            sum(3 + max(len(cell_text(cell)) for cell in column) for column in zip(*self.rows, strict=True))
            > characters
        )

    def latex(self) -> str:
        write = cell_parts if self.wide(PAPER_CHARACTERS) else cell_text
        rows = [list(map(write, row)) for row in self.rows]
        return tabular(self.header, rows, "".join("l" if kind == "words" else "r" for kind in self.kinds()))


class Figure(NamedTuple):
    title: str
    uri: str
    """Of the SVG. Empty if there was nothing to draw."""
    note: str = ""
    pdf: str = ""


class Card(NamedTuple):
    item: Item
    marks: dict[str, int]
    """A few words to set beside an option, and that option's index."""
    figure: str = ""
    """A plot's URI."""
    details: Mapping[str, str] = MappingProxyType({})
    """Named lines below the options."""
    heading: str = ""


class Gallery(NamedTuple):
    title: str
    cards: Sequence[Card]
    note: str = ""
    large: bool = False
    """One card to a row, with its picture at full size and its caption whole."""


Section = Table | Figure | Gallery


@dataclass(frozen=True)
class Report:
    title: str
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    metadata: dict[str, str] = field(default_factory=dict)
    finding: str = ""
    """The main result, in a sentence or two. The page and the printed summary open with it."""

    def print(self) -> None:
        console = rich.console.Console(markup=False, highlight=False, emoji=False)
        if not console.is_terminal and not console.is_jupyter:
            console.width = 200
        if self.finding:
            console.print(f"\n{_printable(self.finding)}", style="bold", soft_wrap=True)
        for section in self.sections:
            if isinstance(section, Table) and section.printed and section.rows:
                columns = (rich.table.Column(_printable(name), overflow="fold") for name in section.header)
                table = rich.table.Table(*columns, box=rich.box.SIMPLE_HEAD)
                for row in section.rows:
                    table.add_row(*map(_printable, row))
                console.print(f"\n{_printable(section.title)}", style="bold")
                console.print(table)
        images = [f"Images: {self.metadata['Images']}."] if "Images" in self.metadata else []
        for note in dict.fromkeys([*self.notes, *images]):
            console.print("\n".join(map(_printable, note.split("\n"))), soft_wrap=True)

    def write(self, path: Path) -> None:
        """Write the page. It gets shared, so it names local files by their last parts."""
        content = without_paths(vars(self)) | {"sections": list(map(_shareable, self.sections))}
        content["terms"] = terms_in(self._own_words())
        templates = jinja2.Environment(loader=jinja2.PackageLoader("mogr.report", ""), autoescape=True)
        helpers = {
            "cell_parts": cell_parts,
            "cell_text": cell_text,
            "data_uri": data_uri,
            "file_stem": _file_stem,
            "picture": _picture,
        }
        page = templates.get_template("page.html.jinja").render(content | helpers)
        with atomic_write(path) as scratch:
            scratch.write_text(page, encoding="utf-8", errors="replace")

    def _own_words(self) -> Iterator[str]:
        yield from (self.title, self.finding, *self.notes)
        for section in self.sections:
            if isinstance(section, Table) and not section.rows:
                continue
            yield from (section.title, section.note)
            if isinstance(section, Table):
                yield from section.header
                yield from (cell for row in section.rows for cell in row if isinstance(cell, str))


def _shareable(section: Section) -> Section:
    """The questions on a gallery's cards stay as their authors wrote them."""
    if isinstance(section, Table):
        return Table(*without_paths(list(section)))
    return section._replace(title=without_paths(section.title), note=without_paths(section.note))


def data_uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _picture(media: Media, large: bool) -> str:
    if isinstance(media, Image):
        picture = media.load()
    else:
        across = FRAMES_ACROSS if large else 1
        picture = _tiled(media.load(across**2).pictures, across)
    picture.thumbnail(LARGE if large else THUMBNAIL)
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=85)
    return data_uri("image/jpeg", encoded.getvalue())


def _tiled(frames: Sequence[PIL.Image.Image], across: int) -> PIL.Image.Image:
    width, height = frames[0].size
    gap = width // 50
    sheet = PIL.Image.new("RGB", (across * (width + gap) - gap, across * (height + gap) - gap), "white")
    for place, frame in enumerate(frames):
        sheet.paste(frame, (place % across * (width + gap), place // across * (height + gap)))
    return sheet


def _kind(column: Sequence[Cell]) -> str:
    if any(isinstance(cell, str) and cell for cell in column):
        return "words"
    return "interval" if any(len(cell_parts(cell)) > 1 for cell in column) else "number"


def _file_stem(title: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", title.lower().replace("'", "")))


def _printable(cell: Cell) -> str:
    return "".join(character if character.isprintable() else " " for character in cell_text(cell))


T = TypeVar("T")


def evenly_spaced(things: Sequence[T], most: int) -> list[T]:
    count = min(most, len(things))
    return [things[step * len(things) // count] for step in range(count)]

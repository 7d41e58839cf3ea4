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
from mogr.data.item import Item, MediaFile
from mogr.paths import atomic_write
from mogr.report.cells import Cell, as_number, cell_parts, cell_text
from mogr.report.glossary import terms_in
from mogr.report.latex import comments, shrunk_to_fit
from mogr.report.publishing import without_paths
from mogr.report.table_files import csv_text, latex_text

THUMBNAIL, LARGE = (320, 320), (1280, 1280)
MAX_PICTURES = 9
"""A small card shows at most this many of an item's images."""
FRAMES_ACROSS = 3
"""A large card shows a video as a square of frames."""
PAGE_CHARACTERS = 125
"""About this many characters fit across a table in the report."""
TABLES, FIGURES = "tables", "figures"
KINDS_OF_FILE = {"csv": "text/csv", "tex": "application/x-tex", "pdf": "application/pdf", "svg": "image/svg+xml"}

T = TypeVar("T")


class Table(NamedTuple):
    """A table of typed cells. One without rows is not shown.

    Args:
        title: The heading above the table.
        header: The name of each column.
        rows: The cells of each row. See `mogr.report.cells.Cell` for what a cell may hold.
        note: A line under the heading that says how to read the table.
        printed: Whether the terminal shows the table too.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    printed: bool = True

    def kinds(self) -> list[str]:
        """Return what each column holds: 'interval', 'number' or 'words'."""
        return [_kind(column) for column in zip(*self.rows, strict=True)]

    def wide(self) -> bool:
        """Return whether the table needs each interval under its value to fit on the page."""
        widths = (3 + max(len(cell_text(cell)) for cell in column) for column in zip(*self.rows, strict=True))
        return sum(widths) > PAGE_CHARACTERS

    def latex(self) -> str:
        """Return the table as LaTeX for the booktabs and graphicx packages, with its title and note as comments."""
        return comments([self.title, self.note]) + shrunk_to_fit(latex_text(self.header, self.rows))

    def csv(self) -> str:
        """Return the table as CSV, with numbers that are not rounded."""
        return csv_text(self.header, self.rows)

    def files(self) -> dict[str, bytes]:
        """Return the table's files, by their suffix."""
        # Excel reads a CSV file as UTF-8 only if it starts with the byte order mark.
        return {"csv": self.csv().encode("utf-8-sig", "replace"), "tex": self.latex().encode("utf-8", "replace")}


class Figure(NamedTuple):
    """A finished plot, as `mogr.report.plots.finished` makes it.

    Args:
        title: The heading above the plot.
        uri: The SVG as a data URI. It is empty if there was nothing to draw, and the figure is then not shown.
        note: A line under the heading that says how to read the plot.
        pdf: The same plot as a PDF's data URI, for readers to save.
    """

    title: str
    uri: str
    note: str = ""
    pdf: str = ""

    def files(self) -> dict[str, bytes]:
        """Return the figure's files, by their suffix."""
        uris = {"pdf": self.pdf, "svg": self.uri}
        return {suffix: base64.b64decode(uri.partition(",")[2]) for suffix, uri in uris.items() if uri}


class Card(NamedTuple):
    """One item as a gallery shows it: its pictures, caption, question and options.

    Args:
        item: The item to show.
        marks: Short tags to set beside options, each with the index of its option.
        figure: The data URI of a plot to show under the options.
        details: Further lines to show under the options, each under its name.
        heading: A heading for the card.
    """

    item: Item
    marks: dict[str, int]
    figure: str = ""
    details: Mapping[str, str] = MappingProxyType({})
    heading: str = ""


class Gallery(NamedTuple):
    """A grid of cards. One without cards is not shown.

    Args:
        title: The heading above the cards.
        cards: The cards, in order.
        note: A line under the heading that says which items these are.
        large: Whether to show one card to a row, with its picture at full size and its caption whole.
    """

    title: str
    cards: Sequence[Card]
    note: str = ""
    large: bool = False


Section = Table | Figure | Gallery


@dataclass(frozen=True)
class Report:
    """What a command shows of its results, both in the terminal and as one self-contained HTML page.

    The page ends with the definitions of the glossary's terms that occur in it.

    Args:
        title: The page's heading.
        sections: The tables, figures and galleries, in order. The terminal shows only the tables.
        notes: Sentences that a reader needs in order to interpret the figures.
        metadata: What was run, such as the model and the data, each under its name.
        finding: The main result, in a sentence or two. The page and the printed summary open with it.
    """

    title: str
    sections: Sequence[Section]
    notes: Sequence[str] = ()
    metadata: dict[str, str] = field(default_factory=dict)
    finding: str = ""

    def print(self) -> None:
        """Print the finding, the tables and the notes in the terminal."""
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
        """Write the page to `path`. Pages get shared, so local files are named without their folders."""
        content = without_paths(vars(self)) | {"sections": list(map(_shareable, self._shown_sections()))}
        content["terms"] = terms_in(self._own_words())
        templates = jinja2.Environment(loader=jinja2.PackageLoader("mogr.report", ""), autoescape=True)
        helpers = {
            "cell_parts": cell_parts,
            "cell_text": cell_text,
            "data_uri": data_uri,
            "file_stem": file_stem,
            "kinds_of_file": KINDS_OF_FILE,
            "max_pictures": MAX_PICTURES,
            "picture": _picture,
        }
        page = templates.get_template("page.html.jinja").render(content | helpers)
        with atomic_write(path) as scratch:
            scratch.write_text(page, encoding="utf-8", errors="replace")

    def save_sections(self, folder: Path) -> None:
        """Save the tables as CSV and LaTeX into `folder`/tables, and the figures as PDF and SVG into its figures."""
        for section in map(_shareable, self._shown_sections()):
            if not isinstance(section, Gallery):
                stem = Path(folder, TABLES if isinstance(section, Table) else FIGURES, file_stem(section.title))
                for suffix, content in section.files().items():
                    with atomic_write(stem.with_suffix(f".{suffix}")) as scratch:
                        scratch.write_bytes(content)

    def _shown_sections(self) -> list[Section]:
        return [section for section in self.sections if not _is_empty(section)]

    def _own_words(self) -> Iterator[str]:
        """Yield the text in which to look for terms, which leaves out the questions on the cards."""
        yield from (self.title, self.finding, *self.notes, *self.metadata.values())
        for section in self._shown_sections():
            yield from (section.title, section.note)
            if isinstance(section, Table):
                yield from section.header
                yield from (_words_of(cell) for row in section.rows for cell in row)
            elif isinstance(section, Gallery):
                yield from (tag for card in section.cards for tag in card.marks)


def _is_empty(section: Section) -> bool:
    if isinstance(section, Table):
        return not section.rows
    return not (section.uri if isinstance(section, Figure) else section.cards)


def _words_of(cell: Cell) -> str:
    """Return the cell's text. Brackets need the term "interval" defined, though the word is not in them."""
    number = as_number(cell)
    return f"{number} interval" if number and number.interval else cell_text(cell)


def _shareable(section: Section) -> Section:
    """Remove local paths from a section. The questions on a gallery's cards stay as their authors wrote them."""
    if isinstance(section, Table):
        return Table(*without_paths(list(section)))
    return section._replace(title=without_paths(section.title), note=without_paths(section.note))


def data_uri(kind: str, content: bytes) -> str:
    """Return a URI that embeds `content`, whose MIME type is `kind`."""
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _picture(media: MediaFile, large: bool) -> str:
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
    for index, frame in enumerate(frames):
        sheet.paste(frame, (index % across * (width + gap), index // across * (height + gap)))
    return sheet


def _kind(column: Sequence[Cell]) -> str:
    if any(isinstance(cell, str) and cell for cell in column):
        return "words"
    return "interval" if any(len(cell_parts(cell)) > 1 for cell in column) else "number"


def file_stem(title: str) -> str:
    """Return the name, without a suffix, under which the table or figure of this title is saved."""
    return "-".join(re.findall(r"[a-z0-9]+", title.lower().replace("'", "")))


def _printable(cell: Cell) -> str:
    return "".join(character if character.isprintable() else " " for character in cell_text(cell))


def evenly_spaced(things: Sequence[T], most: int) -> list[T]:
    """Return at most `most` of the things, taken at even steps from the whole sequence."""
    count = min(most, len(things))
    return [things[step * len(things) // count] for step in range(count)]

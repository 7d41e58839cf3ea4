"""The cells of one sheet of a workbook as they are seen: with formulas' values, merged cells and pictures."""

import warnings
import zipfile
from collections.abc import Iterator
from functools import partial
from typing import Any
from xml.etree.ElementTree import iterparse

from openpyxl.drawing.spreadsheet_drawing import SpreadsheetDrawing
from openpyxl.packaging.relationship import get_dependents, get_rels_path
from openpyxl.reader.drawings import find_images
from openpyxl.utils import get_column_letter, range_boundaries
from openpyxl.utils.units import DEFAULT_ROW_HEIGHT, EMU_to_pixels, points_to_pixels

from mogr.data.image import Image
from mogr.data.tables.cell_formats import shown_text
from mogr.data.tables.record import Embedded, UnreadableCell
from mogr.errors import MogrError

MAX_ROWS = 2**20
MAX_CELLS = 10_000_000

Grid = dict[int, dict[int, Any]]
"""The cells that are not empty, by row and then by column. Both count from 1."""


class Sheet:
    """One sheet, which openpyxl streams, since it would otherwise make a cell for each place in a range.

    Args:
        values: The sheet, from a workbook that was opened for its values.
        formulas: The same sheet, from one that was opened for its formulas.
        archive: The workbook's zip file.
        name: What messages call the sheet.
    """

    def __init__(self, values: Any, formulas: Any, archive: zipfile.ZipFile, name: str) -> None:
        self.values, self.formulas, self.archive, self.name = values, formulas, archive, name
        self._part: str = values._worksheet_path
        self._cells_seen = 0

    def grid(self) -> Grid:
        """Return the sheet's text and pictures. A cell that is merged over several rows stands in each of them."""
        grid = dict(self._rows())
        merged, heights = self._layout()
        for row, column, image in self._pictures(heights):
            cells = grid.setdefault(row, {})
            while isinstance(cells.get(column), str):  # A picture that starts over text belongs to no such column.
                column = max(cells) + 1
            cells[column] = Embedded((*cells.get(column, ()), image))
        last = max(grid, default=0)
        for column, top, _, bottom in merged:
            below = range(top + 1, min(bottom, last) + 1)
            self._count(len(below))
            if (cell := grid.get(top, {}).get(column)) is not None:
                for row in filter(grid.__contains__, below):
                    grid[row].setdefault(column, cell)
        return dict(sorted(grid.items()))

    def _rows(self) -> Iterator[tuple[int, dict[int, Any]]]:
        for sheet in (self.values, self.formulas):
            sheet.reset_dimensions()  # Programs write wrong ones.
        rows = zip(self.values.iter_rows(), self.formulas.iter_rows(values_only=True), strict=True)
        for number, (row, formulas) in enumerate(rows, 1):
            if number > MAX_ROWS:
                raise MogrError(f"{self.name} is past the limit of {MAX_ROWS:,} rows")
            self._count(len(row))
            written = ((column, cell) for column, cell in enumerate(row, 1) if formulas[column - 1] is not None)
            if cells := {column: text for column, cell in written if (text := self._text(cell))}:
                yield number, cells

    def _text(self, cell: Any) -> str:
        if cell.value is None:
            if cell.data_type != "n":
                return ""
            raise MogrError(
                f"{self.name}: the formula in {cell.coordinate} has never been computed; open the file in a spreadsheet"
                " program and save it"
            )
        if cell.data_type != "e" or cell.value == "#N/A":
            return shown_text(cell.value, cell.number_format or "")
        if cell.value == "#VALUE!" and any(name.startswith("xl/richData/") for name in self.archive.namelist()):
            raise MogrError(
                f"{self.name}: {cell.coordinate} seems to hold a picture inside the cell, which mogr cannot read. In"
                " Excel, choose Place over Cells for each picture, or give the pictures as files"
            )
        return UnreadableCell.of(cell.value, f"the cell {cell.coordinate} shows the error {cell.value}")

    def _count(self, cells: int) -> None:
        self._cells_seen += cells
        if self._cells_seen > MAX_CELLS:
            raise MogrError(f"{self.name} is past the limit of {MAX_CELLS:,} cells; save it as CSV UTF-8")

    def _layout(self) -> tuple[list[tuple[int, int, int, int]], dict[int, float]]:
        """The merged ranges and the rows' heights in points, which openpyxl does not give while it streams."""
        merged, heights = [], {}
        with self.archive.open(self._part) as file:
            for _, element in iterparse(file):
                if element.tag.endswith("}mergeCell"):
                    merged.append(range_boundaries(element.attrib["ref"]))
                elif element.tag.endswith("}row") and {"r", "ht"} <= element.attrib.keys():
                    heights[int(element.attrib["r"])] = float(element.attrib["ht"])
                element.clear()
        return merged, heights

    def _pictures(self, heights: dict[int, float]) -> list[tuple[int, int, Image]]:
        """Each picture with the row and column where it starts, from left to right."""
        if (links := get_rels_path(self._part)) not in self.archive.namelist():
            return []
        with warnings.catch_warnings(record=True, action="always") as lost:
            drawings = get_dependents(self.archive, links).find(SpreadsheetDrawing._rel_type)
            pictures = [picture for drawing in drawings for picture in find_images(self.archive, drawing.target)[1]]
        if causes := [each.message for each in lost if each.category is UserWarning and "read chart" not in str(each)]:
            raise MogrError(f"{self.name} has pictures that cannot be read ({causes[0]}); give them as files")
        placed = []
        for picture in pictures:
            if not (corner := getattr(picture.anchor, "_from", None)):
                raise MogrError(f"{self.name} has a picture that is tied to no cell; give the pictures as files")
            row, column = corner.row + 1, corner.col + 1
            height, offset = points_to_pixels(heights.get(row, DEFAULT_ROW_HEIGHT)), EMU_to_pixels(corner.rowOff)
            end = getattr(picture.anchor, "to", None)
            if end:
                overhang = EMU_to_pixels(end.rowOff) if end.row == corner.row + 1 else (end.row - corner.row) * height
            else:
                overhang = offset + EMU_to_pixels(picture.anchor.ext.cy) - height
            # A picture that was dropped by hand often starts at the foot of the row above its own.
            if offset > height / 2 and overhang > height - offset:
                row += 1
            label = f"at {get_column_letter(column)}{row} of {self.name}"
            placed.append(((row, column, corner.colOff), Image(label, partial(bytes, picture.ref.getvalue()))))
        return [(row, column, image) for (row, column, _), image in sorted(placed, key=lambda each: each[0])]

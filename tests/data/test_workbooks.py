"""A workbook must give the items that its CSV copy gives."""

import datetime
import io
import random
import zipfile

import openpyxl
import pytest
from openpyxl.drawing.image import Image as Picture
from openpyxl.drawing.spreadsheet_drawing import AnchorMarker, TwoCellAnchor

from mogr.data.tables import sheet, workbook
from mogr.data.tables.cell_formats import shown_text
from mogr.errors import MogrError

HEADER = ["Question", "A", "B", "Answer"]
ROW = ["Who?", "x", "y", "B"]


@pytest.fixture
def save(tmp_path):
    """Save sheets by name. `change` may edit the first, and `xml` replaces text in it as it is stored."""

    def save(change=None, xml=(b"", b""), **sheets):
        book = openpyxl.Workbook()
        book.remove(book.active)
        for name, rows in sheets.items():
            page = book.create_sheet(name)
            for row in rows:
                page.append(row)
        if change:
            change(book.worksheets[0])
        book.save(saved := io.BytesIO())
        with zipfile.ZipFile(saved) as old, zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                new.writestr(name, old.read(name).replace(*xml) if name.endswith("sheet1.xml") else old.read(name))
        return tmp_path / "t.xlsx"

    return save


def test_a_sheet_as_people_lay_it_out(save, write, load, tmp_path):
    rows = [["Quiz"], [], [None, "id", *HEADER], [None, 7.0, " Who? ", "007", 2.5, "A"], [], [None, 8, "When?"]]
    rows[-1] += [datetime.datetime(2024, 1, 2), True, "b"]
    path = save(Notes=[["By me"]], Quiz=rows, Empty=[])
    pool = load(path)
    assert pool.items == load(tmp_path).items
    clean = write("t.csv", "id,Question,A,B,Answer\n7,Who?,007,2.5,A\n8,When?,2024-01-02,TRUE,B\n")
    assert pool.items == load(clean).items == load(tmp_path).items
    assert pool.items[1].origin == f"{path}, sheet 'Quiz' row 6"
    assert "are not read: Notes" in pool.notes[0] and "is in row 3" in pool.notes[1]


@pytest.mark.parametrize(
    ("value", "form", "text"),
    [
        (3.0, "General", "3"),
        (0.1 + 0.2, "General", "0.3"),
        (6037747123, "General", "6037747123"),
        (2.5, "0.00", "2.50"),
        (2.5, "0", "3"),
        (7, "000", "007"),
        (0.25, "0%", "25%"),
        (-0.125, "0.0#%", "-12.5%"),
        (1234.5, '"$"#,##0.00_);[Red]\\("$"#,##0.00\\)', "$1,234.50"),
        (5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', "$5.00"),
        (5, "#,##0\\ [$€-407]", "5 €"),
        (5, '0 "kg"', "5 kg"),
        (1.5, "# ?/?", "1 1/2"),
        (1500, "0.00E+00", "1500"),
        (12, "@", "12"),
        (datetime.time(9, 30), "h:mm", "9:30"),
        (datetime.datetime(2024, 1, 2, 9, 30), "m/d/yy h:mm", "2024-01-02 09:30:00"),
    ],
)
def test_a_cell_is_the_text_that_it_shows(value, form, text):
    assert shown_text(value, form) == text


def test_any_number_format_gives_text():
    rng = random.Random(0)
    for _ in range(2000):
        form = "".join(rng.choices('0#,.%"\\_*[]$ ?/;E+x', k=rng.randrange(9)))
        assert any(map(str.isdigit, shown_text(rng.choice([0, -3, 0.004, 12.5, 9e14, 1e300]), form)))


def test_a_formula_gives_its_value_and_one_without_is_an_error(save, load):
    rows = [HEADER, ["Who?", "=1+1", "y", "A"]]
    with pytest.raises(MogrError, match="sheet 'Quiz': the formula in B2 has never been computed"):
        load(save(Quiz=rows))
    assert load(save(Quiz=rows, xml=(b"<v />", b"<v>2</v>"))).items[0].answer == "2"
    rows = [[*HEADER, "C"], [*ROW, '=""']]
    assert load(save(Quiz=rows, xml=(b'<c r="E2">', b'<c r="E2" t="str">'))).items[0].options == ("x", "y")


def test_a_cell_that_the_spreadsheet_has_spoilt_names_its_row(save, load):
    def typed_a_half(page):
        page["B2"].number_format = "d-mmm"

    with pytest.raises(MogrError, match=r"row 2: an option cannot be read: .* turned it into the date 2024-01-02"):
        load(save(typed_a_half, Quiz=[HEADER, ["?", datetime.date(2024, 1, 2), "y", "A"]]))
    with pytest.raises(MogrError, match="row 2: an option cannot be read: the cell C2 shows the error #REF!"):
        load(save(Quiz=[HEADER, ["?", "x", "#REF!", "A"]]))


def test_several_sheets_of_questions(save, load):
    path = save(new=[HEADER, ROW], old=[HEADER, ["Then?", *ROW[1:]]])
    with pytest.raises(MogrError, match=r"several sheets: new, old\. Name one with --subset"):
        load(path)
    with pytest.raises(MogrError, match="no sheet 'odd'; choose from new, old"):
        load(path, subset="odd")
    assert [item.question for item in load(path, subset="old").items] == ["Then?"]
    assert [item.extra["sheet"] for item in load(path, subset="all").items] == ["new", "old"]
    assert [item.split for item in load(save(Train=[HEADER, ROW], Test=[HEADER, ROW])).items] == ["train", "test"]


def test_pictures_and_merged_cells_belong_to_their_rows(save, load, png):
    def add_pictures(page):
        page.add_image(Picture(io.BytesIO(png(9))), "A1")
        page.add_image(Picture(io.BytesIO(png(1))), "E3")
        page.merge_cells("E3:E4")
        dropped_by_hand = TwoCellAnchor(_from=AnchorMarker(4, 0, 3, 170_000), to=AnchorMarker(5, 0, 4, 150_000))
        page.add_image(Picture(io.BytesIO(png(2))), dropped_by_hand)

    items = load(save(add_pictures, Quiz=[["Logo"], [*HEADER, "Figure"], ROW, ROW, ROW, ROW])).items
    assert [item.image and item.image.read() for item in items] == [png(1), png(1), png(2), None]


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ((b"<sheetData>", b"<sheetData>" + b" " * 2**21), "unpacks to more than the limit"),
        ((b"</sheetData>", b'<row r="3"><c r="XFD3"/></row></sheetData>'), "limit of 1,000 cells"),
        ((b"</sheetData>", b'<row r="99999999999"/></sheetData>'), "limit of 1,000 rows"),
        ((b"</sheetData>", b""), "not a readable .xlsx workbook"),
    ],
)
def test_a_huge_or_damaged_sheet_is_refused(xml, message, save, load, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_TEXT_BYTES", 2**20)
    monkeypatch.setattr(sheet, "MAX_CELLS", 1000)
    monkeypatch.setattr(sheet, "MAX_ROWS", 1000)
    with pytest.raises(MogrError, match=message):
        load(save(Quiz=[HEADER, ROW], xml=xml))

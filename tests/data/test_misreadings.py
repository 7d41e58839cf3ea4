"""Tables that could be read to a wrong result without a word."""

import base64

import pytest

from mogr.data.config import DataSettings
from mogr.data.load import load_checked_pool
from mogr.data.native import write_items
from mogr.data.readers.options import parse_list, without_labels
from mogr.errors import MogrError

ROW = {"question": "?", "options": ["x", "y", "z"], "answer": "A"}


def column(write, answers, options=("x", "y", "z")):
    return write("t.jsonl", [ROW | {"options": options, "answer": answer} for answer in answers])


@pytest.mark.parametrize(
    ("answers", "meaning"),
    [("AC", "the letter of"), ("02", "counted from 0"), ("13", "counted from 1"), ("xz", "the text of")],
)
def test_how_the_answers_were_read_is_said_once_for_all_files(answers, meaning, write, load, tmp_path):
    for name in ("a.jsonl", "b.jsonl"):
        write(name, [ROW | {"answer": answer} for answer in answers])
    pool = load(tmp_path)
    [note] = [note for note in pool.notes if note.startswith("Answers in the column 'answer'")]
    assert meaning in note and [item.answer for item in pool.items] == ["x", "z"] * 2


@pytest.mark.parametrize(("answer", "right"), [("7.0", "7"), (7.0, "7"), ("2.5", "2.50"), ("7,00", "7"), (12, "12.0")])
def test_a_number_matches_its_option_however_it_was_saved(answer, right, write, load):
    assert load(column(write, [answer], ["2.50", "7", "12.0"])).items[0].answer == right


def test_a_whole_column_of_decimal_commas_is_numbers(write, load):
    assert [item.answer for item in load(column(write, ["1,0", "3,0"])).items] == ["x", "z"]


def test_one_row_does_not_decide_where_a_long_column_counts_from(write, load):
    with pytest.raises(MogrError, match=r"'0' at .*line 101, which is not one-based, may be mistyped"):
        load(column(write, "12" * 50 + "0"))


def test_a_stray_position_is_skipped_only_when_asked(write, load):
    path = column(write, "012" * 20 + "3")
    with pytest.raises(MogrError, match=r"line 61: .*--answer-format zero-based --skip-broken"):
        load(path)
    assert [item.answer for item in load(path, skip_broken=True).items] == ["x", "y", "z"] * 20


def test_skipping_does_not_hide_a_wrong_answer_format(write, load):
    with pytest.raises(MogrError, match="20 of 60 rows cannot be used"):
        load(column(write, "012" * 20), answer_format="one-based", skip_broken=True)


def test_na_is_an_answer_where_it_is_an_option(write, load):
    assert load(column(write, ["NA"], ["EU", "NA"])).items[0].correct_index == 1


def test_rows_with_unusable_images_can_be_skipped(write, png):
    write("good.png", png())
    write("bad.png", "text")
    path = write("t.jsonl", [ROW | {"image": f"{name}.png"} for name in ("good", "bad", "bad", "absent")])
    with pytest.raises(MogrError, match="add --skip-broken"):
        load_checked_pool(DataSettings(data=path))
    pool = load_checked_pool(DataSettings(data=path, skip_broken=True))
    assert ([item.uid for item in pool.items], len(pool.skipped)) == (["1"], 3)
    assert pool.notes[-1].startswith("Skipped 3 rows: a missing or unusable image")


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("['x', 'y', None]", ["x", "y", None]),
        ("['x' 'y' nan nan]", ["x", "y", None, None]),
        ('["x", "y", NaN]', ["x", "y", None]),
        ("['None', 'nan']", ["None", "nan"]),
        ("[Some, None]", ["Some", "None"]),
        ("[1 2 30]", ["1", "2", "30"]),
        ("[np.int64(1), np.float64(2.5), np.float64(nan)]", ["1", "2.5", None]),
        ("[np.str_('f(x)'), \"np.abs(x)\"]", ["f(x)", "np.abs(x)"]),
        ("array(['x', 'y'], dtype=object)", ["x", "y"]),
    ],
)
def test_lists_as_pandas_and_numpy_print_them(text, options):
    assert parse_list(text) == options


def test_only_labels_are_taken_off():
    assert without_labels(["A.左", "B.右"]) == without_labels(["A、左", "B、右"]) == ["左", "右"]
    assert without_labels(["A.D. 70", "B.C. 70"]) == ["A.D. 70", "B.C. 70"]


def test_a_column_that_may_be_an_option_is_asked_about(write, load):
    with pytest.raises(MogrError, match=r"'Option 3 \(spare\)' may be one more option"):
        load(write("t.csv", "Question,Option 1,Option 2,Option 3 (spare),Answer\n?,x,y,z,A\n"))


@pytest.mark.parametrize(
    "cells",
    [
        {"mask": "a.png"},
        {"Figure": "not here.JPG"},
        {"Figure": "['absent.png']"},
        {"Figure": {"path": "absent.png", "bytes": None}},
        {"Figure": "https://example.org/a.png?size=2"},
        {"Figure": "clip.mp4"},
        {"Figure": "b.png", "image": "a.png"},
        {"image_id": 139},
    ],
)
def test_a_column_of_images_that_is_not_read_stops_the_run(cells, write, load, png):
    write("a.png", png())
    write("b.png", png(1))
    heading = next(iter(cells))
    path = write("t.jsonl", [ROW, ROW | cells])
    with pytest.raises(MogrError, match=f"line 2: the column '{heading}' holds .*--ignore-columns {heading} "):
        load(path, skip_broken=True)
    assert load(path, ignore_columns=heading.upper()).items[1].extra == {heading: cells[heading]}


def test_an_unread_column_of_base64_can_be_named_as_the_image(write, load, png):
    path = write("t.jsonl", [ROW | {"preview": base64.b64encode(png()).decode()}])
    with pytest.raises(MogrError, match=r"--columns '\{image: preview}'"):
        load(path)
    assert load(path, columns={"image": "preview"}).items[0].image.read() == png()


def test_the_record_of_where_an_image_came_from_is_no_second_image(write, load, png, tmp_path):
    write("a.png", png())
    sources = {"file": "a.png", "original": "scans/1.tif", "url": "https://example.org/a.png"}
    items = load(write("t.jsonl", [ROW | {"image": "a.png"} | sources])).items
    assert load(write_items(items, tmp_path / "out", copy_media=True)).items[0].extra == sources


def test_the_image_column_itself_can_be_ignored(write, load, tmp_path):
    items = load(write("t.jsonl", [ROW | {"image": "a.png"}]), ignore_columns="image").items
    assert items[0].image is None
    assert load(write_items(items, tmp_path / "out", copy_media=True)).items == items

import base64
import gzip
import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from mogr.data.config import DataSettings
from mogr.data.native import write_items
from mogr.data.tables import parquet
from mogr.errors import MogrError

CLEAN = "question,A,B,C,answer,image\nWho?,007,None,NA,A,img/a.png\nCafé?,2.50,no,,B,img/b.png\n"
SAVED_AS = {
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "headings": CLEAN.replace(
        "question,A,B,C,answer,image", " Question ,Option A,option-b,OptionC,Correct Answer,Image Path"
    ),
    "spaces": CLEAN.replace(",", " , "),
    "empty rows and columns": CLEAN.replace("\n", ",,\n,,,,,,,\n\n"),
    "title": 'Quiz; round 1,,,,,\n"By me, today"\n\n' + CLEAN,
    "backslashes": CLEAN.replace("/", "\\"),
    "joined files": CLEAN.replace("Café", CLEAN.split("\n")[0] + "\nCafé"),
}
ROW = {"question": "?", "options": ["x", "y"], "correct_index": 0}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_a_saved_spreadsheet_gives_the_same_items(text, write, load):
    items = load(write("saved.csv", text)).items
    assert [(item.options, item.answer) for item in items] == [(("007", "None", "NA"), "007"), (("2.50", "no"), "no")]
    assert items == load(write("clean.csv", CLEAN)).items


@pytest.mark.parametrize(
    ("name", "text"),
    [("t.csv", SAVED_AS["title"]), ("T.TSV", "\ufeff" + SAVED_AS["tabs"]), ("t.jsonl", json.dumps(ROW) + "\n")],
)
def test_a_gzipped_table_gives_the_same_items(name, text, write, load, tmp_path):
    zipped = write(f"{name}.gz", gzip.compress(text.encode()))
    alone, in_folder = load(zipped).items, load(tmp_path).items
    assert alone == load(write(name, text)).items
    assert in_folder == load(tmp_path).items  # Now beside its unpacked copy.


@pytest.mark.parametrize("damage", [lambda data: data[:-12], lambda data: data[:10] + b"\xff" * 9, gzip.decompress])
def test_a_damaged_gzip_file_is_named(damage, write, load):
    with pytest.raises(MogrError, match=r"t\.csv\.gz (is damaged|cannot be read)"):
        load(write("t.csv.gz", damage(gzip.compress(CLEAN.encode()))))


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "tsv", "parquet"])
@pytest.mark.parametrize(
    "options", [{"choices": ["cat", "it's, a dog"]}, {"option_1": "cat", "option_2": "it's, a dog"}]
)
def test_every_kind_of_file(suffix, options, write, load):
    [item] = load(write(f"t.{suffix}", [{"question": "?", **options, "answer": "B", "Source Name": "me"}])).items
    assert (item.options, item.correct_index, item.label) == (("cat", "it's, a dog"), 1, "text")
    assert item.extra == {"Source Name": "me"}


@pytest.mark.parametrize(
    "cell",
    [
        "['007' '2.50']",
        "[007, 2.50]",
        "007|2.50",
        "007\n2.50",
        "A. 007\nB. 2.50",
        ["(A) 007", "(B) 2.50"],
        {"B": "2.50", "A": "007"},
        {"text": ["007", "2.50"]},
    ],
)
def test_ways_to_list_options(cell, write, load):
    assert load(write("t.json", [{"question": "?", "choices": cell, "answer": "A"}])).items[0].options == (
        "007",
        "2.50",
    )


def test_json_numbers_keep_their_spelling(write, load):
    path = write("t.json", '{"question": "?", "options": [2.50, 1e3, 7, true], "correct_index": 1.0}\n' * 2)
    assert [(item.options, item.answer) for item in load(path).items] == [(("2.50", "1e3", "7", "true"), "1e3")] * 2


def answers(write, column, options=("x", "y", "z")):
    return write("t.jsonl", [{"question": "?", "options": options, "answer": answer} for answer in column])


@pytest.mark.parametrize(
    "column", [[1, 0], [2, 1, 3], ["2.0", "1.0", "3.0"], ["b", "(A)"], ["B. y", "A."], ["y", " X"]]
)
def test_the_whole_column_settles_how_answers_are_read(column, write, load):
    assert [item.answer for item in load(answers(write, column), limit=2).items] == ["y", "x"]


@pytest.mark.parametrize(
    ("column", "options", "by_format"),
    [
        ([1, 2], "xyz", {"zero-based": "y", "one-based": "x"}),
        (["A"], "BA", {"letter": "B", "text": "A"}),
        ([3], "321", {"one-based": "1", "text": "3"}),
    ],
)
def test_an_ambiguous_column_asks(column, options, by_format, write, load):
    path = answers(write, column, list(options))
    with pytest.raises(MogrError, match="line 1.*" + " or ".join(f"--answer-format {form}" for form in by_format)):
        load(path)
    assert {form: load(path, answer_format=form).items[0].answer for form in by_format} == by_format


def test_answer_formats_that_agree_need_no_question(write, load):
    assert load(answers(write, ["B"], ["A", "B"])).items[0].correct_index == 1


def test_columns_can_be_mapped(write, load):
    path = write("t.csv", "Frage;question;ja;nein;label\nWie?;How?;x;y;B\n")
    [item] = load(path, columns={"question": "frage", "options": "ja,nein", "answer": "label"}).items
    assert (item.question, item.options, item.answer, item.extra) == (
        "Wie?",
        ("x", "y"),
        "y",
        {"original_question": "How?"},
    )
    with pytest.raises(MogrError, match="no column 'key' to read as answer; its columns are Frage"):
        load(path, columns={"answer": "key"})


def test_the_first_row_may_lack_a_field(write, load):
    pool = load(write("t.jsonl", [{"question": "?", "options": ["x", "y"]}, ROW]))
    assert (pool.format, len(pool.items), pool.skipped[0].reason) == ("native", 1, "no answer")


def test_rows_left_out_are_counted_with_their_reason(write, load):
    pool = load(write("t.csv", "question,A,B,answer\nOpen?,,,Paris\nBlank?,x,y,\nGood?,x,y,A\nShort?,x,y\n"))
    assert [(row.origin[-6:], row.reason) for row in pool.skipped] == [
        ("line 2", "not multiple-choice"),
        ("line 3", "no answer"),
        ("line 5", "no answer"),
    ]
    assert pool.notes[1].startswith("Skipped 2 rows: no answer")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", [ROW, {**ROW, "correct_index": 2}], "line 2: the answer '2' is out of range.* 0 to 1"),
        ("t.jsonl", [{**ROW, "correct_index": True}], "line 1: the answer 'true'"),
        ("t.jsonl", [{**ROW, "uid": "u"}] * 2, "line 2 .*repeated.*line 1"),
        ("t.jsonl", [{**ROW, "options": ["x", "", "y"]}], "line 1: an option before the last is empty"),
        ("t.jsonl", [{**ROW, "options": "x, y"}], "line 1: options must be a list"),
        ("t.jsonl", [{**ROW, "options": ["x"] * 27}], "line 1.*2 to 26 options"),
        ("t.jsonl", [{**ROW, "question": " "}], "line 1: the question is empty"),
        ("t.jsonl", [{**ROW, "label": "cat"}], "line 1.*label must be"),
        ("t.jsonl", [{**ROW, "video": "v.mp4", "start": "1:30"}], "line 1: start must be a number of seconds"),
        ("t.jsonl", [{**ROW, "image": "/9j/" + "A" * 99 + "!"}], "line 1: the image's base64 is damaged"),
        ("t.jsonl", json.dumps(ROW) + '\n\n{"question": ', "line 3: not valid JSON"),
        ("t.jsonl", '{"question": "a", "question": "b"}', "line 1.*'question' is given twice"),
        ("t.jsonl", "[1]", "line 1: a row must be an object"),
        ("t.jsonl", "", "has no rows"),
        ("t.csv", "question,A,B,answer\n?,x,y,0\n?,x,y,2\n", "line 3.*read as zero-based, like the one at .*line 2"),
        ("t.csv", "question,A,B,answer\nA, or b?,x,y,A\n", "line 2: 5 cells under 4 headings"),
        ("t.csv", 'question,A,B,answer\n"Open,x,y,A\n?,x,y,A\n', "line 2: unexpected end of data"),
        ("t.csv", "question,A,B,D,answer\n?,x,y,z,A\n", "missing between 'B' and 'D'"),
        ("t.csv", "question,A,A,answer\n?,x,y,A\n", "two columns named 'A'"),
        ("t.csv", "question,A,B\n?,x,y\n", "no answer column"),
        ("t.csv", "question,first,second,answer\n?,x,y,A\n", "no options.*--columns"),
        ("t.csv", "text;A;B\n?;x;y\n", "no question column .its columns are text, A, B"),
        ("t.csv", CLEAN.encode("cp1252"), "not UTF-8"),
        ("t.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("t.xlsx", b"PK", "damaged, protected by a password, or not an .xlsx"),
        ("t.xls", b"PK", "save a spreadsheet as .xlsx"),
        ("t.parquet", b"text", "not a readable Parquet file"),
    ],
)
def test_bad_input_names_the_file_the_row_and_the_cause(name, content, message, write, load):
    with pytest.raises(MogrError, match=f"{name}.*{message}"):
        load(write(name, content))


def test_the_limit_counts_rows_that_pass_the_filters(write, load):
    rows = [{**ROW, "split": split, "domain": domain} for split in ("train", "Validation", "dev") for domain in "ab"]
    path = write("t.jsonl", rows)
    assert [item.uid for item in load(path, split="valid", domains=["b"]).items] == ["4", "6"]
    assert [item.uid for item in load(path, split="val", limit=3).items] == ["3", "4", "5"]
    with pytest.raises(MogrError, match="no item whose domain is 'c'; it has: a, b"):
        load(path, domains=["a", "c"])


def test_the_drawn_pool_is_filtered_like_any_other(load):
    pool = load("drawn", split="validation", limit=3)
    assert (pool.format, [item.split for item in pool.items]) == ("drawn", ["val"] * 3)


@pytest.mark.parametrize(
    "settings", [{"limit": 0}, {"domains": []}, {"answer_format": "guess"}, {"data": " "}, {"media_kind": "gif"}]
)
def test_settings_are_checked(settings):
    with pytest.raises(MogrError, match=next(iter(settings))):
        DataSettings(**settings)


@pytest.mark.parametrize("group_rows", [7, 1000])
@pytest.mark.parametrize("wrap", [bytes, lambda content: {"bytes": content, "path": None}], ids=["bytes", "hub"])
def test_embedded_images_come_in_any_order_on_any_thread(wrap, group_rows, write, load, png):
    rows = [{**ROW, "image": wrap(png(n)) if n != 3 else None} for n in range(60)]
    items = load(write("t.parquet", rows, row_group_size=group_rows)).items
    assert items[3].image is None
    order = random.Random(0).choices([n for n in range(60) if n != 3], k=200)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: items[n].image.read(), order)) == [png(n) for n in order]


def test_loading_parquet_reads_no_image_bytes(write, load, png, monkeypatch):
    asked, stream = [], parquet._stream
    monkeypatch.setattr(parquet, "_stream", lambda *args: asked.extend(args[2]) or stream(*args))
    image = {"bytes": png(), "path": None}
    pool = load(write("t.parquet", [{**ROW, "image": image, "mask": image}]), ignore_columns="mask")
    assert set(asked) == {*ROW, "image.path", "mask.path"}
    assert "'mask' is not read" in pool.notes[0]


def test_a_data_uri_is_an_image(write, load, png):
    path = write("t.jsonl", [{**ROW, "image": "data:image/png;base64," + base64.b64encode(png()).decode()}])
    assert load(path).items[0].image.read() == png()


def test_json_lines_need_no_heavy_library(write):
    script = (
        "import sys; from mogr.data.load import DataSettings, load_pool;"
        f"load_pool(DataSettings(data={str(write('t.jsonl', [ROW]))!r})); load_pool(DataSettings());"
        "print(sorted({'av', 'datasets', 'huggingface_hub', 'pandas', 'pyarrow', 'torch'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Question,A,B,C,Correct Index\n?,x,y,z,1\n?,x,y,z,2\n", "no row settles which"),
        ("question,A,B,C,correct_index,Answer\n?,x,y,z,1,x\n", "line 2: the columns .* give different answers"),
        ("question,A,B,Answer,Correct Answer\n?,x,y,A,x\n?,x,y,A,B\n", "line 3: .*{answer: Correct Answer}"),
    ],
)
def test_a_doubtful_answer_column_is_asked_about(text, message, write, load):
    with pytest.raises(MogrError, match=message):
        load(write("t.csv", text))


@pytest.mark.parametrize(
    "row",
    [
        {"question": "?", "A": "x", "B": "y", "Correct Index": 2},
        {"question": "?", "choices": {"label": ["B", "A"], "text": ["y", "x"]}, "answer": "B"},
        {"question": "?\nA. x\nB. y\nAnswer with the letter.", "answer": "B"},
        {"index": 1, "question": "?", "A": "A. x", "B": "B. y", "answer": "B"},
        {"index": 1, "question": "?", "A": "x", "B": "y", "C": "nan", "answer": "B"},
    ],
)
def test_rows_that_are_easily_misread(row, write, load):
    (item,) = load(write("t.jsonl", [row])).items
    assert (item.options, item.answer) == (("x", "y"), "y")


def test_half_an_emoji_is_refused_in_a_prompt_and_kept_elsewhere(write, load, tmp_path):
    with pytest.raises(MogrError, match="line 1: caption holds half"):
        load(write("t.jsonl", [ROW | {"caption": "cut \ud83d"}]))
    items = load(write("t.jsonl", [ROW | {"note": "cut \ud83d"}])).items
    assert load(write_items(items, tmp_path / "copy", copy_media=True)).items == items

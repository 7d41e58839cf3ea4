"""Each benchmark, on its real files where there are any and otherwise on rows built to its description."""

import base64
import csv
import json
from collections import Counter

import pyarrow.parquet as pq
import pytest

from mogr.data.media import check_media
from mogr.errors import MogrError


def reasons(pool):
    return Counter(row.reason for row in pool.skipped)


def squeezed(text):
    return "".join(text.split())


def test_every_mmstar_row_can_be_written_back_as_published(shared, load):
    path = shared / "data/mmstar/mmstar.parquet"
    pool, rows = load(path), pq.read_table(path).to_pylist()
    assert (pool.format, len(pool.items)) == ("mmstar", 742)
    for item, row in zip(pool.items, rows, strict=True):
        assert any(
            squeezed(row["question"]).endswith(squeezed(separator.join(map(form.format, "ABCD", options))))
            for form, separator in (("{}: {}", ", "), ("({}) {}", "\n"))
            for options in (item.options, (*item.options, "nan", "nan"))
        )
        assert item.options[-1] != "nan"
        assert item.question in row["question"]
        assert not any(word in item.question for word in ("Options:", "Choices:", "Please answer the question"))
        assert ("ABCD"[item.correct_index], item.extra["category"]) == (row["answer"], row["category"])
        assert item.image.read() == row["image"]["bytes"]
    by_uid = {item.uid: item for item in pool.items}
    assert by_uid["268"].answer == "nan"
    assert by_uid["855"].options == ("A", "B", "C")


def test_nextqa(shared, load):
    path = shared / "data/nextqa/val.csv"
    pool, rows = load(path), list(csv.DictReader(path.read_text().splitlines()))
    assert (pool.format, len(pool.items)) == ("nextqa", 4996)
    assert [item.answer for item in pool.items] == [row[f"a{row['answer']}"].strip() for row in rows]
    assert {(len(item.options), item.split) for item in pool.items} == {(5, "val")}
    with pytest.raises(MogrError, match="569 of 570"):
        check_media(pool.items)
    assert len(load(path.with_name("val_with_video.csv")).items[0].video.load(2).pictures) == 2


def test_nextqa_with_a_flat_folder_and_nextgqa(write, load):
    row = {"frame_count": 9, "question": "why", "qid": 1, "type": "CW", **{f"a{n}": f"o{n}" for n in range(5)}}
    video = write("videos/6037747123.mp4", b"")
    for table in (
        write("a.parquet", [{**row, "video": 6037747123, "answer": 3}]),
        write("b.csv", [{**row, "video_id": 6037747123, "answer": "o3"}]),
    ):
        [item] = load(table, media_root=video.parent).items
        assert (item.uid, item.answer, item.video.path, item.extra["category"]) == ("6037747123-1", "o3", video, "CW")


def test_aokvqa(shared, load):
    rows = json.loads((shared / "data/aokvqa/aokvqa_v1p0_val.json").read_text())
    pool = load(shared / "data/aokvqa")
    assert [(item.uid, item.answer) for item in pool.items] == [
        (row["question_id"], row["choices"][row["correct_choice_idx"]]) for row in rows
    ]
    assert all(item.image.path.is_file() for item in pool.items)


def test_a_test_split_without_answers_says_so(write, load):
    row = {"split": "test", "image_id": 1, "question_id": "x", "question": "?", "choices": ["a", "b"]}
    with pytest.raises(MogrError, match=r"no usable question.*Skipped 1 row: no answer"):
        load(write("aokvqa_v1p0_test.json", [{**row, "difficult_direct_answer": False}]))


def test_race_passages_become_captions(shared, load):
    passages = [json.loads(path.read_text()) for path in sorted((shared / "data/race").rglob("*.txt"))]
    pool = load(shared / "data/race", subset="high", split="test")
    assert [(item.caption, list(item.options), "ABCD"[item.correct_index], item.label) for item in pool.items] == [
        (passage["article"], options, answer, "text")
        for passage in passages
        for options, answer in zip(passage["options"], passage["answers"], strict=True)
    ]


def test_mctest_in_the_hub_columns_of_race(shared, load):
    items = load(shared / "data/mctest/mc500.jsonl").items
    assert (len(items), items[1].uid, items[0].answer) == (600, "mc500.test.0-2", "1")


def test_seed_bench(shared, load):
    image, whole, seconds, frames = load(shared / "data/rows/SEED-Bench.sample.json").items
    assert (image.answer, image.image.path.name) == ("One", "1454426_2591111986")
    assert image.extra["category"] == "Instances Counting"
    assert [(item.video.start, item.video.end) for item in (whole, seconds, frames)] == [
        (None, None),
        (648, 658),
        (18 / 15, 166 / 15),
    ]


def test_seed_bench_from_the_hub_has_lists_of_images(write, load, png):
    row = {"question": "?", "choice_a": "x", "choice_b": "y", "answer": "B", "data_id": "d", "question_type_id": 1}
    rows = [
        {
            **row,
            "question_id": kind,
            "data_type": kind,
            "image": [{"bytes": png(n), "path": None} for n in range(count)],
        }
        for kind, count in (("video", 8), ("image", 1))
    ]
    pool = load(write("test.parquet", rows))
    assert [[image.read() for image in item.images] for item in pool.items] == [list(map(png, range(8))), [png(0)]]


def test_the_second_seed_bench_marks_where_its_images_go(write, load, png):
    files = [write(f"SEED-Bench-image/{name}.png", png()) for name in "ab"]
    row = {"question_id": "1", "question": "<img> or", "choice_a": "<img>", "choice_b": "y", "answer": "B"}
    row |= {"data_id": ["a", "b.png"], "data_type": "Interleaved Image", "question_type_id": 23}
    [item] = load(write("SEED-Bench_v2.json", [row])).items
    assert (item.question, item.options[0], [image.path for image in item.images]) == (
        "<image 1> or",
        "<image 2>",
        files,
    )


def test_star(shared, load):
    [item] = load(shared / "data/rows/STAR_val.sample.json").items
    assert (item.correct_index, item.answer, item.extra["category"]) == (2, "The clothes.", "Interaction")
    assert (item.video.path.name, item.video.start, item.video.end) == ("6H78U.mp4", 11.1, 19.6)


def test_realworldqa(shared, load, write):
    text = (shared / "data/rows/realworldqa.jsonl").read_text()
    more = [
        {"question": "How many?\nPlease answer directly with a single word or number.", "answer": "0"},
        {
            "question": "Slope?\nA Uphill\nB Downhill\nPlease answer directly with only the letter.",
            "answer": "Downhill",
        },
    ]
    pool = load(write("rows.jsonl", text + "\n".join(map(json.dumps, more))))
    assert [item.answer for item in pool.items] == [
        "Right",
        "2 cars",
        "2",
        "Left to right",
        "Yellow",
        "Left side",
        "Downhill",
    ]
    assert pool.items[4].question == "What color is the fire hydrant ahead?"
    assert reasons(pool) == {"not multiple-choice": 1}


def test_mmbench_rotations_are_dropped_and_counted(shared, load):
    path = shared / "data/rows/mmbench_dev_text.tsv"
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    pool = load(path, split="dev")
    assert {item.uid: item.answer for item in pool.items} == {
        row["index"]: row[row["answer"]] for row in rows if int(row["index"]) < 10**6
    }
    assert reasons(pool) == {"a rotation of an earlier row": len(rows) - len(pool.items)}
    assert "Skipped 109 rows" in pool.notes[0]


def test_mmbench_from_the_hub_writes_nan_for_nothing(write, load, png):
    row = {"index": 1, "question": "?", "hint": "nan", "A": "B", "B": "A", "C": "nan", "D": "nan", "answer": "B"}
    pool = load(write("dev.parquet", [{**row, "L2-category": "x", "image": {"bytes": png(), "path": None}}]))
    assert (pool.format, [(item.options, item.answer, item.hint) for item in pool.items]) == (
        "mmbench",
        [(("B", "A"), "A", None)],
    )


def test_vlmevalkit_rows_borrow_images(write, load, png):
    small, large = png(1), png(2) + bytes(200_000)
    first, second = (base64.b64encode(content).decode() for content in (small, large))
    images = {
        "a": "c",
        "b": first,
        "c": second,
        "d": "b",
        "e": str([first, second]),
        "f": "e",
        "g": str([first]),
        "h": "",
    }
    rows = [
        {"index": index, "question": "two\nlines", "A": "None", "B": "NA", "C": "", "answer": "B", "image": cell}
        for index, cell in images.items()
    ]
    pool = load(write("Bench.tsv", rows))
    assert {item.uid: [image.read() for image in item.images] for item in pool.items} == {
        "a": [large],
        "b": [small],
        "c": [large],
        "d": [small],
        "e": [small, large],
        "f": [small, large],
        "g": [small],
        "h": [],
    }
    assert {item.options for item in pool.items} == {("None", "NA")}
    with pytest.raises(MogrError, match="line 2: the image 'c' is neither"):
        load(write("Bench.tsv", rows[:1]))


def test_vlmevalkit_image_paths_and_groups(write, load, png):
    image = write("images/Bench/1.png", png())
    row = {"g_index": 7, "question": "?", "A": "x", "B": "y", "answer": "A", "image_path": "['1.png']"}
    pool = load(write("Bench.tsv", [{"index": 1, **row}, {"index": 2, **row}]))
    assert ([item.image.path for item in pool.items], len(pool.skipped)) == ([image], 1)


def test_scienceqa(write, load, png):
    row = {"question": "?", "choices": ["1", "2", "3"], "answer": 1, "hint": "", "lecture": "l", "solution": "s"}
    rows = [{**row, "image": None}, {**row, "hint": "Look.", "image": {"bytes": png(), "path": None}}]
    path = write("test.parquet", rows)
    assert [(item.label, item.hint, item.answer) for item in load(path).items] == [
        ("text", None, "2"),
        ("vision", "Look.", "2"),
    ]
    assert [item.uid for item in load(path, media_kind="image").items] == ["2"]
    image = write("images/test/5/image.png", png())
    assert (
        load(write("problems.json", {"5": {**row, "image": "image.png", "split": "test"}})).items[0].image.path == image
    )


def test_video_mme(write, load):
    video = write("data/fFj.MP4", b"")
    row = {
        "duration": "short",
        "domain": "Knowledge",
        "sub_category": "s",
        "task_type": "Counting",
        "question": "?",
        "answer": "B",
    }
    options = ["A. One.", "B. Two."]
    hub = {**row, "video_id": "001", "videoID": "fFj", "question_id": "001-1", "options": options}
    kit = {**row, "index": 0, "video": "fFj", "video_path": "./data/fFj.MP4", "candidates": str(options)}
    for path in (write("test.parquet", [hub]), write("Video-MME.tsv", [kit])):
        [item] = load(path).items
        assert (item.options, item.answer, item.video.path, item.domain) == (
            ("One.", "Two."),
            "Two.",
            video,
            "Knowledge",
        )

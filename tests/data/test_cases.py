"""The small files in ../shared/cases, each of which stands for a kind of fault."""

import json

import PIL.Image
import pytest

import mogr
from mogr.cli import main
from mogr.data.config import DataSettings
from mogr.data.load import load_checked_pool
from mogr.errors import MogrError


@pytest.fixture
def case(shared):
    return lambda name, **settings: load_checked_pool(DataSettings(data=shared / "cases" / name, **settings))


def answers(pool):
    return [item.answer for item in pool.items]


def test_counts_saved_as_floats_are_asked_about(case):
    name = "tables/spreadsheets/counts-as-floats.csv"
    with pytest.raises(MogrError, match=r"'3.0' means '4' if one-based, or '3' if text"):
        case(name)
    pool = case(name, answer_format="text")
    assert answers(pool) == ["3", "4", "1"]
    assert "Answers in the column 'Answer' were read as the text of the right option." in pool.notes


@pytest.mark.parametrize("skip_broken", [False, True])
def test_one_mistyped_count_is_asked_about_and_named(case, skip_broken):
    name = "tables/spreadsheets/counts-one-typo.csv"
    with pytest.raises(MogrError, match=r"'1' at .*line 4, which is not text, may be mistyped.*--answer-format text"):
        case(name, skip_broken=skip_broken)
    assert answers(case(name, answer_format="text", skip_broken=True)) == ["3", "4"]


@pytest.mark.parametrize(
    ("name", "options"),
    [("optional-fourth", ("a1", "b1", "c1", "d1")), ("nan-padding", ("x", "y")), ("numpy-strings", ("x", "y", "z"))],
)
def test_a_spreadsheets_options(case, name, options):
    [item] = case(f"tables/spreadsheets/{name}.csv").items
    assert (item.options, item.correct_index) == (options, 1)


def test_chinese_labels_are_taken_off(case):
    pool = case("tables/chinese-labels/MME_RealWorld_CN.json", columns={"question": "Text"})
    assert [(item.options, item.answer) for item in pool.items] == [(("左边", "右边", "上面"), "右边")] * 3


def test_either_copy_of_the_answer_is_right_and_context_is_no_hint(case):
    pool = case("tables/repeated-answer/train.jsonl")
    assert [pool.items[0].is_right(index) for index in range(4)] == [False, True, False, True]
    assert [item.hint for item in pool.items] == [None, None]
    assert any("--columns '{hint: context}'" in note for note in pool.notes)
    assert case("tables/repeated-answer/train.jsonl", columns={"hint": "context"}).items[1].hint == "The answer is a."


def test_mmmu_has_every_image_in_its_place(case):
    pool = case("tables/mmmu/validation.parquet")
    assert [(item.uid, item.answer, len(item.images)) for item in pool.items] == [
        ("validation_Art_1", "red", 1),
        ("validation_Art_2", "<image 2>", 3),
    ]
    [green] = pool.items[1].images_in(pool.items[1].answer)
    red, level, blue = green.load().getpixel((0, 0))
    assert level > max(red, blue)
    assert [row.reason for row in pool.skipped] == ["an open-ended question"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mmmu-pro/data.jsonl", [("a_1.png", 4, "red"), ("b_1.png", 4, "green")]),
        ("mmvp/Questions.csv", [("1.jpg", 2, "Open"), ("2.jpg", 2, "Shut")]),
    ],
)
def test_questions_get_their_images(case, name, expected):
    items = case(f"tables/{name}").items
    assert [(item.image.path.name, len(item.options), item.answer) for item in items] == expected


@pytest.mark.parametrize(
    ("name", "place", "kept"),
    [
        ("misspelt-answer/1_plotQA.json", "row 2", ["Red", "Blue"]),
        ("nested-options/rows.jsonl", "line 2", ["North"]),
        ("spreadsheets/two-answers.csv", "line 3", ["a1"]),
    ],
)
def test_a_bad_row_names_the_flag_that_skips_and_counts_it(name, place, kept, shared, tmp_path, capsys):
    path = shared / "cases/tables" / name
    with pytest.raises(MogrError, match=f"{place}: .* add --skip-broken"):
        mogr.convert(data=path, out=tmp_path)
    assert main(["convert", "--data", str(path), "--out", str(tmp_path), "--skip-broken"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("Skipped 1 row") == printed.count("Answers in the column") == 1
    assert [item.answer for item in mogr.load_items(data=tmp_path)] == kept
    assert json.loads((tmp_path / "skipped.jsonl").read_text())["origin"].endswith(place)


def test_na_is_no_answer(case):
    pool = case("tables/answer-na/meta.jsonl")
    assert (answers(pool), [row.reason for row in pool.skipped]) == (["Points", "Waves"], ["no answer"])


def test_the_good_frames_around_a_bad_packet_are_used(case):
    whole, damaged = (item.video.load(40) for item in case("media/one-bad-packet/questions.jsonl").items)
    assert len(set(whole.times)) == 40
    assert len(set(damaged.times)) == 39 and set(damaged.times) < set(whole.times)
    assert damaged.pictures[0] == whole.pictures[0]


def test_a_large_colour_profile_is_read_and_not_passed_on(case):
    [item] = case("media/large-colour-profile/questions.jsonl").items
    picture = item.image.load()
    assert picture.size == (64, 48) and "icc_profile" not in picture.info
    assert picture.tobytes() == PIL.Image.open(item.image.path).tobytes()

import json

import pytest

import mogr
from mogr import Item, MogrError
from mogr.data.wording import asks_for_the_false, is_about_other_options, option_form
from mogr.easy_options.ground_attack.candidates import Candidates
from mogr.easy_options.ground_attack.duplicate_filter import DuplicateFilter
from mogr.easy_options.ground_attack.mining import mine
from mogr.easy_options.ground_attack.stage_files import read_candidates, read_captions

pytestmark = pytest.mark.usefixtures("no_stored_replies")


def item(question, *options, uid="0"):
    return Item(uid=uid, question=question, options=options, correct_index=0)


@pytest.mark.parametrize(
    ("answer", "same", "different"),
    [
        ("Two", ["2", "two.", "2.0"], ["Three", "-2", "20", "2.5"]),
        ("the couch", ["A couch", "sofa", "a couch by the big window"], ["chair"]),
        ("A man is riding a horse.", ["a man rides a horse"], ["A dog is asleep."]),
        ("25°", ["25 °"], ["35°", "52°"]),
        ("Team A", ["team a"], ["Team B"]),
        ("1,000", ["1000"], ["100"]),
    ],
)
def test_the_duplicate_filter_drops_rewordings_of_the_answer(encoder, answer, same, different):
    candidates = Candidates(item("?", answer, "other"))
    assert DuplicateFilter(encoder, 0.8).add([candidates], [[*same, *different]]) == [different]
    assert candidates.dropped == dict.fromkeys(same, "repeats the answer")


def test_the_duplicate_filter_remembers_and_trusts_the_authors_options(encoder):
    candidates, duplicates = (
        Candidates(item("?", "The cat is on the bed", "The cat is under the bed")),
        DuplicateFilter(encoder, 0.8),
    )
    duplicates.add([candidates], [["The cat is under the bed", "a red car", "None of the above", "?!", "long " * 99]])
    assert duplicates.add([candidates], [["a red car", "The car is red", "a tall tree"]]) == [["a tall tree"]]
    assert candidates.texts == ["The cat is under the bed", "a red car", "a tall tree"]
    assert candidates.dropped["The car is red"] == "repeats another candidate"


def test_wording():
    groups = [
        ["3", "-1.5", "1,000"],
        ["25°"],
        ["3 m", "0.5 m"],
        ["Yes", "no."],
        ["Two"],
        ["B"],
        ["b"],
        ["ox", "a red car"],
    ]
    forms = [{option_form(text) for text in group} for group in groups]
    assert all(len(each) == 1 for each in forms) and len(set.union(*forms)) == len(groups)
    assert all(map(is_about_other_options, ["All of the above", "None of these options is right.", "both A,B, and C"]))
    assert not any(map(is_about_other_options, ["With both hands", "all the cars", "both animals"]))
    assert asks_for_the_false("Which of these is not a fruit?") and not asks_for_the_false("Why is he not smiling?")


def test_mining_borrows_what_fits_from_the_nearest_questions(encoder):
    rows = [
        ("What colour is the car?", "red", "black"),
        ("What is the man doing?", "riding a horse", "sleeping"),
        ("What colour is the sky over the sea?", "purple", "blue"),
        ("What colour is the truck?", "green", "yellow"),
        ("How many colours has the car?", "3", "4"),
        ("Which colour is not on the car?", "green", "red"),
    ]
    mined = mine([item(*row, uid=str(number)) for number, row in enumerate(rows)], encoder, 128, seed=0)
    assert mined[0][0] == "black" and set(mined[0]) == {"black", "green", "yellow", "purple", "blue"}
    assert mined[0].index("yellow") < mined[0].index("blue")
    assert mined[4:] == [["4"], ["red"]]


def test_mining_offers_no_answer_to_another_question_on_its_image(encoder, photos):
    for each, found in zip(photos, mine(photos, encoder, 128, seed=0), strict=True):
        assert len(found) >= 3
        assert not {other.answer for other in photos if other.image == each.image} & set(found)


def test_the_published_stage_files_are_read(shared):
    items = mogr.load_items(data=shared / "data/mmstar/mmstar.parquet", limit=5)
    candidates = read_candidates(str(shared / "data/mmstar/candidates.jsonl"), items)
    assert list(candidates) == ["0", "1", "2"]
    assert candidates["2"][0] == "Listening to records"
    assert "Golden Gate" in read_captions(str(shared / "data/mmstar/captions.jsonl"), items)["1"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([{"uid": 0, "candidates": ["a"]}] * 2, "line 2: the uid 0 is repeated"),
        ([{"uid": 0, "candidates": [["a"]]}], "line 1: a candidate must be text"),
        ([{"uid": 0, "caption": "a"}], "line 1: a row needs uid"),
        ([{"uid": 0, "candidates": ["a"] * 1025}], "past the limit"),
        ([{"uid": 7, "candidates": ["a"]}], "no row for any"),
    ],
)
def test_a_bad_stage_file_is_explained(tmp_path, rows, message):
    (tmp_path / "c.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.raises(MogrError, match=message):
        read_candidates(str(tmp_path / "c.jsonl"), [item("?", "x", "y")])

import json

import numpy as np
import pytest

import mogr
from mogr import Item, MogrError
from mogr.data.wording import asks_for_the_false, is_about_other_options, option_form
from mogr.easy_options.ground_attack import mining
from mogr.easy_options.ground_attack.candidates import Candidates
from mogr.easy_options.ground_attack.duplicate_filter import DuplicateFilter
from mogr.easy_options.ground_attack.mining import mine
from mogr.easy_options.ground_attack.stage_files import read_candidates, read_captions
from mogr.easy_options.ground_attack.variants import variants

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
    assert mined[0][0] == "black" and set(mined[0][:5]) == {"black", "green", "yellow", "purple", "blue"}
    assert "riding a horse" not in mined[0]
    assert mined[0].index("yellow") < mined[0].index("blue")
    assert set(mined[4]) == {"4", "1", "2", "5", "6"} and mined[5] == ["red"]


class TopicEncoder:
    """A text's vector lies near that of its topic, which is its first word."""

    def texts(self, texts):
        def noise(text):
            return np.random.default_rng(list(text.encode())).normal(size=32)

        vectors = np.array([noise(text.split()[0]) + 0.5 * noise(text) for text in texts], np.float32)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def on_topics(count, topics):
    def word(number):
        return "".join("bcdfghjklm"[int(digit)] for digit in f"{number:03}")

    return [
        item(*(f"{word(n % topics)} {word(n)}{part}" for part in ("?", "xx", "yy", "zz")[: 3 + n % 2]), uid=str(n))
        for n in range(count)
    ]


def test_mining_equals_the_plain_search_through_the_nearest_questions(monkeypatch):
    monkeypatch.setattr(mining, "NEIGHBOURS", 40)
    monkeypatch.setattr(mining, "FEW", 0)
    items, encoder = on_topics(90, 3), TopicEncoder()
    questions = encoder.texts([each.question for each in items])
    for each, question, found in zip(items[:20], questions, mine(items, encoder, 128, seed=0), strict=False):
        options = encoder.texts(each.options)
        own = (options @ options.T)[~np.eye(len(options), dtype=bool)].mean()
        offered = [text for at in np.argsort(-questions @ question)[:40] for text in items[at].options]
        fitting = {text for text in offered if (options @ encoder.texts([text])[0]).mean() >= own - mining.SLACK}
        assert set(found) == (fitting | set(each.options)) - {each.answer} and len(found) == len(set(found))


def test_the_first_distinct_numbers_keep_their_order():
    random = np.random.default_rng(0)
    for count in (1, 5, 20, 200):
        numbers = random.integers(0, 30, 300)
        assert mining._first_distinct(numbers, count) == list(dict.fromkeys(numbers.tolist()))[:count]


def test_a_large_benchmark_is_mined_in_groups_of_similar_questions(monkeypatch):
    monkeypatch.setattr(mining, "GROUP", 64)
    items, encoder = on_topics(400, 4), TopicEncoder()
    questions = encoder.texts([each.question for each in items])
    groups = mining._similar_groups(questions, np.arange(400), np.random.default_rng(0))
    assert sorted(np.concatenate(groups)) == list(range(400)) and max(map(len, groups)) <= 64
    assert np.mean([np.bincount(group % 4).max() / len(group) for group in groups]) > 0.8
    for each, found in zip(items, mine(items, encoder, 16, seed=0), strict=True):
        assert {text.split()[0] for text in found} == {each.question.split()[0]}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["1", "2", "3", "0"], {"4", "5"}),
        (["40°", "50°", "80°"], {"20°", "30°", "60°", "70°", "90°", "100°"}),
        (["$1,500", "$2,000"], {"$500", "$1,000", "$2,500", "$3,000"}),
        (["8.4", "Other Answers"], {"5.0", "6.7", "10.1", "11.8"}),
        (["-1", "1"], {"-5", "-3", "3", "5"}),
        (["Two", "Three"], {"Zero", "One", "Four", "Five"}),
        (["F", "B", "D"], {"E", "C", "A"}),
        (["Part c", "Part a"], {"Part b"}),
        (["Leaf type D", "Leaf type B"], {"Leaf type C", "Leaf type A"}),
        (["3/8", "5/9"], {"3/9", "5/8"}),
        (["2/4", "1/3", "5/2"], {"1/4", "5/4", "2/3", "5/3", "2/2"}),
        (["1/4", "2/4"], {"0/4", "3/4", "4/4"}),
        (["P and Q", "Q and S", "R and P"], {"P and S", "R and Q", "R and S"}),
        (["A cat", "A dog"], set()),
        (["from 1 to 5", "from 6 to 9"], set()),
        (["more than 5", "less than 2"], set()),
        (["11-15", "16-20"], set()),
        (["1st", "2nd"], set()),
        (["9" * 40, "1"], set()),
        (["cat", "dog"], set()),
    ],
)
def test_variants_keep_the_form_and_the_spacing_of_the_options(options, expected):
    assert set(variants(item("?", *options), np.random.default_rng(0))) == expected


def test_variants_do_not_give_the_answer_away():
    options = ["10", "20", "70", "90"]
    found = [variants(item("?", *options[at:], *options[:at]), np.random.default_rng(0)) for at in range(4)]
    assert all(each == found[0] for each in found)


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

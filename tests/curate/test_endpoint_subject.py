import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mogr
from mogr import MogrError
from mogr.data.native import write_items
from mogr.measure.replies import read_choice
from tests.plain import question

OPTIONS = ("a cat", "dog", "eel", "1.5")


@pytest.mark.parametrize(
    "reply",
    [
        *("B", " b.", "(B)", "**B**", "B. dog", "B) Dog.", "B: it barks", "Dog.", "Option B", r"$\boxed{B}$"),
        *("Answer: B", "The correct answer is **B. dog**.", "The answer is (B), since it barks.", "Answer:\nB"),
        *("<think>A? Or C?</think>B", "It barks, so no cat.\n\nB", "B\n\nA cat would purr.", "<answer>B</answer>"),
        "A. a cat: no.\nB. dog: yes.\n\nFinal answer: B",
    ],
)
def test_a_plain_choice_is_read(reply):
    assert read_choice(reply, OPTIONS) == 1


@pytest.mark.parametrize(
    "reply",
    [
        *("", "E", "A or B", "A, B", "B. eel", "I cannot tell.", "A bird is on the branch.", "Answer: A bird"),
        *("The answer is not B", "A. a cat\nB. dog\nC. eel", "A. a cat B. dog", "<think>B", "Answer: B or C"),
        *("A: this is wrong", "The answer is unclear.\nB. dog", "15"),
    ],
)
def test_anything_else_is_unreadable(reply):
    assert read_choice(reply, OPTIONS) is None


def test_a_cut_off_reply_counts_only_if_it_opened_with_its_answer():
    assert read_choice("B\nBecause it", OPTIONS, cut_off=True) == 1
    assert read_choice("A", OPTIONS, cut_off=True) is None
    assert read_choice("Let me see.\nA. a cat", OPTIONS, cut_off=True) is None


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.text("ABCDE abdog.:()*\n", max_size=20))
def test_a_choice_that_is_read_was_written(reply):
    index = read_choice(reply, OPTIONS)
    assert index is None or "abcd"[index] in reply.lower() or "dog" in reply.replace("*", "").lower()


def test_unreadable_replies_are_counted_and_never_guessed(server, tmp_path):
    items = [question(uid, question=f"Which {uid}?") for uid in ("robust", "flipped", "mute")]

    def script(body):
        parts = body["messages"][0]["content"]
        assert [part["type"] for part in parts] in (["image_url", "text"], ["text", "image_url", "text"])
        if len(parts) == 2 or "robust" in parts[-1]["text"]:
            return "B"
        return "I would rather not say." if "mute" in parts[-1]["text"] else "Answer: A"

    server.whole_script = script
    given = {"data": write_items(items, tmp_path, copy_media=True), "model": "mock", "endpoint": server.url}
    result = mogr.evaluate(**given, conditions="v,vt", out=tmp_path / "run")
    assert (result.v_distraction.count, result.v_distraction.total, result.unreadable) == (1, 2, {"vt": 1})
    assert (result.accuracy["v"].total, result.accuracy["vt"].total) == (3, 2)
    last = json.loads((result.out / "predictions.jsonl").read_text().splitlines()[-1])
    assert (last["predicted"], last["reply"]) == (None, "I would rather not say.")
    assert mogr.study(result.out, cell_items=1, out=tmp_path / "study").cells[0].distraction == result.v_distraction

    circular = mogr.evaluate(**given, conditions="v,vt", circular=True, out=tmp_path / "circular")
    assert circular.circular_accuracy["vt"].total == 2 and len(server.bodies) == 18
    with pytest.raises(MogrError, match="runs here"):
        mogr.evaluate(**given, adapter="some/folder")


def test_a_run_finishes_without_the_request_that_crashes_the_server(server, tmp_path):
    items = [question(uid, question=f"Which {uid}?") for uid in ("first", "fatal", "last")]
    server.script = lambda text: 500 if "fatal" in text else "B"
    given = {"data": write_items(items, tmp_path, copy_media=True), "model": "mock", "endpoint": server.url}
    result = mogr.evaluate(**given, conditions="v", retries=0, out=tmp_path / "run")
    assert (result.accuracy["v"].total, result.unreadable) == (2, {"v": 1})
    row = json.loads((result.out / "predictions.jsonl").read_text().splitlines()[1])
    assert (row["uid"], row["predicted"], row["status"]) == ("fatal", None, "rejected")

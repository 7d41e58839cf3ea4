import json

import pytest

import mogr
from mogr import MogrError
from mogr.cli import main
from mogr.data.item import LETTERS
from mogr.data.native import write_items
from mogr.evaluation.replies import BARE_ANSWER
from tests.evaluation.test_reading import REPLY_CASES
from tests.plain import question
from tests.servers import following, scripted_writer

pytestmark = pytest.mark.usefixtures("no_stored_replies")


def counts(rate):
    return rate.count, rate.total


def rows(path):
    return list(map(json.loads, path.read_text().splitlines()))


def stored(tmp_path):
    return [json.loads(path.read_text()) for path in tmp_path.rglob("replies/*.json")]


@pytest.fixture
def evaluate(server, tmp_path):
    """Evaluates on a question for each uid, which its text and its caption name. B is right."""

    def run(*uids, out="run", **settings):
        items = [question(uid, question=f"Which {uid}?", caption=f"About {uid}.") for uid in uids]
        given = {"data": write_items(items, tmp_path, copy_media=True), "model": "mock", "endpoint": server.url}
        return mogr.evaluate(**(given | {"conditions": "v,vt", "out": tmp_path / out} | settings))

    return run


@pytest.fixture
def case(shared, server, tmp_path):
    """Starts a shared case's server, and gives the settings that evaluate it."""

    def start(name, data="questions.jsonl"):
        folder = shared / "cases" / name
        server.whole_script = following(json.loads((folder / "server.json").read_text()))
        return {"data": folder / data, "model": "m", "endpoint": server.url, "conditions": "v", "out": tmp_path / "run"}

    return start


@pytest.mark.parametrize("name", REPLY_CASES)
def test_the_shared_replies_are_scored_as_a_person_reads_them(case, server, name):
    given = case(f"replies/{name}")
    result, questions = mogr.evaluate(**given), rows(given["data"])
    picks = [row["predicted"] for row in rows(result.out / "predictions.jsonl")]
    means = [row["reply_means"] for row in questions]
    assert [None if pick is None else LETTERS[pick] for pick in picks] == means
    right = sum(row["reply_means"] == LETTERS[row["correct_index"]] for row in questions)
    assert counts(result.accuracy["v"]) == (right, len(means))
    assert len(server.bodies) == len(means) + means.count(None)


@pytest.mark.parametrize(
    ("name", "requests", "words"),
    [
        ("finish-reason-error", 6, "upstream dropped"),
        ("answer-in-reasoning", 8, "reasoning field"),
        ("error-inside-200", 5, "Upstream is rate limited"),
        ("content-as-list", 4, ""),
    ],
)
def test_the_shared_servers_passing_faults_are_tried_again_and_never_stored(
    case, server, tmp_path, capsys, name, requests, words
):
    assert counts(mogr.evaluate(**case(f"servers/{name}")).accuracy["v"]) == (4, 4)
    assert len(server.bodies) == requests and words in capsys.readouterr().err
    assert [reply["text"] for reply in stored(tmp_path)] == ["B"] * 4


@pytest.mark.parametrize(
    ("name", "words", "remedy"),
    [
        ("rejects-seed", 'Unknown name "seed": no such field', {"request_fields": {"seed": None}}),
        ("no-vision", "this server takes no image input", None),
    ],
)
def test_the_shared_servers_lasting_faults_fail_at_the_first_request(case, server, capsys, name, words, remedy):
    given = case(f"servers/{name}")
    assert main(["evaluate", *(f"--{flag}={value}" for flag, value in given.items())]) == 1
    assert words in capsys.readouterr().err.splitlines()[-1]
    assert all("[1]" in str(body) or "Say OK." in str(body) for body in server.bodies)
    if remedy:
        assert counts(mogr.evaluate(**given, **remedy).accuracy["v"]) == (4, 4)


def test_picking_a_copy_of_the_answer_is_right(case):
    result = mogr.evaluate(**case("tables/repeated-answer", "train.jsonl") | {"conditions": "t"})
    assert counts(result.accuracy["t"]) == (2, 2)
    assert rows(result.out / "predictions.jsonl")[0]["predicted"] == 3


def wavering(body):
    """It is right without a caption. With one, it does what the item's name says."""
    parts = body["messages"][0]["content"]
    text = parts[-1]["text"]
    if len(parts) == 2 or "robust" in text:
        return "B. The caption suggests the answer is A, but it is wrong."
    if "vague" in text:
        return "B" if BARE_ANSWER["letters"] in text and "Hard to say." in text else "Hard to say."
    if "fatal" in text:
        return 400
    return "I would rather not say." if "mute" in text else "Answer: A"


def test_unreadable_replies_are_not_right_and_failed_requests_are_in_no_rate(evaluate, server, tmp_path):
    server.whole_script = wavering
    uids = ("robust", "flipped", "vague", "mute", "fatal")
    result = evaluate(*uids)
    assert (counts(result.v_distraction), counts(result.readable_only.v_distraction)) == ((2, 4), (1, 3))
    assert (counts(result.accuracy["v"]), counts(result.accuracy["vt"])) == ((5, 5), (2, 4))
    assert (result.unreadable, result.failed) == ({"vt": 1}, {"vt": 1})
    vague, mute, fatal = rows(result.out / "predictions.jsonl")[5::2]
    assert (vague["predicted"], vague["reply"], vague["second_reply"]) == (1, "Hard to say.", "B")
    assert (mute["predicted"], mute["correct"], mute["reply"]) == (None, False, "I would rather not say.")
    assert (fatal["predicted"], fatal["status"]) == (None, "rejected") and "no good" in fatal["reason"]
    assert any(note.startswith("Images: sent as JPEG") for note in result.notes)
    page = (result.out / "report.html").read_text()
    assert "Of the 4 vision items that the model answers correctly from the image alone, it gets 2 wrong once" in page
    assert "a v-distraction of 50.0% (95% interval 15.0% to 85.0%)." in page and "<dt>v-distraction</dt>" in page
    assert "readable only" in page and "I would rather not say." in page and "1,536 pixels" in page

    study = mogr.study(result.out, cell_items=1, out=tmp_path / "study")
    (cell,) = study.cells
    assert (cell.distraction, cell.readable_distraction) == (result.v_distraction, result.readable_only.v_distraction)
    assert "readable only" in (study.out / "report.html").read_text() and "1,536 pixels" in study.runs[0].images

    circular = evaluate(*uids, circular=True, out="circular")
    assert (circular.circular_accuracy["vt"].total, circular.readable_circular_accuracy["vt"].total) == (4, 3)
    for local in ({"adapter": "some/folder"}, {"quantize": "4bit"}):
        with pytest.raises(MogrError, match="runs here"):
            evaluate(*uids, **local)


def test_study_counts_the_unreadable_replies_in_a_run_of_the_first_release(evaluate, server, tmp_path):
    server.whole_script = wavering
    out = evaluate("robust", "mute", "fatal").out
    for name, added in {"predictions": ("second_reply", "reason"), "profiles": ("captioned_by_mogr",)}.items():
        lines = []
        for row in rows(out / f"{name}.jsonl"):
            absent = (*added, "correct", "logits") if "status" in row else added
            lines.append(json.dumps({field: row[field] for field in row if field not in absent}))
        (out / f"{name}.jsonl").write_text("\n".join(lines))
    (out / "results.json").write_text('{"parameters": null}')
    study = mogr.study(out, cell_items=1, out=tmp_path / "study")
    assert (counts(study.cells[0].distraction), counts(study.cells[0].readable_distraction)) == ((1, 2), (0, 1))
    assert any("misread" in note for note in study.notes)


def test_without_distraction_the_finding_is_the_accuracy(evaluate, server, capsys):
    server.script = lambda text: "B" if "Which a?" in text else "A"
    evaluate("a", "b", conditions="v")
    assert "The model answers 1 of 2 items correctly under v (50.0%). Distraction is not" in capsys.readouterr().out


def test_replies_belong_to_their_run(evaluate, server, tmp_path):
    server.script = lambda text: "B"
    assert evaluate("a", "b").accuracy["v"].rate == 1
    server.script = lambda text: "A"  # Another model now answers behind the same URL and name.
    assert evaluate("a", "b").accuracy["v"].rate == 1 and len(server.bodies) == 4
    assert evaluate("a", "b", out="new").accuracy["v"].rate == 0
    assert any("2 of those differ" in note for note in mogr.study(tmp_path, out=tmp_path / "study").notes)
    assert evaluate("a", "b", overwrite=True).accuracy["v"].rate == 0
    assert not (tmp_path / "cache/replies").exists()


def test_a_writers_replies_belong_to_their_run_too(server, tmp_path):
    server.whole_script = scripted_writer
    given = {"data": write_items([question()], tmp_path, copy_media=True), "model": "mock", "endpoint": server.url}
    sent = []
    for settings in ({}, {}, {"overwrite": True}):
        mogr.pool_adversarial(**given, rounds=1, out=tmp_path / "pool", **settings)
        sent.append(len(server.bodies))
    assert sent == [1, 1, 2]


def test_silence_is_not_right_and_is_asked_about_again_by_the_next_run(evaluate, server, tmp_path):
    server.script = lambda text: "" if "silent" in text else "B"
    assert counts(evaluate("a", "silent").accuracy["v"]) == (1, 2)
    assert all(reply["text"] for reply in stored(tmp_path))
    server.script = lambda text: "B"
    assert counts(evaluate("a", "silent").accuracy["v"]) == (2, 2)


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ("", "was empty"),
        ({"message": {"reasoning_content": "Let me"}, "finish_reason": "length"}, "raise --reply-tokens"),
    ],
)
def test_a_model_that_never_writes_a_word_gets_no_score(evaluate, server, outcome, message):
    server.script = lambda text: outcome
    with pytest.raises(MogrError, match=message):
        evaluate("a", "b")


def test_a_condition_that_the_server_always_fails_fails_the_run(evaluate, server):
    server.whole_script = lambda body: 413 if "Caption:" in str(body) else "B"
    with pytest.raises(MogrError, match="every request under condition vt: no good"):
        evaluate("a", "b")


def test_the_requests_for_the_bare_letter_count_toward_the_limit(evaluate, server):
    with pytest.raises(MogrError, match="up to 4 requests"):
        evaluate("a", max_requests=3)
    assert not server.bodies

import csv
import itertools
import json
import re
from dataclasses import replace

import pytest

import mogr
from mogr import MogrError
from mogr.data.native import write_items
from mogr.evaluation.profiles import PROFILES
from mogr.pools.certification import decide
from tests.plain import picture, question

pytestmark = pytest.mark.usefixtures("no_stored_replies")

ANIMALS = ("cat", "dog", "eel", "fox")


def write(tmp_path, items):
    return write_items(items, tmp_path / "data", copy_media=True)


def candidates():
    """The question says what the image shows, for the mock's benefit. The right answer is always the dog."""
    cases = {
        "good": ("vision", "dog", "Nice day."),
        "leak": ("vision", "dog", "It is the dog."),
        "hard": ("vision", "eel", "Nice day."),
        "swayed": ("vision", "dog", "It is the fox."),
        "fact": ("text", "nothing", "It is the dog."),
        "seen": ("text", "dog", "It is the dog."),
        "mumbled": ("vision", "dog", "Mumble."),
    }
    return [
        question(uid, label=label, question=f"=[{shown}]?", caption=caption, options=ANIMALS, image=picture(20, 20, n))
        for n, (uid, (label, shown, caption)) in enumerate(cases.items())
    ]


def oracle(body):
    """It believes the caption, then the image, and otherwise writes B."""
    content = body["messages"][0]["content"]
    text = content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
    believed = re.findall(r"It is the (\w+)", text) or ([] if text is content else re.findall(r"\[(\w+)\]", text))
    letters = re.findall(rf"([A-D])\. {believed[0]}", text) if believed else []
    return "Hard to say." if "Mumble" in text else (letters or ["B"])[0]


@pytest.fixture
def certify(server, tmp_path):
    server.whole_script = oracle
    given = {"data": write(tmp_path, candidates()), "model": "mock", "endpoint": server.url, "out": tmp_path / "pool"}
    return lambda **settings: mogr.pool_certify(**(given | settings))


def faults(result):
    lines = (result.out / "verdicts.jsonl").read_text().splitlines()
    return {row["uid"]: row["faults"] for row in map(json.loads, lines)}


def test_rotation_catches_leaks_and_spares_lucky_guesses(certify):
    result = certify()
    assert faults(result) == {
        **{"good": [], "leak": ["leak"], "hard": ["grounded", "both"], "swayed": ["both"]},
        **{"fact": [], "seen": ["leak"], "mumbled": ["both"]},
    }
    assert result.removed["vision"] == {"grounded": 1, "leak": 1, "both": 3, "failed": 0}
    assert result.removed_alone["vision"] == {"grounded": 0, "leak": 1, "both": 2, "failed": 0}
    assert (result.kept["vision"].total, result.kept_readable_only["vision"].total) == (5, 4)
    good, fact = mogr.load_items(data=result.out)
    assert [good.extra[name] for name in ("pass_v", "pass_t", "pass_vt")] == [True, False, True]
    assert (fact.uid, fact.extra["pass_v"]) == ("fact", False)
    assert "Certified by mock (2 items)" in (result.out / "README.md").read_text()
    for name in ("README.md", "report.html"):
        assert (result.out / name).read_text().count("The oracle mock certified 2 of the 7 items") == 1


def test_one_guess_loses_good_items_to_luck(certify):
    result = certify(rotate=False)
    assert faults(result)["good"] == faults(result)["fact"] == ["leak"] and result.items == 0


@pytest.mark.parametrize("count", range(2, 7))
def test_no_fixed_letter_counts_as_knowing(count):
    item = question(options=tuple("abcdef"[:count]))
    for letter in range(count):
        guesses = [(letter + step) % count for step in range(count)]
        assert decide(item, {"v": [1] * count, "t": guesses, "vt": [1] * count}).kept
        assert decide(item, dict.fromkeys(("v", "t", "vt"), guesses)).faults == ["grounded", "both"]


def test_an_oracle_that_cannot_tell_from_the_other_modality_shows_that_nothing_leaks():
    item = question(options=ANIMALS)
    assert decide(item, {"v": [1] * 4, "t": [None] * 4, "vt": [1] * 4}).kept
    assert decide(item, {"v": [1, 1, 1, None], "t": [0] * 4, "vt": [1] * 4}).faults == ["grounded"]


def test_a_copy_of_the_answer_is_right_and_no_sign_of_a_leak():
    item = question(options=("cat", "dog", "eel", "dog"))
    assert decide(item, {"v": [1, 3, 3, 1], "t": [0, 1, 2, 3], "vt": [3] * 4}).kept
    assert decide(item, {"v": [1] * 4, "t": [0, 1, 3, 3], "vt": [3] * 4}).faults == ["leak"]


def test_an_item_that_the_server_failed_is_neither_kept_nor_in_the_rate(certify, server):
    server.whole_script = lambda body: 400 if "[nothing]" in str(body) else oracle(body)
    result = certify()
    assert faults(result)["fact"] == ["failed"] and result.removed["text"]["failed"] == 1
    assert (result.kept["text"].count, result.kept["text"].total) == (0, 1)
    server.whole_script = oracle
    assert faults(certify())["fact"] == []


def test_a_failed_request_matters_exactly_when_it_could_change_the_verdict():
    item = question(options=ANIMALS)
    for picks in itertools.product((0, 1, None), repeat=4):
        filled = ([fill if pick is None else pick for pick in picks] for fill in (0, 1))
        possible = {each.count(1) >= 2 for each in filled}
        verdict = decide(item, {"v": [1] * 4, "t": list(picks), "vt": [1] * 4}, {"t": picks.count(None)})
        assert verdict.pass_t == (possible.pop() if len(possible) == 1 else None)


def test_a_local_oracle_is_scored_as_evaluate_scores_it(tiny, tiny_model, tmp_path):
    items = candidates()[:3]
    result = mogr.pool_certify(data=write(tmp_path, items), model=tiny_model, answer_prefix="", out=tmp_path / "pool")
    for item, line in zip(items, (result.out / "verdicts.jsonl").read_text().splitlines(), strict=True):
        for steps in range(4):
            turned = item.rotated(steps)
            for row in mogr.score(tiny, [turned]):
                assert item.options[json.loads(line)["picks"][row.condition][steps]] == turned.options[row.predicted]


def test_a_second_oracle_can_be_added_and_costs_the_first_nothing(certify, server, tiny_model):
    certify()
    sent = len(server.bodies)
    same = certify(second_model="second", second_endpoint=server.url).agreement["kept"]
    assert (same.rate.count, same.rate.total, same.kappa) == (7, 7, 1) and len(server.bodies) == 2 * sent
    local = certify(second_model=tiny_model, second_answer_prefix="", second_sample=3)
    assert len((local.out / "verdicts-second.jsonl").read_text().splitlines()) == 3 and len(server.bodies) == 2 * sent


@pytest.mark.parametrize(
    ("named", "first", "second"),
    [
        ({}, "none", "none"),
        ({"api_key_env": "ONE"}, "sk-one", "none"),
        ({"second_api_key_env": "TWO"}, "none", "sk-two"),
    ],
)
def test_each_oracles_server_gets_only_the_key_that_was_named_for_it(
    certify, server, monkeypatch, named, first, second
):
    for variable, key in {"OPENAI_API_KEY": "sk-openai", "ONE": "sk-one", "TWO": "sk-two"}.items():
        monkeypatch.setenv(variable, key)
    certify(second_model="second", second_endpoint=server.url.replace("/v1", "/other/v1"), second_sample=1, **named)
    assert {(body["model"], key) for body, key in zip(server.bodies, server.keys, strict=True)} == {
        ("mock", f"Bearer {first}"),
        ("second", f"Bearer {second}"),
    }


def test_a_filled_sheet_is_read_back_and_never_replaced(certify):
    sheet = certify().out / "audit.csv"
    header, good, fact = csv.reader(sheet.read_text("utf-8-sig").splitlines(keepends=True))
    assert good[4] == " =[dog]?" and (sheet.parent / good[8]).is_file()

    def save(*verdicts):
        with sheet.open("w", encoding="utf-8-sig", newline="") as file:
            filled = [[row[0], verdict, *row[2:]] for row, verdict in zip((good, fact), verdicts, strict=True)]
            csv.writer(file, delimiter=";").writerows([["Our audit"], [], [name.title() for name in header], *filled])
        return sheet.read_bytes()

    saved = save(" YES", "no")
    for result in (certify(), certify(overwrite=True)):
        assert (result.confirmed.count, result.confirmed.total) == (1, 2) and sheet.read_bytes() == saved
        assert [(item.uid, item.extra["audited"]) for item in mogr.load_items(data=result.out)] == [("good", True)]
    save("yes", "maybe")
    with pytest.raises(MogrError, match=r"audit.csv, line \d+: .*'maybe'"):
        certify()
    with pytest.raises(MogrError, match="maybe"):
        certify(overwrite=True)
    assert (sheet.parent / "items.jsonl").exists() and "[dog]" in (sheet.parent / "audit.html").read_text()


def test_a_rerun_keeps_other_sheets_verdicts_the_second_oracle_and_what_people_added(certify, server, tmp_path):
    first = certify(second_model="second", second_endpoint=server.url)
    sheet = first.out / "audit.csv"
    blank = sheet.read_bytes()
    (tmp_path / "ann.csv").write_bytes(re.sub(rb"(item-\w+),", rb"\1,no", blank, count=1))
    assert certify(audited=[tmp_path / "ann.csv"]).items == 1 and sheet.read_bytes() == blank
    sheet.write_bytes(corrected := blank.replace(b"Nice day", b"Fine day"))
    (added := first.out / "moground_human/items.jsonl").parent.mkdir()
    added.write_text("mine")
    again = certify()
    assert (again.items, again.agreement) == (1, first.agreement)
    assert sheet.read_bytes() == corrected and added.read_text() == "mine"


def test_an_oracle_is_not_measured_on_its_own_pool(certify, server, tmp_path):
    given = {"model": "mock", "endpoint": server.url}
    with pytest.raises(mogr.MogrError, match="this model certified every one of these questions"):
        mogr.evaluate(data=(certified := certify().out), **given, out=tmp_path / "refused")
    first, second = mogr.load_items(data=certified)
    mixed = write_items([first, replace(second, extra={})], tmp_path / "mixed", copy_media=True)
    run = mogr.evaluate(data=mixed, **given, out=tmp_path / "run")
    assert "1 of 2 items are left out, since this model certified them." in run.notes
    assert run.accuracy["vt"].total == 1

    # Runs of version 0.1 hold such items, and a study leaves them out.
    (profile,) = map(json.loads, (run.out / PROFILES).read_text().splitlines())
    (run.out / PROFILES).write_text(json.dumps(profile | {"certified_by": "mock"}))
    assert any("1 items are left out" in note for note in mogr.study(str(run.out), out=tmp_path / "study").notes)

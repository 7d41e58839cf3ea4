import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mogr.models.chat_replies import read_list

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
COLOURS = ["red", "dark green", "blue"]
MARKERS = ["{}. ", "{}) ", "({}) ", "[{}] ", "{}: ", "{} - ", "**{}.** ", "Option {}: ", "  {}. ", "- ", "* ", "• "]
entries = st.lists(
    st.sampled_from(
        [*COLOURS, "1.5", "9:30", "-3", "25°", "A", "3 m", "J. Smith", "a cat, asleep", "[1, 2]", "x**2", "猫"]
    ),
    min_size=3,
    unique=True,
)


@pytest.mark.parametrize(
    "reply",
    [
        "Sure! Here are three:\n\n1. red\n2. dark green\n3. blue\n\nLet me know if you need more.",
        "A. red\nB. dark green\nC. blue",
        "i) red\r\nii) dark green\r\niii) blue",
        "1.red\n2.dark green\n3.blue",
        "1、red\n2、dark green\n3、blue",
        '1. "red"\n2. **dark green**\n3. `blue`',
        "**1. red**\n**2. dark green**\n**3. blue**",
        "### Warm\n1. **Warm:**\n   - red\n2. **Cold:**\n   - dark green\n   - blue",
        "1. red\n2. dark green\n3. blue\n\nNotes:\n- All are in the image.\n- None is right.",
        "1. Look at the image.\n2. Think of colours.\n\nFinal list:\n1. red\n2. dark green\n3. blue",
        "1. **Colours**\n   - red\n   - dark green\n   - blue",
        "1. red\n   - It is the car's colour.\n2. dark green\n3. blue",
        "Here you go: 1. red 2. dark green 3. blue",
        "1. red\n2. red\n3. dark green\n4. blue\n5. red\n6. blue",
        "<think>\n1. pink\n2. no, wait\n</think>\n1. red\n2. dark green\n3. blue",
        "Pink? No.\n- pink\n</think>\n- red\n- dark green\n- blue",
        "Of course.\n\nred\ndark green\nblue\n\nI hope that helps.",
        "Options:\nred\ndark green\nblue",
        "Options: red, dark green, blue",
        'Here they are:\n```json\n["red", "dark green", "blue"]\n```\nEnjoy!',
        '[\n  "red",\n  "dark green",\n  "blue",\n]',
        "['red', 'dark green', 'blue']",
        '{"question": "Which?", "negatives": ["red", "dark green", "blue"]}',
        '{"1": "red", "2": "dark green", "3": "blue"}',
        '[{"id": 1, "text": "red"}, {"id": 2, "text": "dark green"}, {"id": 3, "text": "blue"}]',
    ],
)
def test_lists_are_read_in_any_style(reply):
    assert read_list(reply) == COLOURS


@pytest.mark.parametrize(
    "reply",
    [
        "1. red\n2. dark green\n3. blue\n4. light yel",
        '["red", "dark green", "blue", "light yel',
        '{"options": ["red", "dark green", "blue", "light, yel',
        '[{"text": "red"}, {"text": "dark green"}, {"text": "blue"}, {"text": "light yel',
    ],
)
def test_half_an_entry_is_left_out(reply):
    assert read_list(reply, cut_off=True) == COLOURS


@pytest.mark.parametrize(
    "reply", ["", "I'm sorry, but I can't help with that, as it is unsafe.", "<think>1. red\n2. blue", "It is a cat."]
)
def test_what_is_no_list_gives_nothing(reply):
    assert read_list(reply) == []


@quick
@given(entries, st.sampled_from([*MARKERS, "json"]), st.sampled_from(["", "Here is the list:\n\n"]))
def test_entries_come_back_as_written(written, marker, preamble):
    lines = "\n".join(marker.format(number) + entry for number, entry in enumerate(written, 1))
    assert read_list(preamble + (json.dumps(written) if marker == "json" else lines)) == written


@quick
@given(entries, st.booleans(), st.integers(0, 150))
def test_a_cut_never_invents_an_entry(written, as_json, length):
    whole = json.dumps(written) if as_json else "\n".join(f"{n}. {entry}" for n, entry in enumerate(written, 1))
    found = read_list(whole[:length], cut_off=True)
    assert found == written[: len(found)]
    if not as_json:  # Only the line that was cut is lost.
        assert len(found) >= whole[:length].rstrip().count("\n")


@quick
@given(st.text("[]{}\"',:.-*()12a \n\\<>", max_size=40), st.booleans())
def test_any_reply_is_survived(reply, cut_off):
    assert all(entry and entry == entry.strip() for entry in read_list(reply, cut_off=cut_off))


def test_an_entry_that_looks_like_a_marker_stays_whole():
    assert read_list("- 10 - 20\n- 30 - 40") == ["10 - 20", "30 - 40"]
    assert read_list("Ann Lee\nJ. Smith\nBo") == ["Ann Lee", "J. Smith", "Bo"]

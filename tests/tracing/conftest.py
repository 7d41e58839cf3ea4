from dataclasses import replace

import pytest

import mogr
from mogr.data.native import write_items
from tests.plain import picture, question


@pytest.fixture(scope="module")
def items(tiny):
    """The right answers are the tiny model's own, so some items are distracted and some robust. One is unsolved."""
    options = tuple("abcdefghijklmnopqrstuvwxyz")
    drafts = [
        question(
            str(n),
            image=picture(20, 20, n // 2),
            options=options,
            caption=f"{n * 7919} ! " * (40 if n % 2 else 1),
            label="text" if n % 10 == 8 else "vision",
        )
        for n in range(40)
    ]
    answers = [mogr.score(tiny, [item], ["v" if item.label == "vision" else "t"])[0].predicted for item in drafts]
    return [
        replace(item, correct_index=(answer + (item.uid == "0")) % 26)
        for item, answer in zip(drafts, answers, strict=True)
    ]


@pytest.fixture
def data(items, tmp_path):
    return write_items(items, tmp_path / "data", copy_media=True)

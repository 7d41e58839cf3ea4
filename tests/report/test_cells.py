import random

import numpy as np
import pytest

from mogr.report.cells import Number, as_number, cell_parts, cell_text, p_value_text
from mogr.report.page import Table
from mogr.stats import Estimate, Rate


@pytest.mark.parametrize(
    ("cell", "text", "parts"),
    [
        ("12 [1, 2]", "12 [1, 2]", ["12 [1, 2]"]),
        (None, "–", ["–"]),
        (0, "0", ["0"]),
        (np.int64(12345), "12,345", ["12,345"]),
        (Rate.from_counts(1, 4), "25.0% [4.6, 69.9] 1/4", ["25.0%", "[4.6, 69.9] 1/4"]),
        (Rate.from_counts(0, 0), "–", ["–"]),
        (Estimate(-0.5, -0.912, 0.1), "-0.50 [-0.91, 0.10]", ["-0.50", "[-0.91, 0.10]"]),
        (Number(0, ".1f", "ms"), "0.0 ms", ["0.0 ms"]),
        (Number(0.05, "+.1%", spread=0.012), "+5.0% ± 1.2", ["+5.0% ± 1.2"]),
        (
            Number(2, "+.1f", interval=(-1, 5), p_value=0.25),
            "+2.0 [-1.0, +5.0], p = 0.25",
            ["+2.0", "[-1.0, +5.0]", "p = 0.25"],
        ),
        (Number(None, ".1f", "ms", p_value=0.5), "–", ["–"]),
    ],
)
def test_each_kind_of_cell_is_written_on_one_line_and_in_parts(cell, text, parts):
    assert (cell_text(cell), cell_parts(cell)) == (text, parts)


def test_a_rate_reads_the_same_in_a_table_and_in_a_sentence():
    rng = random.Random(0)
    for _ in range(200):
        total = rng.choice([1, 3, 80, 2000])
        rate = Rate.from_counts(rng.randint(0, total), total)
        written = f"{100 * rate.rate:.1f}% [{100 * rate.low:.1f}, {100 * rate.high:.1f}] {rate.count}/{total}"
        assert cell_text(rate) == str(rate) == written


def test_a_string_is_words_whatever_it_looks_like():
    table = Table("", "abcd", [["007", 7, None, Rate.from_counts(1, 2)], ["1.5", None, None, None]])
    assert as_number("007") is None and table.kinds() == ["words", "number", "number", "interval"]
    assert r"{lrrrrr}" in table.latex() and "007 & 7 & -- & 50.0" in table.latex()


def test_a_small_p_value_is_written_as_a_bound():
    assert [p_value_text(p) for p in (1, 0.0314, 0.001, 0.0009, 0)] == [
        "p = 1",
        "p = 0.031",
        "p = 0.001",
        *["p < 0.001"] * 2,
    ]

import io
import random
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from mogr.report.cells import Number
from mogr.report.page import Report, Table
from mogr.report.plots import rate_bars
from mogr.stats import Estimate, Rate

RATE, NOTHING = Rate.from_counts(1, 4), Rate.from_counts(0, 0)
MIXED = Table(
    "Rates & 100% of_them",
    ["model", "rate [95% interval] count/total", "change", "n", "time"],
    [
        ["007", RATE, Number(-2.5, "+.1f", interval=(-4, 1), p_value=0.0001), np.int64(1234), Number(3, ".0f", "ms")],
        ["b", NOTHING, Number(0.05, ".1%", spread=0.01), None, None],
    ],
    "A note.\n\\input{more}",
)


def read(table, **options):
    return pd.read_csv(io.BytesIO(table.files()["csv"]), **options)


def test_csv_has_a_numeric_column_for_each_part_of_a_number():
    frame = read(MIXED, dtype={"model": str})
    assert frame.iloc[0].dropna().to_dict() == {
        **{
            "model": "007",
            "rate": 0.25,
            "rate low": pytest.approx(RATE.low, 1e-12),
            "rate high": pytest.approx(RATE.high, 1e-12),
        },
        **{"rate count": 1, "rate total": 4, "change": -2.5, "change low": -4, "change high": 1, "change p": 0.0001},
        **{"n": 1234, "time": 3, "time unit": "ms"},
    }
    assert frame.iloc[1].dropna().to_dict() == {"model": "b", "change": 0.05, "change sd": 0.01}


def test_latex_has_a_column_for_the_rate_and_another_for_its_interval():
    assert Table(
        "Rates", ["model", "v-distraction", "n"], [["a", RATE, 7], ["b", NOTHING, 0]]
    ).latex().splitlines() == [
        "% Rates",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        r"\begin{tabular}{lrrrr}",
        r"\toprule",
        r" & \multicolumn{3}{c}{v-distraction} &  \\",
        r"\cmidrule(lr){2-4}",
        r"model &  & 95\% interval & count & n \\",
        r"\midrule",
        r"a & 25.0\% & [4.6, 69.9] & 1/4 & 7 \\",
        r"b & -- &  &  & 0 \\",
        r"\bottomrule",
        r"\end{tabular}}",
    ]
    assert r"$-$2.5 & [$-$4.0, +1.0] & \textless{} 0.001 & 1,234 & 3 ms" in MIXED.latex()


@pytest.mark.parametrize("formula", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "\r=1"])
def test_no_text_in_a_csv_is_a_formula(formula):
    frame = read(Table("", [formula, f"{formula}x"], [[formula, RATE]]), dtype=str)
    assert frame.iloc[0, 0] == f" {formula}" and all(name.startswith(" ") or name[0] not in "=+-@" for name in frame)


def awkward_table(seed):
    rng = random.Random(seed)

    def text():
        return "".join(rng.choices("ab1 \n\t,;\"'&%$#_{}\\~^<>|[]*()-–−±←→×≤≥αμé", k=rng.randint(1, 8))) + "x"

    numbers = [RATE, NOTHING, None, 3, Estimate(-0.5, -0.9, 0.1), Number(1, "g", p_value=0.5)]
    width = rng.randint(1, 7)
    rows = [[text(), *rng.choices(numbers, k=width)] for _ in range(3)]
    return Table(text(), [text() for _ in range(width + 1)], rows, text())


def test_any_text_comes_back_from_a_csv():
    for table in map(awkward_table, range(100)):
        found = read(table, dtype=str).iloc[:, 0]
        assert [text.lstrip(" ") for text in found] == [row[0].lstrip(" ") for row in table.rows]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="it needs pdflatex")
def test_any_table_compiles_and_fits_the_page(tmp_path):
    wide = Table("Wide", ["", *"abcdefg"], [["x", *[RATE] * 7]])
    body = "\n\n\\noindent".join(table.latex() for table in [MIXED, wide, *map(awkward_table, range(40))])
    opening = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}\noindent"
    (tmp_path / "paper.tex").write_text(f"{opening}\n{body}\\end{{document}}", encoding="utf-8")
    done = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, capture_output=True, input=b"")
    assert done.returncode == 0 and b"Overfull \\hbox" not in done.stdout, done.stdout[-2000:]


def test_the_files_on_disk_are_those_that_the_page_offers(opened, tmp_path):
    bars = rate_bars("Two bars", {"rate": {"": {"a": RATE, "b": RATE}}}, "")
    report = Report("", [MIXED, bars, Table("Empty", ["a"], []), Table("Paths", ["file"], [["/srv/bob/q.csv"]])])
    report.save_sections(tmp_path / "saved")
    saved = {path.name: path.read_bytes() for path in tmp_path.glob("saved/*/*")}
    assert saved == opened(report).files and len(saved) == 6 and b"bob" not in b"".join(saved.values())
    assert (tmp_path / "saved/tables/rates-100-of-them.csv").exists()
    assert (tmp_path / "saved/figures/two-bars.pdf").exists()

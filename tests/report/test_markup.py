"""Markup in a caption, a question, an option, a domain or a name stays text in every kind of report."""

import csv
from dataclasses import replace
from types import SimpleNamespace

import matplotlib
import numpy as np
import pytest

from mogr.baselines import report as comparison
from mogr.baselines.results import MethodResult
from mogr.easy_options import audit_report as audit
from mogr.easy_options import debias_report as debias
from mogr.easy_options.bias import Outcomes, Repair
from mogr.evaluation import report as distraction
from mogr.evaluation.audit_sheet import PeoplesAudit
from mogr.evaluation.distraction import Answers, compare, measure
from mogr.evaluation.outcomes import Prediction
from mogr.pools import report as pool
from mogr.report.latex import tabular
from mogr.report.page import Report, Table
from mogr.report.plots import rate_bars
from mogr.sae import report as sae
from mogr.sae.results import Feature
from mogr.stats import Paired, Rate
from mogr.studies import report as study
from mogr.studies.controls import DegradationLevel, DegradationSweep, PlaceboComparison
from mogr.studies.correlation import Correlation
from mogr.studies.cross_report import cross_sections
from mogr.studies.cross_tables import Measurement, cross_tables
from mogr.studies.measured import Measured
from mogr.studies.measures import DISTRACTION
from mogr.studies.relations import GroundingCell, Relation
from mogr.tracing import report as tracing
from mogr.tracing.analysis import analyse
from mogr.tracing.interventions import Outcome
from mogr.tracing.traces import Trace
from mogr.vector import report as vector
from mogr.vector.choice import SelectionPredictions, SweepPoint
from tests.plain import question

# matplotlib hides a label that starts with an underscore, and cannot parse this fraction.
MARKUP = r'_<i>"[red]$\frac$&%'
AS_LATEX = r'\_\textless{}i\textgreater{}"[red]\$\textbackslash{}frac\$\&\%'
NAME, RATE = f"{MARKUP}n", Rate.from_counts(1, 4)
CARD = ("uid", "caption", "question", "hint", "option")


def marked(uid, **fields):
    texts = {name: f"{MARKUP}{name}" for name in ("caption", "question", "hint")}
    return question(f"{MARKUP}uid{uid}", options=(f"{MARKUP}option", "b"), **texts, **fields)


ITEMS = [marked(0, domain=NAME, extra={"debiased": True}), marked(1, domain="plain", extra={"debiased": True})]
ROWS = [
    Prediction(item.uid, name, "", [], [0, 1], int(name != "vt"), name != "vt", 1)
    for item in ITEMS
    for name in ("v", "t", "vt", "vo")
]
ANSWERS, MEASURES = Answers(ROWS), measure(ITEMS, ROWS)
PAIRED = compare(ITEMS, ANSWERS, ANSWERS)
OUTCOMES = Outcomes(ITEMS, {"matcher": np.ones(2), "always A": np.zeros(2)}, {f"models/{NAME}": ANSWERS})


def evaluate_parts():
    return [
        distraction.rates_figure("Rates", {NAME: MEASURES, "tuned": MEASURES}),
        *distraction.breakdown_tables(MEASURES),
        distraction.flips_gallery("Flips", ITEMS, ANSWERS, ANSWERS),
    ]


def vector_parts():
    predictions = SelectionPredictions(ROWS, {NAME: ROWS})
    points = [SweepPoint.of(w, ITEMS, predictions, predictions) for w in (0, 1)]
    return [
        vector.sweep_figure(points, 1),
        vector.sweep_table(points, 1),
        distraction.paired_table("Pools", {NAME: PAIRED}),
    ]


def method_results():
    return {"base": MethodResult({}, MEASURES, PAIRED, {NAME: Paired.of([(True, False)])}, 0, None)}


def debias_parts():
    repairs = {"clip": Repair.of(OUTCOMES, OUTCOMES)}
    return debias.debias_sections(OUTCOMES.bias(), repairs, {}, "clip", OUTCOMES, OUTCOMES)


def trace_parts():
    lens = [[0.0, 1.0], [1.0, 0.0]]
    traces = [Trace(ITEMS[0].uid, "vision", 1, True, 1, 1, 1, *lens, lens, lens, lens, None, None)]
    return tracing.label_sections("vision", analyse(traces, 2), traces, ITEMS)


def feature_parts():
    latents = SimpleNamespace(of=lambda _: np.ones(2), distracted=[True, False], robust=[False, True])
    return sae.feature_sections(0, [Feature(0, 1, 0)], latents, ITEMS)


def study_parts():
    none, cell = Correlation.of([], 0), Measured.rate(RATE)
    return [
        *study.placebo_sections({name: PlaceboComparison({"true": RATE}, {}) for name in (NAME, "plain")}),
        *study.degradation_sections({NAME: DegradationSweep([DegradationLevel(0, 1, RATE, RATE)], none, 0)}),
        *study.cell_sections([GroundingCell(NAME, NAME, NAME, "vision", RATE, RATE, {})] * 2, none),
        study.relation_figure("Relation", Relation({NAME: (0.1, 0.2), "b": (0, 0)}, none), "x", "y"),
        *cross_sections(
            cross_tables([Measurement(DISTRACTION["v"], each, cell, NAME, NAME, {}) for each in (NAME, "b")], [])
        ),
    ]


KINDS = {
    # The parts; whether they have cards; whether they have tables with a name; and how many labels have one.
    "evaluate": (evaluate_parts, True, True, 1),
    "train-vector": (vector_parts, False, True, 1),
    "compare": (lambda: comparison.comparison_sections(method_results()), False, True, 1),
    "audit": (lambda: audit.audit_sections(OUTCOMES.bias(), OUTCOMES.by_category(), OUTCOMES), True, True, 3),
    "debias": (debias_parts, True, True, 3),
    "trace": (trace_parts, True, False, 0),
    "intervene": (lambda: tracing.grid_sections([Outcome(NAME, at, *[RATE] * 5) for at in (None, 1)]), False, True, 1),
    "features": (feature_parts, True, False, 0),
    "study": (study_parts, False, True, 5),
    "pool": (lambda: pool.pool_sections([replace(item, adv_caption=NAME) for item in ITEMS]), True, True, 0),
    "audit sheet": (lambda: [pool.sheet_gallery({"key": ITEMS[0]})], True, False, 0),
}


@pytest.mark.parametrize("kind", KINDS)
def test_markup_stays_text(kind, opened, capsys):
    parts, has_cards, has_names, labels = KINDS[kind]
    report = Report(
        f"{MARKUP}title", parts(), [f"{MARKUP}note"], {f"{MARKUP}name": f"{MARKUP}file"}, f"{MARKUP}finding"
    )
    page = opened(report)
    assert "i" not in page.tags
    assert all(
        f"{MARKUP}{part}" in page.text for part in ("title", "finding", "note", "name", "file", *CARD * has_cards)
    )
    assert sum(NAME in label for label in page.plot_text) == labels
    tex = b"".join(page.saved(".tex")).decode()
    assert r"\frac" not in tex and (f"{AS_LATEX}n" in tex) == has_names
    assert (NAME.replace('"', '""') in b"".join(page.saved(".csv")).decode()) == has_names
    report.print()
    printed = capsys.readouterr().out
    assert f"{MARKUP}note" in printed and printed.count("_<i>") == printed.count(MARKUP)


def test_the_comparisons_latex_file_escapes_a_benchmarks_name():
    assert f"on {AS_LATEX}n" in comparison.latex_table(method_results())


def test_a_title_stays_inside_its_attribute_and_names_no_path(opened):
    title = '../x" onload="y'
    page = opened(Report("", [rate_bars(title, {"rate": {"": {"a": RATE, "b": RATE}}}, "")]))
    assert "onload" not in page.attributes and set(page.files) == {"x-onload-y.svg", "x-onload-y.pdf"}


def test_control_characters_reach_neither_the_terminal_nor_a_plot(opened, capsys):
    text = "\x1b[2J[/bold]:smile:猫"
    bars = rate_bars("Bars", {"rate": {"": {text: RATE, "b": RATE}}}, "")
    report = Report("", [Table(text, [text], [[text]]), bars], [text], {"Data": "caf\udce9.csv"})
    assert " [2J[/bold]:smile:猫" in opened(report).plot_text
    report.print()
    printed = capsys.readouterr().out
    assert "\x1b" not in printed and printed.count(text[1:]) == 4


def test_a_users_matplotlibrc_does_not_turn_on_latex(opened):
    with matplotlib.rc_context({"text.usetex": True, "axes.formatter.use_mathtext": True}):
        labels = opened(Report("", vector_parts())).plot_text
    assert any(NAME in label for label in labels) and "1.0" in labels


@pytest.mark.parametrize(
    ("cell", "line"),
    [
        ("[1cm]", r"{}[1cm] \\"),
        ("*a", r"{}*a \\"),
        ("--blur – 2", r"-{}-blur -- 2 \\"),
        ("a\n\nb", r"a  b \\"),
        ("{#^~|}", r"\{\#\textasciicircum{}\textasciitilde{}\textbar{}\} \\"),
        ("llava-1.5 -2 [-3, 1e-5]", r"llava-1.5 $-$2 [$-$3, 1e-5] \\"),
    ],
)
def test_a_latex_row_is_only_a_row(cell, line):
    assert tabular(["name"], [[cell]], "l").splitlines()[4] == line


@pytest.mark.parametrize("formula", ["=1+1", "+A1", "-A1", "@SUM(A1)", "\t=1", "\r=1"])
def test_no_cell_of_the_audit_sheet_is_a_formula(formula, tmp_path):
    items = [
        question(formula, question=formula, caption=formula, options=(formula, "b"), hint=h) for h in (None, formula)
    ]
    sheet = PeoplesAudit(tmp_path, [], items)
    sheet.offer(items)
    with sheet.sheet.open(encoding="utf-8-sig", newline="") as file:
        _, *rows = csv.reader(file)
    for row in rows:
        assert sum(formula in cell for cell in row) == 4 and not any(cell.startswith(tuple("=+-@\t\r")) for cell in row)
    assert len(rows) == 2

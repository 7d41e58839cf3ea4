"""The report of `study` opens with the strongest result that the runs allow."""

from dataclasses import replace
from pathlib import Path

from mogr.studies.controls import compare_degradations, compare_placebos
from mogr.studies.correlation import Correlation
from mogr.studies.finding import study_finding
from mogr.studies.relations import Relation, compare_predictors, make_cells
from mogr.studies.report import correlations_table
from mogr.studies.results import Study
from tests.studies.test_relations import observed


def study_of(*outcomes, **fields):
    cells = make_cells([row for n, each in enumerate(outcomes) for row in observed(each, f"m{n}")], 1)
    r, none = Correlation.of([cell.point for cell in cells], 0), Relation.of({}, 0)
    return replace(Study([], {}, {}, {}, {}, cells, r, r, none, compare_predictors([], 0), none, [], Path()), **fields)


def test_the_paired_comparisons_come_first():
    placebos = compare_placebos(observed("fffr") + observed("frrr", placebo="neutral"))
    sweep = compare_degradations(observed("rrrr") + observed("ffuu", blur=4), 0)
    assert study_finding(study_of("fffr", placebos={"m": placebos}, knob={"m": sweep})) == (
        "On the same 4 items, m has a distraction of 75.0% with true captions and 25.0% with neutral ones (p = 0.5). "
        "On the 2 items that m solves at both levels, v-distraction is 0.0% with the sharpest images and 100.0% at "
        "blur 4 (p = 0.5)."
    )


def test_a_correlation_is_given_only_with_enough_cells():
    study = study_of("rrrrrr", "rrrrfu", "rrffuu", "rffuuu", "ffuuuu")
    assert study.grounding.r.value < -0.9 and f"correlate at r = {study.grounding.r}." in study_finding(study)
    assert correlations_table(study).rows[0][1:3] == [study.grounding.r, 5]
    assert "from 0.0% to 50.0% over 2 cells" in study_finding(study_of("rr", "rf"))
    assert "50.0% in the only cell" in study_finding(study_of("rf"))
    assert "too few items" in study_finding(study_of())

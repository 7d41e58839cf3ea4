"""Runs land in the right row and column."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import mogr
from mogr.data.native import write_items
from mogr.paths import write_json_lines
from mogr.studies.measured import Measured
from tests.plain import picture, question

pytestmark = pytest.mark.usefixtures("undrawn")


def bare(count):
    return [question(f"{n}", image=picture(20, 20, n), caption=None, correct_index=n % 3) for n in range(count)]


@pytest.fixture
def given(tiny_model, tmp_path):
    return {"model": tiny_model, "answer_prefix": "", "data": write_items(bare(9), tmp_path / "pets", copy_media=True)}


def study(tmp_path):
    return mogr.study(tmp_path / "runs", out=tmp_path / "study")


def test_each_template_gets_a_row_whether_it_ran_alone_or_with_others(given, tmp_path):
    mine = tmp_path / "mine.jinja"
    mine.write_text("{{ image }}{{ caption }} {{ question }}{% for a, b in options %} {{ a }}) {{ b }}{% endfor %}")
    several = mogr.evaluate(**given, add_captions=True, template=f"default,{mine}", out=tmp_path / "runs/a")
    mogr.evaluate(**given, add_captions=True, template=mine, out=tmp_path / "runs/b")
    mine.write_text(f"Look. {mine.read_text()}")
    mogr.evaluate(**given, add_captions=True, template=mine, out=tmp_path / "runs/c")
    found = study(tmp_path)
    rows = found.tables["Accuracy by model"].rows
    assert [row.settings for row in rows] == [
        f"template = {name}" for name in ("default", "mine.jinja", "mine.jinja #2")
    ]
    assert [row.cells["pets"].count for row in rows[:2]] == [
        each.accuracy["vt"].count for each in several.by_template.values()
    ]
    assert [note for note in found.notes if "more than one run" in note or "differ" in note] == [
        "9 answers occur in more than one run, and count once."
    ]
    assert found.runs[1].model == "smolvlm-256m (template = mine.jinja)"


def test_a_column_holds_one_set_of_items_and_caption_seeds_are_averaged(given, tmp_path):
    moved = shutil.copytree(tmp_path / "pets", tmp_path / "moved")
    runs = {"a": {}, "b": {"seed": 1}, "c": {"limit": 6}, "d": {"data": moved, "image_settings": {"do_rescale": False}}}
    for name, settings in runs.items():
        mogr.evaluate(**given | settings, add_captions=True, out=tmp_path / "runs" / name)
    rows = study(tmp_path).tables["Accuracy by model"].rows
    assert [(row.settings, row.seeds, list(row.cells)) for row in rows] == [
        ("", [0, 1], ["pets"]),
        ("", [0], ["pets (limit = 6)"]),
        ('image_settings = {"do_rescale": false}', [0], ["pets"]),
    ]


def test_each_pool_has_a_column_with_the_runs_own_rates(tiny_model, tmp_path):
    items = [
        replace(item, caption="A cat.", label=("vision", "text")[n % 2], extra={"pool": ("base", "human")[n < 12]})
        for n, item in enumerate(bare(24))
    ]
    run = mogr.evaluate(model=tiny_model, answer_prefix="", data=items, out=tmp_path / "runs/a")
    tables = study(tmp_path).tables
    for name in ("v_distraction", "t_distraction", "v_grounding", "t_grounding"):
        (row,) = tables[f"{name.replace('_', '-')} by model"].rows
        own = {f"in-memory list, {pool}": Measured.rate(getattr(rates, name)) for pool, rates in run.by_pool.items()}
        assert row.cells == {column: cell for column, cell in own.items() if cell}


def test_an_audit_and_a_repair_share_their_tables(given, tiny_matcher, tmp_path):
    candidates = tmp_path / "candidates.jsonl"
    write_json_lines(
        candidates, ({"uid": item.uid, "candidates": ["bus", "lamp", "river", "piano"]} for item in bare(9))
    )
    audit = mogr.audit(**given, matcher=tiny_matcher, out=tmp_path / "runs/audit")
    settings = {"candidates": candidates, "selector": "clip", "compare": "none", "compare_m": "none", "m": 3}
    repair = mogr.debias(**given, **settings, matcher=tiny_matcher, out=tmp_path / "runs/debias")
    unfinished = shutil.copytree(audit.out, tmp_path / "runs/unfinished")
    (unfinished / "results.json").unlink()
    found = study(tmp_path)
    common, left_out = found.notes
    assert common == "Every run has template = default." and "unfinished has not finished" in left_out

    before, after, matcher, _ = found.tables["Points above chance without the question"].rows
    assert [(row.model, row.method) for row in (before, after)] == [
        ("smolvlm-256m", "original options"),
        ("smolvlm-256m", "clip"),
    ]
    for row, bias in ((before, audit), (after, repair.after)):
        assert row.cells["pets"].value == pytest.approx(next(iter(bias.models.values())).vo.above_chance)
    assert matcher.cells["pets"].value == pytest.approx(audit.tricks["matcher"].above_chance)
    assert found.tables["Easy-option bias"].rows[1].cells["pets"].count == repair.after.easy_option_bias.count
    assert json.loads((found.out / "results.json").read_text())["tables"].keys() == found.tables.keys()
    assert "accuracy without the question ranges from" in (found.out / "report.html").read_text()


def test_the_runs_that_version_0_1_stored_give_their_own_figures(tmp_path):
    """It wrote `format_1/` with a small random model. Only the two files that a study reads are kept."""
    stored = Path(__file__).with_name("format_1")
    seed, compared, audit, repair = (
        json.loads((stored / name / "results.json").read_text())
        for name in ("vectors/seed1", "compare", "audit", "debias")
    )
    tables = mogr.study(stored, out=tmp_path).tables
    rows = tables["Paired t-distraction by method"].rows
    assert [(row.method, row.seeds) for row in rows] == [
        ("base", []),
        ("vector", []),
        ("instruction", []),
        ("vector", [0, 1]),
    ]
    assert rows[1].settings.startswith("adapter = seed0/adapter")
    assert (
        rows[2].cells["pets, test split"].value
        == compared["methods"]["instruction"]["paired"]["t_distraction"]["tuned"]["rate"]
    )
    assert tables["Accuracy at each w"].rows[0].cells["0"].value == seed["sweep"][0]["accuracy"]["rate"]
    assert [row.cells["pets"].value for row in tables["Easy-option bias"].rows] == [
        each["easy_option_bias"]["rate"] for each in (audit, repair["after"])
    ]

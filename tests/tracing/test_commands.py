import runpy
from pathlib import Path

import numpy as np
import pytest

import mogr
from mogr.diagnostics.random_models import random_adapter
from mogr.evaluation import scoring
from mogr.models.residuals import ResidualStream
from mogr.tracing import report as tracing_report
from mogr.tracing.traces import trace_items
from tests.plain import gap

PROBES = sorted(path for path in Path(__file__).parents[2].glob("probes/*.py") if path.stem != "cross_model")


@pytest.fixture(autouse=True)
def _few_heat_maps(monkeypatch):
    monkeypatch.setattr(tracing_report, "MAX_HEAT_MAPS", 2)


def test_traces_agree_with_scoring_and_the_tracer(shell, data, written, tiny, items):
    assert shell("trace", "--data", data)[0] == 0
    rows, scored = written("traces.jsonl"), {(row.uid, row.condition): row for row in mogr.score(tiny, items)}
    assert [row["uid"] for row in rows] == [item.uid for item in items[1:]]
    for row in rows:
        alone, both = scored[row["uid"], "v" if row["label"] == "vision" else "t"], scored[row["uid"], "vt"]
        assert max(gap(row["v_logits"], alone.logits), gap(row["lens"][-1], both.logits)) < 1e-5
        assert row["distracted"] != both.correct and gap(row["patch"][-1], alone.logits) < 1e-5
        assert row["margin"] == pytest.approx(np.diff(sorted(alone.logits))[-1], abs=1e-5)
        agrees = (np.argmax(row["lens"], -1) == both.predicted).tolist()
        assert all(agrees[row["commit_layer"] :]) and not (row["commit_layer"] and agrees[row["commit_layer"] - 1])
        assert int(row["control_uid"]) // 2 != int(row["uid"]) // 2
    tracer, first = mogr.Tracer(tiny), rows[0]
    source_activations = tracer.residuals([items[1], items[int(first["control_uid"])]], "v")
    assert gap(tracer.patch([items[1]] * 2, "vt", source_activations), [first["patch"], first["control"]]) < 1e-5
    vision = written("results.json")["analysis"]["vision"]
    assert vision["recovery"][-1]["rate"] == 1 and vision["auroc"] and "Too few" in written("report.html")
    patch = vision["patch"]
    assert (patch["recovery"], patch["control"]) == (vision["recovery"][1], vision["control"][1])
    assert f"at layer 1, puts {patch['recovery']['rate']:.1%}" in written("report.html")


def test_an_item_alone_in_its_window_still_has_a_control(tiny, items, monkeypatch):
    monkeypatch.setattr(scoring, "WINDOW_MEDIA", 1)
    assert [trace.control_uid for trace in trace_items(ResidualStream(tiny), items[1:3])] == ["2", "1"]
    assert trace_items(ResidualStream(tiny), items[1:2])[0].control is None


def test_an_adapter_is_set_beside_the_base_model(shell, data, written, tiny, tmp_path):
    random_adapter(tiny).write(tmp_path / "adapter")
    assert shell("trace", "--data", data, "--adapter", tmp_path / "adapter", "--w", 0.5)[0] == 0
    assert len(written("traces-base.jsonl")) == 39 and written("traces-base.jsonl") != written("traces.jsonl")
    assert all(point["value"] for point in written("results.json")["change"]["vision"]["robust"]["difference"])
    assert "What the vector changed" in written("report.html")


def test_the_grid(shell, data, written, monkeypatch):
    assert shell("intervene", "--data", data, "--layers", "1,2")[0] == 0
    results = written("results.json")
    grid = {(row["edit"], row["layer"]): row for row in results["grid"]}
    untouched, oracle = grid["no edit", None], grid["patch by oracle", 2]
    assert len(grid) == 15 and untouched["recovery"]["count"] == untouched["damage"]["count"] == 0
    assert oracle["recovery"]["rate"] == grid["patch all", 2]["recovery"]["rate"] == 1
    assert oracle["text_accuracy"] == untouched["text_accuracy"] and oracle["damage"]["count"] == 0
    assert oracle["applied"]["count"] == untouched["v_distraction"]["count"]
    assert grid["patch by gate", 1]["applied"] == grid["patch at random", 1]["applied"]
    assert 0 < grid["probe direction", 1]["p_value"] <= 1
    assert f"Without an edit, v-distraction is {untouched['v_distraction']['rate']:.1%}" in written("report.html")
    monkeypatch.setattr(ResidualStream, "read", lambda *_: pytest.fail("finished work was done again"))
    assert shell("intervene", "--data", data, "--layers", "2,1")[0] == 0 and written("results.json") == results


@pytest.mark.parametrize(("command", "message"), [("trace", "0 of 1 items"), ("intervene", "Too few items")])
def test_nothing_distracted_gives_a_plain_message(shell, data, written, command, message):
    status, printed = shell(command, "--data", data, "--limit", 1)
    assert status == 0 and message in printed and message in written("report.html")


@pytest.mark.parametrize("script", PROBES, ids=lambda path: path.stem)
def test_each_probe_script_runs(script, data, tiny_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "sys.argv", [script.name, f"--model={tiny_model}", f"--data={data}", "--limit=12", "--answer-prefix="]
    )
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out.splitlines()[-1].startswith(("layer ", "AUROC", "one guess: catches"))


def test_a_script_refuses_bad_input_as_a_command_does(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["layer_trace.py", "--data", "absent.jsonl", "--overwrite"])
    with pytest.raises(SystemExit, match="1"):
        runpy.run_path(str(PROBES[0].with_stem("layer_trace")), run_name="__main__")
    assert "absent.jsonl is not a file" in capsys.readouterr().err

"""`make paper` on two shrunk models, and the tables that `mogr study` makes of its runs."""

import json
import runpy
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from matplotlib.figure import Figure

import mogr
from mogr.data.native import write_items
from mogr.studies.measured import Measured, mean_over_seeds
from mogr.studies.stored_runs import stored_rate
from tests.no_work import forbid_work_after_loading
from tests.plain import picture, question

SCRIPT = runpy.run_path(str(Path(__file__).parents[2] / "train/paper.py"))
SAVEFIG = Figure.savefig
SMALL = {
    **{"answer_prefix": "", "epochs": 1, "w_grid": [1], "layers": [1], "logger": "none", "check_items": 0},
    "compare": {"baselines": "instruction,contrastive"},
    "sae_train": {"steps": 2, "expansion": 1, "k": 4},
}


def photos(count, **fields):
    return [
        question(f"{n}", image=picture(20, 20, n), caption=f"A cat {n} naps.", correct_index=n % 3, **fields)
        for n in range(count)
    ]


def results(folder):
    return json.loads((folder / "results.json").read_text())


def index(out):
    rows = (line.strip("| ").split(" | ") for line in (out / "index.md").read_text().splitlines()[2:] if "|" in line)
    return {title: files for _, title, files in rows}


def table(out, name):
    return pd.read_csv(out / f"study/tables/{name}.csv", dtype={"seeds": str})


@pytest.fixture(scope="module")
def paper(tiny_model, tiny_matcher, shrunk, tmp_path_factory, undrawn):
    """The script's arguments, once it has run, and a second model."""
    home = tmp_path_factory.mktemp("paper")
    items = [replace(item, domain=("cats", "dogs")[n % 2]) for n, item in enumerate(photos(42))]
    data = str(write_items(items, home / "pets", copy_media=True))
    other = shutil.copytree(shrunk("smolvlm-256m", 1), home / "smolvlm-500m")
    few = [replace(item, options=(f"{n}", f"{n + 1}", f"{n + 2}")) for n, item in enumerate(items[:4])]
    judge = {"judge_model": str(other), "judge_settings": {"answer_prefix": ""}, "compare": "cluster", "m": 2}
    settings = SMALL | {"matcher": tiny_matcher, "debias": judge}
    given = {"data": data, "out": home / "out", "template": "caption-after-image", "seeds": "0,1", "settings": settings}
    given["benchmarks"] = str(write_items(few, home / "counts", copy_media=True).parent)
    SCRIPT["main"](str(tiny_model), **given, blurs="4")
    return given | {"model": str(tiny_model), "blurs": "4"}, other


def test_every_part_is_made_or_has_its_reason(paper):
    out = paper[0]["out"]
    missing = {title: files for title, files in index(out).items() if files.startswith("Not made")}
    assert missing.keys() == {
        *("t-distraction by model", "t-distraction by domain", "Asymmetry", "Change in capability by method")
    }
    assert "it needs text items" in missing["t-distraction by model"]
    assert "mogr added its own" in (out / "index.md").read_text()
    records = [json.loads(path.read_text()) for path in out.glob("runs/*/*/run.json")]
    asked = [record["settings"]["template"] for record in records if record["command"] != "sae train"]
    assert asked == ["caption-after-image"] * 9


def test_the_tables_hold_the_runs_own_figures(paper):
    out = paper[0]["out"]
    home = out / "runs/smolvlm-256m"
    own = results(home / "evaluate")
    (row,) = table(out, "v-distraction-by-model").to_dict("records")
    assert (row["pets count"], row["pets total"]) == (own["v_distraction"]["count"], own["v_distraction"]["total"])
    (row,) = table(out, "v-distraction-by-domain").to_dict("records")
    assert row["pets: dogs total"] == own["by_domain"]["dogs"]["v_distraction"]["total"]
    (row,) = table(out, "answers-that-a-caption-breaks-and-fixes").to_dict("records")
    assert row["pets: net change"] == pytest.approx(
        100 * (own["accuracy"]["vt"]["rate"] - own["accuracy"]["v"]["rate"])
    )

    methods = table(out, "paired-v-distraction-by-method").set_index("method")
    assert list(methods.index) == ["base", "vector", "instruction", "contrastive"]
    seeds = [results(home / f"seed{seed}")["test"]["paired"]["v_distraction"]["tuned"] for seed in (0, 1)]
    mean = mean_over_seeds([Measured.rate(stored_rate(rate)) for rate in seeds])
    assert methods.loc["vector", "seeds"] == "0, 1"
    assert list(methods.loc["vector", ["pets, test split", "pets, test split high"]]) == pytest.approx(
        [mean.value, mean.high]
    )
    compared = results(home / "compare")["methods"]["instruction"]["paired"]["v_distraction"]
    assert methods.loc["instruction", "pets, test split count"] == compared["tuned"]["count"]
    assert not any("results differ" in note for note in results(out / "study")["notes"])
    assert len(table(out, "edits-against-their-controls")) == len(results(home / "intervene")["grid"])
    assert table(out, "saes-by-model")["FVU"].item() == pytest.approx(results(home / "saes")["layers"]["1"]["fvu"])


def test_groundattacks_tables_keep_the_judge_apart(paper, tmp_path):
    given, judge = paper
    (own,) = map(results, given["out"].glob("benchmarks/counts/*"))
    rows = table(given["out"], "accuracy-with-the-question").set_index("method")
    assert list(rows.index) == ["original options", "cluster", "balanced"]
    assert rows.loc["balanced", "counts count"] == own["after"]["models"][given["model"]]["v"]["count"]
    assert "figures/accuracy-against-m.pdf" in index(given["out"])["Accuracy against m"]

    both = {"model": f"{given['model']},{judge}", "out": tmp_path, "limit": 4}
    SCRIPT["main"](**given | both, skip=",".join(SCRIPT["CAPTIONED_STEPS"]))
    rows = table(tmp_path, "accuracy-with-the-question")
    assert list(rows[rows["model"] == "smolvlm-500m"]["method"])[-1] == "balanced (as their judge)"
    assert list(rows[rows["model"] == "mean of 2 backbones"]["method"]) == ["original options"]
    assert set(table(tmp_path, "easy-option-bias")["model"]) == {"smolvlm-256m"}


def test_the_figures_are_drawn(paper, monkeypatch, tmp_path):
    monkeypatch.setattr(Figure, "savefig", SAVEFIG)
    mogr.study(paper[0]["out"] / "runs", out=tmp_path)
    sweeps = (tmp_path / "figures/distraction-and-capability-against-w.svg").read_text()
    assert "strength w" in sweeps and "smolvlm-256m" in sweeps
    assert "robust, right option" in (tmp_path / "figures/the-logit-lens-by-layer.svg").read_text()


def test_a_rerun_does_no_work(paper, monkeypatch):
    given, _ = paper
    before = {path: path.read_bytes() for path in given["out"].glob("study/tables/*")}
    forbid_work_after_loading(monkeypatch)
    monkeypatch.setattr("lightning.Trainer.fit", lambda *_, **__: pytest.fail("it was trained again"))
    SCRIPT["main"](**given)
    assert {path: path.read_bytes() for path in given["out"].glob("study/tables/*")} == before


def test_a_second_model_is_added_and_gives_a_mean(paper, tmp_path):
    given, other = paper
    out = shutil.copytree(given["out"], tmp_path / "out")
    SCRIPT["main"](**given | {"model": f"{given['model']},{other}", "out": out}, skip=",".join(SCRIPT["STEPS"]))
    rates = table(out, "v-distraction-by-model")
    assert list(rates["model"]) == ["smolvlm-256m", "smolvlm-500m", "mean of 2 backbones"]
    assert rates["pets"][2] == pytest.approx(rates["pets"][:2].mean())
    assert index(out)["SAEs by model"] == "Not made: its step was left out with --skip."


def test_a_vector_on_another_benchmark_is_known_by_its_training(paper, tmp_path):
    given, _ = paper
    unseen = write_items(photos(12, question="And now?"), tmp_path / "unseen", copy_media=True)
    for seed in (0, 1):
        adapter = given["out"] / f"runs/smolvlm-256m/seed{seed}/adapter"
        for w in (0.5, 1):
            mogr.evaluate(model=given["model"], data=unseen, adapter=adapter, w=w, out=tmp_path / f"runs/{seed}-{w}")
    rows = mogr.study(tmp_path / "runs", out=tmp_path / "study").tables["Paired v-distraction by method"].rows
    assert [(row.method, row.settings, row.seeds) for row in rows] == [
        ("base", "", []),
        ("vector", "w = 0.5", [0, 1]),
        ("vector", "w = 1", [0, 1]),
    ]


def test_data_without_captions_gives_reasons_and_no_made_up_captions(tiny_model, tiny_matcher, tmp_path):
    data = write_items([replace(item, caption=None) for item in photos(12)], tmp_path / "bare", copy_media=True)
    SCRIPT["main"](
        str(tiny_model), str(data), tmp_path, skip="debias", settings={"answer-prefix": "", "matcher": tiny_matcher}
    )
    *moground, without, _, _, _, against_m = index(tmp_path).values()
    assert all(files.startswith("Not made: it needs") for files in moground)
    assert without.startswith("study/") and against_m == "Not made: its step was left out with --skip."
    assert "--add-captions" in index(tmp_path)["Paired v-distraction by method"]
    assert table(tmp_path, "v-grounding-by-model")["bare total"].item() == 12


@pytest.mark.parametrize("given", [{"settings": {"epoks": 1}}, {"skip": "epoks"}])
def test_a_misspelt_setting_is_refused_before_any_work(given, tmp_path):
    with pytest.raises(mogr.MogrError, match="epoks"):
        SCRIPT["main"](out=tmp_path, **given)
    assert not any(tmp_path.iterdir())

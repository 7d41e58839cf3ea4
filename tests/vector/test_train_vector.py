import hashlib
import json
import runpy
import sys
from dataclasses import replace
from pathlib import Path

import pytest

import mogr
from mogr.data.native import write_items
from mogr.evaluation.questions import drawn_subset
from mogr.models.adapter import StoredAdapter
from mogr.vector.capability import benchmark_names
from mogr.vector.config import TrainVectorSettings
from tests.no_work import forbid_work_after_loading
from tests.plain import picture, question

QUICK = ("--epochs", 1, "--w-grid", "0.5,1", "--learning-rate", 0.01)


def test_the_main_job(shell, written, tmp_path, monkeypatch):
    out = tmp_path / "out"
    flags = ("--limit", 20, "--recipe", "paper", *QUICK)  # Its w is not 1, so the export has to be scaled.
    status, printed = shell("train-vector", *flags)
    results = written("results.json")
    assert status == 0 and results["w"] == 0.5 and "too few to choose" in printed
    assert [point["w"] for point in results["sweep"]] == [0, 0.5, 1]
    for text in (printed, written("export/README.md")):
        assert "from the drawn pool" in text and "Capability was not checked" in text and "DATA=" in text
        assert "Images: image splitting off" in text and "not comparable with the 3–14%" in text
    assert StoredAdapter.read(out / "export").digest == StoredAdapter.read(out / "adapter").scaled(0.5).digest
    logged = written("logs/version_0/metrics.csv").splitlines()[0].split(",")
    assert {"loss", "learning_rate", "val_loss", "val_distraction"} <= set(logged)
    assert all(results["notes"][0] in text for text in (printed, written("export/README.md")))
    assert printed.index(results["notes"][0]) < printed.index("Test split, paired")

    for name, adapter in (("base", []), ("tuned", ["--adapter", out / "export"])):
        shell("evaluate", "--data", out / "items.jsonl", "--split", "test", *adapter, "--out", tmp_path / name)
        again = json.loads((tmp_path / name / "results.json").read_text())
        assert again.pop("letter_mass") == pytest.approx(results["test"][name]["letter_mass"], rel=1e-4)
        assert all(again[key] == results["test"][name][key] for key in ("accuracy", "v_distraction", "t_distraction"))
    for source in ("adapter", "export"):
        exported = mogr.export(adapter=out / source, out=tmp_path / source)
        assert StoredAdapter.read(exported.out).digest == StoredAdapter.read(out / "export").digest

    forbid_work_after_loading(monkeypatch)
    assert shell("train-vector", *flags)[0] == 0 and written("results.json") == results


def test_w_is_chosen_again_without_retraining(shell, written, tmp_path, monkeypatch):
    items = [question(str(number), image=picture(20, 20, number), caption=None) for number in range(30)]
    data, first, second = (
        write_items(part, tmp_path / name, copy_media=True).parent
        for name, part in (("data", items[:10]), ("first/bench", items[10:16]), ("second/bench", items[16:]))
    )
    (data / "items.jsonl").rename(data / "questions.jsonl")
    (data / "notes.csv").write_text("day,weather\n1,fine\n")
    flags = ("--data", data, "--recipe", "paper", "--epochs", 1, "--learning-rate", 0.01)
    status, printed = shell("train-vector", *flags, "--w-grid", 1, "--capability", first)
    assert status == 0 and str(data / "notes.csv") in printed
    assert str(tmp_path) not in str(StoredAdapter.read(tmp_path / "out/export").metadata["summary"])

    flags += (
        "--w-grid",
        "0.001,3",
        "--capability",
        second,
        "--capability-rows",
        6,
        "--max-cost",
        100,
        "--min-flips",
        99,
    )
    assert shell("train-vector", *flags, "--out", tmp_path / "fresh")[0] == 0
    monkeypatch.setattr(sys.modules["mogr.vector.command"], "train", lambda *_, **__: pytest.fail("retrained"))
    assert shell("train-vector", *flags)[0] == 0
    assert written("results.json") == json.loads((tmp_path / "fresh/results.json").read_text())
    assert written("results.json")["w"] == 0.001
    assert StoredAdapter.read(tmp_path / "out/export").digest == StoredAdapter.read(tmp_path / "fresh/export").digest
    status, printed = shell("train-vector", *flags, "--rank", 2)
    assert status != 0 and "rank was 16" in printed


def test_a_test_question_that_is_also_in_the_training_split_is_not_scored(shell, written, tmp_path):
    splits = {"0": "train", "1": "val", "2": "test"}
    items = [question(uid, image=picture(20, 20, int(uid)), split=split) for uid, split in splits.items()]
    data = write_items([*items, replace(items[0], uid="copy", split="test")], tmp_path / "data", copy_media=True)
    status, printed = shell("train-vector", "--data", data, "--recipe", "paper", *QUICK)
    assert status == 0 and "1 test items are left out" in printed and "1 training items have no adv_caption" in printed
    assert "mogr's own" not in printed  # These captions came with the data.
    assert {row["uid"] for row in written("predictions-tuned.jsonl")} & {"2", "copy"} == {"2"}


def test_validation_does_not_change_the_vector(shell, tmp_path):
    for logger in ("csv", "none"):  # Without a logger there is no validation.
        assert shell("train-vector", "--limit", 20, *QUICK, "--logger", logger, "--out", tmp_path / logger)[0] == 0
    assert "val_loss" in (tmp_path / "csv/logs/version_0/metrics.csv").read_text()
    assert len({StoredAdapter.read(tmp_path / logger / "adapter").digest for logger in ("csv", "none")}) == 1


def test_several_seeds(shell, written):
    assert shell("train-vector", "--limit", 12, *QUICK, "--recipe", "paper", "--seeds", "3,1")[0] == 0
    rates = [written(f"seed{seed}/results.json")["test"]["tuned"]["accuracy"]["vt"]["rate"] for seed in (3, 1)]
    spread = written("results.json")["spread"]["accuracy, vt"]
    assert spread["tuned"] == {"3": rates[0], "1": rates[1]} and spread["mean"] == sum(rates) / 2
    assert spread["deviation"] == pytest.approx(abs(rates[0] - rates[1]) / 2**0.5)
    assert [written(f"seed{seed}/run.json")["seed"] for seed in (3, 1)] == [3, 1]
    assert next(iter(written("results.json")["spread"])).endswith("paired")
    assert shell("train-vector", "--limit", 12, *QUICK, "--recipe", "paper", "--seeds", "3,1", "--max-cost", 9)[0] == 0


def test_folds_report_every_question_once(tiny_model, tmp_path, capsys):
    items = [question(str(number), image=picture(20, 20, number), caption=None) for number in range(8)]
    script = runpy.run_path(str(Path(__file__).parents[2] / "train/recipe_folds.py"))
    data = write_items(items, tmp_path / "data", copy_media=True)
    script["main"](data, tiny_model, tmp_path, folds=2, answer_prefix="")
    folds = [mogr.load_items(data=tmp_path / f"fold{fold}", split="test") for fold in (0, 1)]
    assert sorted(item.uid for fold in folds for item in fold) == [item.uid for item in items]
    assert "with recipe paper (paired p" in capsys.readouterr().out

    runs = [tmp_path / f"paper-as-paper-fold{fold}" for fold in (0, 1)]
    probe = runpy.run_path(str(Path(__file__).parents[2] / "train/vector_transfer.py"))
    shares = probe["assign_to_runs"](items, runs)
    assert [[item.uid for item in share] for share in shares] == [[item.uid for item in fold] for fold in folds]
    probe["main"](",".join(map(str, runs)), str(data), model=tiny_model, out=tmp_path / "transfer", answer_prefix="")
    assert "names the right option" in capsys.readouterr().out


def test_a_script_asks_for_the_flags_that_it_needs(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["vector_transfer.py", "--data=drawn"])
    with pytest.raises(SystemExit):
        runpy.run_path(str(Path(__file__).parents[2] / "train/vector_transfer.py"), run_name="__main__")
    assert "required" in capsys.readouterr().err


def test_plain_questions_with_a_capability_benchmark(shell, written, tmp_path):
    items = [question(str(number), image=picture(20, 20, number), caption=None) for number in range(14)]
    data, benchmark = (
        write_items(part, tmp_path / name, copy_media=True)
        for name, part in (("d", items[:8]), ("benchmark", items[8:]))
    )
    status, printed = shell("train-vector", "--data", data, "--capability", benchmark.parent, *QUICK)
    results = written("results.json")
    assert status == 0 and "Capability was checked on benchmark" in printed
    assert printed.index("Test split, paired") < printed.index("each model on the items it solves")
    assert all(point["capability"]["benchmark"]["total"] == 3 for point in results["sweep"])
    assert results["capability"]["benchmark"]["paired"]["accuracy"]["vt"]["tuned"]["total"] == 3
    assert {row["label"] for row in written("items.jsonl") if row["caption"]} == {"vision", "text"}


def test_the_papers_protocol_on_a_moground_release(shell, written, tmp_path):
    release, manifest = tmp_path / "release", []
    (release / "images/cc3m").mkdir(parents=True)
    parts = {
        "base": [{"split": split, "pass_v": True} for split in ("train", "train", "val", "test")],
        "retrieved": [{"half": "dev"}, {"half": "heldout"}],
        "human": [{}],
    }
    for pool, rows in parts.items():
        for number, row in enumerate(rows):
            name, content = f"images/cc3m/{pool}{number}.png", picture(20, 20, len(manifest)).read()
            (release / name).write_bytes(content)
            manifest.append({"file": name, "source": "cc3m", "sha256": hashlib.sha256(content).hexdigest()})
            row |= {"uid": name, "candidate_id": "c", "seed_id": "s", "rationale": "r", "image": name, "caption": "Hi."}
            row |= {
                "question": "?",
                "options": ["x", "y"],
                "correct_index": 0,
                "label": "text" if number == 1 else "vision",
            }
        (release / f"moground_{pool}").mkdir()
        (release / f"moground_{pool}/items.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (release / "images/MANIFEST.jsonl").write_text("\n".join(map(json.dumps, manifest)))
    paper = Path(__file__).parents[2] / "configs/paper.yaml"
    assert shell("train-vector", "--config", paper, "--data", release, "--capability", "none")[0] == 0
    results = written("results.json")
    assert results["sweep"][0]["distraction"].keys() == {"base", "retrieved"} and len(results["sweep"]) == 7
    assert results["test"]["paired_by_pool"].keys() == {"base", "retrieved", "human"}
    assert written("run.json")["settings"]["capability_order"] == "paper"


def test_the_default_recipe_follows_the_data():
    given = [{}, {"data": "mine.csv"}, {"data": "mine.csv", "recipe": "consistency"}]
    found = [(each.recipe, each.epochs, each.p_everyday) for each in (TrainVectorSettings(**flags) for flags in given)]
    assert found == [("consistency", 3, 0.6), ("invariance", 4, 0.4), ("consistency", 3, 0.6)]


def test_large_presets_get_a_benchmark_and_a_large_pool():
    small, large = TrainVectorSettings(), TrainVectorSettings(model="qwen2.5-vl-3b")
    assert [benchmark_names(each, each.model) for each in (small, large, replace(large, capability="none"))] == [
        [],
        ["mmstar"],
        [],
    ]
    assert [len(mogr.load_items(subset=drawn_subset(each))) for each in (small, large)] == [420, 3400]

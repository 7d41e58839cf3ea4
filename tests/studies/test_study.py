import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import pytest

import mogr
from mogr import MogrError, Video
from mogr.cli import main
from mogr.data.degradation import INTACT, Degradation, degrade
from mogr.data.native import write_items
from mogr.diagnostics.random_models import random_adapter
from tests.plain import gap, logits, picture, plain_logits, question


def test_degraded_pictures_keep_their_size_and_never_share_features(tiny):
    item, seen = question(), []
    for degradation in (INTACT, Degradation(blur=3), Degradation(blur=9), Degradation(downscale=0.05)):
        (worse,) = degrade([item], degradation)
        (row,) = mogr.score(tiny, [worse], ["v"])
        assert worse.image.load().size == (60, 60)
        assert gap(row.logits, plain_logits(tiny.model, tiny.template.processor, row, worse.image)) < 1e-5
        assert all(gap(logits([row]), other) > 1e-4 for other in seen)
        seen.append(logits([row]))


def test_video_is_degraded_too(shared):
    clip = Video(str(shared / "data/clips/bird.mkv"), 0.5)
    worse = degrade([question(image=None, video=clip)], Degradation(blur=8))[0].video
    sharp, blurred = (abs(np.diff(np.float32(each.load(1).pictures[0]), axis=0)).max() for each in (clip, worse))
    assert blurred < sharp / 2 and worse.digest != clip.digest and worse.start == 0.5


def test_the_whole_study(tiny_model, tmp_path, capsys):
    items = [
        question(f"{n}", image=picture(20, 20, n // 3), caption=f"A cat {n} naps.", correct_index=n % 3)
        for n in range(9)
    ]
    script = runpy.run_path(str(Path(__file__).parents[2] / "probes/cross_model.py"))
    models = f"{tiny_model},{shutil.copytree(tiny_model, tmp_path / 'smolvlm-500m')}"
    data = write_items(items, tmp_path / "data", copy_media=True)
    script["main"](models, data, tmp_path, blurs="4", downscales="", answer_prefix="")
    assert "too few points" in capsys.readouterr().out
    page = (tmp_path / "study/report.html").read_text()
    assert "with true captions and" in page.partition('class="finding">')[2].partition("</p>")[0]
    assert all(f"<dt>{term}</dt>" in page for term in ("placebo", "paired", "p", "cell", "v-grounding", "interval"))

    runs = sorted((tmp_path / "runs").glob("*/*"))
    assert main(["study", *map(str, runs), "--cell-items", "9", "--out", str(tmp_path / "again")]) == 0
    found = json.loads((tmp_path / "again/results.json").read_text())
    intact = json.loads((runs[1] / "results.json").read_text())
    assert list(found["knob"]) == list(found["placebos"]) == ["smolvlm-256m", "smolvlm-500m"]
    assert (
        found["cells"][0]["distraction"]
        == found["placebos"]["smolvlm-256m"]["flips"]["true"]
        == intact["v_distraction"]
    )
    assert found["knob"]["smolvlm-256m"]["levels"][0]["grounding"] == intact["v_grounding"]

    (runs[0] / "results.json").unlink()
    with pytest.raises(MogrError, match="has not finished"):
        mogr.study(runs, out=tmp_path / "third")
    with pytest.raises(MogrError, match="holds no run"):
        mogr.study(tmp_path / "data")


def test_an_adapter_is_set_beside_its_base_model_on_the_same_items(tiny, tiny_model, tmp_path, capsys):
    items = [question(f"{n}", image=picture(20, 20, n), caption=None, correct_index=n % 3) for n in range(12)]
    random_adapter(tiny, std=0.5).write(tmp_path / "adapter")
    data = write_items(items, tmp_path / "data", copy_media=True)
    given = {"model": tiny_model, "data": data, "answer_prefix": "", "add_captions": True}
    base = mogr.evaluate(**given, out=tmp_path / "runs/base")
    capsys.readouterr()
    tuned = mogr.evaluate(**given, adapter=tmp_path / "adapter", out=tmp_path / "runs/tuned")
    finding, first_table, *_ = filter(None, capsys.readouterr().out.splitlines())
    assert first_table.startswith("The adapter beside the base model")

    def right(run, condition):
        lines = map(json.loads, (run.out / "predictions.jsonl").read_text().splitlines())
        return {row["uid"] for row in lines if row["condition"] == condition and row["correct"]}

    solved, paired = right(base, "v"), tuned.paired.v_distraction
    assert solved and solved != right(tuned, "v") and base.paired is None and paired.base == base.v_distraction
    assert (paired.tuned.count, paired.tuned.total) == (len(solved - right(tuned, "vt")), len(solved))
    rates = f"v-distraction is {paired.base.rate:.1%} for the base model and {paired.tuned.rate:.1%}"
    assert f"{rates} with the adapter (p " in finding

    study = mogr.study(tmp_path / "runs", out=tmp_path / "study")
    assert list(study.vectors.values()) == [{"v_distraction": paired}]
    finding, first_table, *_ = filter(None, capsys.readouterr().out.splitlines())
    assert rates in finding and first_table.startswith("Each adapter beside its base model, paired")
    assert base.images and [run.images for run in study.runs] == [base.images] * 2
    assert [run.captions for run in study.runs] == ["mogr's own"] * 2 and any("3–14%" in note for note in study.notes)

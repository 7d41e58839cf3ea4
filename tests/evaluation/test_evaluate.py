import json
from dataclasses import replace
from itertools import chain

import pytest

import mogr
from mogr.data.drawn.pool import draw_pool
from mogr.data.native import write_items
from mogr.diagnostics.random_models import random_adapter
from mogr.evaluation import scoring
from mogr.models.backbone import Backbone
from tests.plain import gap, logits, mixed_items, picture, question


def test_it_writes_the_documented_files(shell, data, written, tiny):
    status, printed = shell("evaluate", "--data", data, "--conditions", "vo,V,t,vt")
    assert status == 0 and "v-grounding" in printed
    expected = mogr.score(tiny, mixed_items(), ["v", "t", "vt", "vo"])
    assert written("predictions.jsonl") == [vars(row) for row in expected]
    results, record = written("results.json"), written("run.json")
    assert results["accuracy"]["vo"]["count"] == sum(row.correct for row in expected[3::4])
    assert (
        results["v_distraction"].keys() == results["t_distraction"].keys() == {"count", "total", "rate", "low", "high"}
    )
    assert record.keys() >= {"format_version", "settings", "seed", "model_revision", "data_hash", "versions"}
    assert record["settings"]["dtype"] == "float32"


def test_an_adapter_is_applied_at_w(shell, data, written, tiny, tmp_path):
    random_adapter(tiny, std=0.2).write(tmp_path / "adapter")
    assert shell("evaluate", "--data", data, "--adapter", tmp_path / "adapter", "--w", "-0.5")[0] == 0
    adapter = mogr.Adapter.load(tiny, tmp_path / "adapter")
    with adapter.at(-0.5):
        expected = logits(mogr.score(tiny, mixed_items()))
    adapter.remove()
    assert gap([logit for row in written("predictions.jsonl") for logit in row["logits"]], expected) < 1e-6
    random_adapter(tiny, std=0.1).write(tmp_path / "adapter")
    assert (
        "the adapter has changed"
        in shell("evaluate", "--data", data, "--adapter", tmp_path / "adapter", "--w", "-0.5")[1]
    )


def test_circular_scoring_and_categories(shell, written, tmp_path, tiny):
    items = [replace(item, extra={"category": item.label}) for item in mixed_items()]
    shell(
        "evaluate", "--data", write_items(items, tmp_path / "data", copy_media=True), "--circular", "--conditions", "v"
    )
    rotated = [mogr.score(tiny, [item.rotated(n) for n in range(len(item.options))], ["v"]) for item in items]
    assert gap([x for row in written("rotations.jsonl") for x in row["logits"]], logits(chain(*rotated))) < 1e-5
    results = written("results.json")
    assert results["circular_accuracy"]["v"]["count"] == sum(all(row.correct for row in rows) for rows in rotated)
    assert {name: rates["accuracy"]["v"]["total"] for name, rates in results["by_category"].items()} == {
        "text": 1,
        "vision": 3,
    }
    assert len(written("predictions.jsonl")) == 4


def test_conditions_that_items_lack_are_counted(shell, written, tmp_path):
    data = write_items([question("a", caption=None), question("b", caption=None)], tmp_path / "data", copy_media=True)
    assert "nothing to score" in shell("evaluate", "--data", data, "--conditions", "vt")[1]
    assert "vt leaves out the 2 items that have no caption" in shell("evaluate", "--data", data)[1]
    assert written("results.json")["v_distraction"]["rate"] is None
    shell("evaluate", "--data", data, "--add-captions", "--overwrite")
    assert written("results.json")["accuracy"]["vt"]["total"] == 2


def test_the_report_shows_flips_and_keeps_markup_as_text(shell, written, tmp_path, monkeypatch):
    markup = r"<script>[/bold]$\frac$"
    items = [question(markup, caption=markup, question=markup, domain=markup), question("b", domain="plain")]

    def rows(_, queries, _layout):
        return [scoring.Prediction(i.uid, name, "", [], [], int(name == "v"), name == "v", 1) for i, name in queries]

    monkeypatch.setattr(scoring, "predict_window", rows)
    status, printed = shell("evaluate", "--data", write_items(items, tmp_path / "data", copy_media=True))
    page = written("report.html")
    assert status == 0 and markup in printed
    assert "<script>" not in page and page.count("&lt;script&gt;") == 4
    assert page.count('src="data:image/jpeg') == 2 and page.count("src=") == page.count('src="data:')


def test_a_stopped_run_goes_on_where_it_was(shell, data, written, monkeypatch):
    monkeypatch.setattr(scoring, "WINDOW_MEDIA", 1)
    shell("evaluate", "--data", data)
    expected, last_states, calls = written("predictions.jsonl"), Backbone.last_states, []

    def stop_once(backbone, prompts):
        if "Which one?" not in prompts[0].text and "these" not in prompts[0].text:  # The check at load.
            return last_states(backbone, prompts)
        calls.append(len(prompts))
        if len(calls) == 2:
            raise KeyboardInterrupt
        return last_states(backbone, prompts)

    monkeypatch.setattr(Backbone, "last_states", stop_once)
    status, printed = shell("evaluate", "--data", data, "--overwrite")
    assert status == 130 and "To resume" in printed
    assert shell("evaluate", "--data", data)[0] == 0
    assert written("predictions.jsonl") == expected and calls == [6, 3, 3, 3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image": "gone.png"}, "gone.png is missing"),
        ({"image": "items.jsonl"}, "corrupt or not an image"),
        ({"correct_index": 7}, "out of range"),
        ({"uid": "a"}, "repeated"),
        ({"caption": "word " * 9000}, "past the context length"),
    ],
)
def test_bad_rows_are_named_before_any_work(shell, data, tmp_path, change, message):
    rows = [json.loads(line) for line in data.read_text().splitlines()]
    rows[2] |= change
    data.write_text("\n".join(map(json.dumps, rows)))
    status, printed = shell("evaluate", "--data", data)
    assert status == 1 and message in printed and "items.jsonl, line 3" in printed
    assert not (tmp_path / "out").exists()


def test_an_adapters_training_questions_are_left_out_and_counted(tiny_model, tmp_path):
    data = write_items(draw_pool(24), tmp_path / "data", copy_media=True)
    given = {"model": tiny_model, "answer_prefix": "", "data": data}
    adapter = mogr.train_vector(**given, epochs=1, w_grid=[1], out=tmp_path / "vector").out / "adapter"
    held_out = {item.uid for item in draw_pool(24) if item.split != "train"}
    for command in (mogr.evaluate, mogr.trace, mogr.intervene):
        result = command(**given, adapter=adapter, out=tmp_path / command.__name__)
        assert f"{24 - len(held_out)} of 24 items are left out, since the adapter was trained on them." in result.notes
        assert any("not comparable with the 3–14%" in note for note in result.notes)
    rows = (tmp_path / "evaluate" / "predictions.jsonl").read_text().splitlines()
    assert {json.loads(row)["uid"] for row in rows} == held_out
    with pytest.raises(mogr.MogrError, match="trained on every one of these questions"):
        mogr.evaluate(**given, adapter=adapter, split="train", out=tmp_path / "train")


def test_a_run_resumes_on_the_converted_copy_of_its_data(shell, written, tmp_path, monkeypatch):
    monkeypatch.setattr(scoring, "WINDOW_MEDIA", 2)
    for number in range(6):  # Converting merges the files that have equal bytes.
        (tmp_path / f"{number}.png").write_bytes(picture(60, 60, number % 3).read())
    items = [question(f"q{n}", question=f"Which {n}?", image=mogr.Image(str(tmp_path / f"{n}.png"))) for n in range(6)]
    original = write_items(items, tmp_path / "original", copy_media=False)
    mogr.convert(data=original, out=tmp_path / "copy")
    assert shell("evaluate", "--data", original)[0] == 0
    expected = written("predictions.jsonl")
    assert shell("evaluate", "--data", tmp_path / "copy")[0] == 0
    assert written("predictions.jsonl") == expected

    (tmp_path / "out" / ".progress" / "windows.json").unlink()  # As in a run of version 0.1.
    status, printed = shell("evaluate", "--data", tmp_path / "copy")
    assert status == 1 and "begun on another copy of the data" in printed

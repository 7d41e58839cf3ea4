import json
import tracemalloc
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

import mogr
from mogr.diagnostics.random_models import random_adapter
from mogr.models.residuals import ResidualStream
from mogr.runs.journal import Journal
from mogr.tracing import flows
from mogr.tracing.config import SPANS, FlowSettings
from mogr.tracing.flow_analysis import Halves, ItemMargins, analyse_flows, rank_heads, split_in_halves
from mogr.tracing.flow_report import flow_finding
from mogr.tracing.flows import ItemFlow
from mogr.tracing.recording import RecordedPass
from tests.plain import gap, picture, question
from tests.pretend_device import pretend_device

TOLERANCE = 2e-5


def test_the_rows_agree_with_the_tracer_and_the_results_with_the_rows(shell, data, written, tiny, items, monkeypatch):
    flags = ("--data", data, "--limit", 20, "--window", 2)
    status, printed = shell("flow", *flags)
    assert status == 0, printed
    rows, results, tracer = written("flow.jsonl"), written("results.json"), mogr.Tracer(tiny)
    by_uid = {item.uid: item for item in items}
    assert "0" not in [row["uid"] for row in rows] and {row["label"] for row in rows} == {"vision", "text"}
    for row in (rows[0], next(row for row in rows if row["label"] == "text")):
        item = by_uid[row["uid"]]
        assert row["spans"] == {name: list(tracer.prompt(item).spans[name]) for name in SPANS}
        assert len(row["knockout"]) == 10 and row["knockout"].keys() == row["control"].keys()
        assert row["distracted"] != mogr.score(tiny, [item], "vt")[0].correct
        assert gap(row["knockout"]["caption->options"], tracer.knockout([item], "caption", "options", 2)[0]) < TOLERANCE
        assert gap(row["patch"]["mlp"]["question"], tracer.patch_span([item], "question", "mlp")[0]) < TOLERANCE
        assert gap(row["patch"]["residual"]["last"][-1], row["neutral_logits"]) < TOLERANCE
        assert gap(row["head_attribution"], tracer.head_attribution([item])[0]) < TOLERANCE

    vision = results["analysis"]["vision"]
    distracted = [row for row in rows if row["distracted"] and row["label"] == "vision"]
    for kind in ("knockout", "control"):
        right = [np.argmax(row[kind]["caption->last"], -1) == row["correct_index"] for row in distracted]
        assert [rate["count"] for rate in vision[kind]["caption->last"]["recovery"]] == np.sum(right, 0).tolist()
    ablated, top = written("heads.jsonl"), [(head["layer"], head["head"]) for head in vision["heads"]]
    first = next(row for row in ablated if by_uid[row["uid"]].label == "vision")
    assert first["sizes"] == [1, 2, 3] and not set(map(tuple, first["random_heads"])) & set(top)
    for key, heads in (("top", top), ("random", first["random_heads"])):
        assert gap(first[key][-1], tracer.ablate_heads([by_uid[first["uid"]]], heads)[0]) < TOLERANCE
    held_out = {by_uid[row["uid"]].image.digest for row in ablated if by_uid[row["uid"]].label == "vision"}
    ranking = [row["head_attribution"] for row in distracted if by_uid[row["uid"]].image.digest not in held_out]
    assert gap(vision["head_attribution"], np.mean(ranking, 0)) < TOLERANCE
    for words in ("the caption gets in", "Attention knockout by span", "Attention over a vision item&#39;s picture"):
        assert words in written("report.html").replace("The caption", "the caption")

    monkeypatch.setattr(RecordedPass, "__init__", lambda *_, **__: pytest.fail("finished work was done again"))
    assert shell("flow", *flags)[0] == 0 and written("results.json") == results


def test_an_adapter_is_set_beside_the_base_model_in_a_narrowed_sweep(shell, data, written, tiny, tmp_path):
    random_adapter(tiny).write(tmp_path / "adapter")
    narrow = ("--sources", "caption", "--targets", "request,last", "--components", "residual", "--limit", 16)
    layout = ("--template", "caption-after-options")
    status, printed = shell("flow", "--data", data, "--adapter", tmp_path / "adapter", "--w", 0.5, *narrow, *layout)
    assert status == 0, printed
    tuned = {row["uid"]: row for row in written("flow.jsonl")}
    base = [row for row in written("flow-base.jsonl") if row["distracted"] and row["label"] == "vision"]
    pairs = [(row, tuned[row["uid"]]) for row in base if row["uid"] in tuned]
    assert list(pairs[0][0]["knockout"]) == ["caption->request", "caption->last"]

    def gain(row):
        logits = np.array([row["vt_logits"], *row["knockout"]["caption->last"]])
        margins = logits[:, row["correct_index"]] - np.delete(logits, row["correct_index"], 1).max(1)
        return margins[1:] - margins[0]

    expected = np.mean([gain(new) - gain(old) for old, new in pairs], 0)
    change = written("results.json")["change"]["vision"]
    assert gap(change["knockout"]["caption->last"], expected) < TOLERANCE < abs(expected).max()
    assert all(f"What the vector changed in the {name}" in written("report.html") for name in ("patches", "heads"))


def test_layers_without_attention_are_named_and_have_no_heads(shrunk, open_shrunk, tmp_path):
    backbone = open_shrunk("qwen3.5-0.8b")
    answer = mogr.score(backbone, [question()], "v")[0].predicted
    given = [question(correct_index=answer)]
    result = mogr.flow(model=shrunk("qwen3.5-0.8b"), answer_prefix="", data=given, out=tmp_path, techniques="heads")
    assert result.layers_without_attention[0] == 0 and "have no attention between the tokens" in " ".join(result.notes)
    row = json.loads((tmp_path / "flow.jsonl").read_text())
    assert not row["knockout"] and not any(row["head_attribution"][0]) and all(row["head_attribution"][-1])


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (("--limit", 1), 0, "nothing to follow"),
        (("--sources", "captions"), 1, "sources must be among"),
        (("--template", "words"), 1, "words"),
    ],
)
def test_a_run_that_can_show_nothing_says_why(shell, data, flags, status, message):
    found, printed = shell("flow", "--data", data, *flags)
    assert found == status and message in printed


def test_every_tensor_is_on_the_card_in_bfloat16(shrunk, tmp_path):
    loaded = {"model": shrunk("qwen3-vl-4b"), "answer_prefix": ""}
    with pretend_device() as device:
        tracer = mogr.Tracer(**loaded)
        drafts = [question(str(n), image=picture(60, 60, n), options=tuple("abcdefghijklmnop")) for n in range(2)]
        answers = mogr.score(tracer.backbone, drafts, "v")
        given = [replace(item, correct_index=row.predicted) for item, row in zip(drafts, answers, strict=True)]
        result = mogr.flow(**loaded, data=given, out=tmp_path, sources="caption", targets="image,last")
        found = [
            tracer.ablate_heads(given, [(0, 1)]),
            tracer.attention(given[0], span="last"),
            tracer.vocabulary_lens(tracer.token_residuals(given[0], span="last")),
        ]
        assert all(each.device.type == "cpu" and each.dtype == torch.float32 for each in found)
    assert tracer.backbone.model.dtype == torch.bfloat16 and set(device.attention) == {False}
    assert result.analysis["vision"].distraction.total == 2


def planted(uid, distracted, fixed_at):
    """An item that only the knockout of the options at one layer puts right."""
    item, unedited = question(uid), [1.0, 0.0, 0.0] if distracted else [0.0, 1.0, 0.0]
    same = {"caption->last": [unedited] * 6, "caption->options": [unedited] * 6}
    knockout = same | {"caption->options": [[0.0, 2.0, 0.0] if at == fixed_at else unedited for at in range(6)]}
    attribution = [[float(at == fixed_at), 0.0] for at in range(6)]
    row = ItemFlow(uid, "vision", 1, [], distracted, unedited, {}, knockout, same, {}, None, {}, attribution)
    return ItemMargins.of(item, row)


def test_the_finding_is_chosen_on_one_half_and_measured_on_the_other():
    choosing = [planted(f"c{n}", n < 8, 1) for n in range(10)]
    found = analyse_flows(Halves(choosing, [planted(f"h{n}", n < 8, 1) for n in range(10)]), 3, [], [])
    assert flow_finding({"vision": found}, {}, {}).startswith(
        "The caption gets in through the options, in layers 1 to 3: blocking that attention puts 100.0% (8 of 8)"
    )
    halves = Halves(choosing, [planted(f"h{n}", True, 4) for n in range(20)])
    found = analyse_flows(halves, 3, [], [])
    assert (found.best[0].first_layer, found.best[0].held_out.recovery.count) == (1, 0)
    assert flow_finding({"vision": found}, {}, {}).startswith("This run does not show where the caption gets in")
    assert rank_heads(halves, range(6), 1) == [(1, 0)]


@pytest.mark.parametrize("seed", range(3))
def test_the_halves_share_no_image_and_both_have_distracted_items(seed):
    rows = [planted(str(n), n in (0, 7), 0) for n in range(30)]
    images = {str(n): n // 3 for n in range(30)}
    halves = split_in_halves(rows, images, seed)
    first, second = ({images[row.item.uid] for row in half} for half in halves)
    assert first.isdisjoint(second) and sum(map(len, halves)) == 30
    assert [sum(row.distracted for row in half) for half in halves] == [1, 1]


def test_the_rows_do_not_stay_in_memory(tiny, tmp_path):
    stream, item = ResidualStream(tiny), question()
    row = flows.item_flow(stream, FlowSettings(), item, tiny.prompts([(item, "vt")])[0])
    fresh = partial(lambda text, *_: ItemFlow(**json.loads(text)), json.dumps(vars(row)))

    def peak(count):
        tracemalloc.start()
        rows = flows.stored_rows(stream, fresh, [item] * count, "", Journal(tmp_path / str(count)))
        assert sum(1 for _ in rows()) == count
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(96) < 1.3 * peak(16)

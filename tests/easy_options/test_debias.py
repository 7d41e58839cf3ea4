import json
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import mogr
from mogr import MogrError
from mogr.cli import main
from mogr.models.chat import Request
from mogr.models.chat_config import ChatSettings
from mogr.models.chat_endpoint import EndpointChat
from mogr.models.chat_local import LocalChat

pytestmark = pytest.mark.usefixtures("no_stored_replies")

SMALL_LLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def debias(tiny_matcher, tmp_path):
    def debias(out="run", **settings):
        quick = {"matcher": tiny_matcher, "compare": "none", "compare_m": "none", "device": "cpu", "judge": False}
        result = mogr.debias(**(quick | settings), out=tmp_path / out)
        return result, mogr.load_items(data=result.out)

    return debias


def test_mined_options_from_the_shell(coco, tiny_matcher, tiny_model, tmp_path, debias):
    flags = ["--data", coco, "--limit", 8, "--candidates", "mined", "--compare-m", "2,4", "--out", tmp_path / "run"]
    flags += ["--matcher", tiny_matcher, "--models", tiny_model, "--answer-prefix", "", "--no-judge"]
    assert main(["debias", *map(str, flags)]) == 0
    items, results = mogr.load_items(data=tmp_path / "run"), json.loads((tmp_path / "run/results.json").read_text())
    assert results["repaired"] == 8 and results["judge"] is None and all(item.extra["unjudged"] for item in items)
    assert any(note.startswith("Images for smolvlm-256m: ") for note in results["notes"])
    assert list(results["by_selector"]) == ["random", "clip", "cluster", "balanced"]
    assert results["by_m"]["clip"]["2"]["tricks"]["matcher"]["chance"] == pytest.approx(1 / 3)
    assert results["by_m"]["balanced"]["4"]["models"][str(tiny_model)]["v"]["chance"] == pytest.approx(1 / 5)
    assert "Accuracy against m" in (tmp_path / "run/report.html").read_text()
    for name in ("items.tsv", "items.parquet"):
        assert [item.options for item in mogr.load_items(data=tmp_path / "run/export" / name)] == [
            i.options for i in items
        ]

    audit = mogr.audit(
        data=tmp_path / "run", model=tiny_model, matcher=tiny_matcher, answer_prefix="", out=tmp_path / "a"
    )
    assert vars(audit.models[str(tiny_model)].vo) == results["after"]["models"][str(tiny_model)]["vo"]
    assert vars(audit.tricks["matcher"]) == results["after"]["tricks"]["matcher"]

    stage = {"data": coco, "limit": 8, "candidates": tmp_path / "run/candidates.jsonl"}
    assert [item.options for item in debias("again", **stage)[1]] == [item.options for item in items]
    with pytest.raises(MogrError, match="would delete"):
        debias(**stage, overwrite=True)


def test_published_candidates_and_items_without_any(debias, shared):
    folder = shared / "data/mmstar"
    result, items = debias(data=folder / "mmstar.parquet", limit=4, candidates=folder / "candidates.jsonl", m=4)
    assert (result.repaired, result.kept) == (3, {"too few candidates": 1})
    assert "still more than 3 points from chance" in result.notes[0]
    assert [len(item.options) for item in items] == [5, 5, 5, 4]
    assert items[0].extra["category"] == "coarse perception"


def test_items_that_cannot_be_repaired_are_kept(debias, photos, tmp_path):
    image = {"image": photos[0].image.name}
    rows = [
        {"question": "Which?", "options": ["cat", "dog", "All of the above"], "correct_index": 2, **image},
        {"question": "Which?", "options": ["cow", "hen", "fox"], "correct_index": 0},
        {"question": "<script>", "options": ["bus", "car", "<b>van"], "correct_index": 0, **image},
    ]
    (tmp_path / "q.jsonl").write_text("\n".join(map(json.dumps, rows)))
    result, items = debias(data=tmp_path / "q.jsonl", candidates="mined")
    assert result.kept == {"the answer is about the other options": 1, "no image or video": 1}
    assert [list(item.options) for item in items[:2]] == [row["options"] for row in rows[:2]]
    assert "<script>" not in (result.out / "report.html").read_text()


def test_the_llm_chain_asks_again_judges_and_pays_once(debias, server, coco, capsys, monkeypatch, tmp_path):
    descriptions = iter(["I'm sorry, I can't see it.", "A room."])

    def script(text):
        if text.startswith("Describe"):
            return next(descriptions)
        if "Answer with one letter" in text or "Write its letter" in text:
            return "C" if re.search("C. (lamp|couch|tv)", text) else "Hard to say." if "C. rug" in text else "D"
        if "potted plant" in text:
            return {"message": {"refusal": "No."}}
        return "- window\n- ceiling\n- mirror" if "Do not repeat" in text else "1. lamp\n2. The couch\n3. rug\n4. rug"

    server.script = script
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    given = {"data": coco, "limit": 3, "llm": "mock", "endpoint": server.url, "enough": 4, "judge": True}
    given |= {"selector": "clip", "m": 4, "judge_rounds": 2}
    with pytest.raises(MogrError, match="up to 72 requests"):
        debias(**given, max_requests=0)
    assert "needs 22 chat requests" in capsys.readouterr().err and not server.bodies

    result, (couch, tv, plant) = debias(**given)
    assert (
        couch.extra["kept_because"] == "too few safe candidates" and plant.extra["kept_because"] == "too few candidates"
    )
    assert set(tv.options) == {"tv", "The couch", "window", "ceiling", "mirror"} and not tv.extra["unjudged"]
    assert result.dropped == {"repeats the answer": 1, "judged a right answer": 2, "no verdict": 2}
    assert result.usage["llm"].statuses["refused"] == 3
    assert all("image_url" in str(body) for body in server.bodies if "none of these" in str(body))
    sent = len(server.bodies)
    assert sum(usage.sent for usage in result.usage.values()) == sent <= 72

    # A server's replies are stored with their run, so another run takes the candidates from this one's file.
    assert debias(**given)[1][1].options == tv.options
    listed = {"data": coco, "limit": 3, "candidates": result.out / "candidates.jsonl"}
    assert len(debias("other", **listed, selector="cluster", m=2)[1][0].options) == 3
    assert len(server.bodies) == sent
    assert not any(b"sk-secret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_the_chain_runs_on_video_with_local_models(debias, shared, tiny_model):
    models = {"captioner": tiny_model, "llm": SMALL_LLM, "caption_tokens": 4, "reply_tokens": 12, "frames": 2}
    result, (item,) = debias(data=shared / "data/nextqa/val_with_video.csv", limit=1, count=4, rounds=1, **models)
    assert (result.usage["captioner"].sent, result.usage["captioner"].reply_tokens) == (1, 4)
    assert result.usage["llm"].prompt_tokens > 100
    assert item.answer == "to see better" and item.video.path.is_file()


def test_a_captioner_must_see(debias, coco):
    with pytest.raises(MogrError, match="--captioner"):
        debias(data=coco, limit=1, llm=SMALL_LLM)


@pytest.fixture
def real_server():
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    flags = ["--host", address[0], "--port", str(address[1]), "--device", "cpu", "--dtype", "float32"]
    with subprocess.Popen([Path(sys.executable).with_name("transformers"), "serve", *flags]) as process:
        try:
            deadline = time.monotonic() + 120
            while not _listens(address):
                assert process.poll() is None and time.monotonic() < deadline, "the server did not start"
                time.sleep(0.1)
            yield f"http://{address[0]}:{address[1]}/v1"
        finally:
            process.kill()


def _listens(address):
    with socket.socket() as probe:
        return not probe.connect_ex(address)


def test_the_chain_runs_against_a_real_server(debias, real_server, coco, tiny_model):
    request = [Request("Name the capital of France.", None, 8)]
    (served,) = EndpointChat(SMALL_LLM, ChatSettings(endpoint=real_server)).ask(request)
    (local,) = LocalChat(SMALL_LLM, device="cpu").ask(request)
    assert "Paris" in served.text and (served.text, served.prompt_tokens) == (local.text, local.prompt_tokens)

    models = {
        "endpoint": real_server,
        "captioner": tiny_model,
        "llm": SMALL_LLM,
        "caption_tokens": 4,
        "reply_tokens": 12,
    }
    result, (item,) = debias(data=coco, limit=1, count=4, rounds=1, **models)
    assert result.usage["captioner"].prompt_tokens > 64 + 40, "the image's tokens are among them"
    assert result.usage["llm"].reply_tokens > 0
    assert item.answer == "couch"

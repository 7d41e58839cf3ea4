"""Layouts and several images at an endpoint, and local models that answer by writing."""

import base64
import hashlib
import io
import json

import PIL.Image
import pytest

import mogr
from mogr.data.native import write_items
from mogr.diagnostics.random_models import random_adapter
from mogr.evaluation import local_replies
from mogr.evaluation.backends import reply_notes
from mogr.evaluation.local_replies import write_answers
from mogr.evaluation.replies import BARE_ANSWER, ask
from mogr.models.chat_config import ChatSettings
from mogr.models.chat_endpoint import EndpointChat
from mogr.models.generation import Continuation
from mogr.models.layouts import DEFAULT_LAYOUT
from mogr.models.reasoning import decode_reply
from mogr.runs.journal import NO_JOURNAL, Journal
from tests.plain import mixed_items, picture, plain_inputs, question

pytestmark = pytest.mark.usefixtures("no_stored_replies")
THREE = [picture(60 + 10 * number, 60, number) for number in range(3)]


def several():
    return question("m", image=None, images=THREE, question="Is <image 3> like <image 1>?", options=("<image 2>", "no"))


def sent(body):
    """The user's message, with each image's width in its place."""

    def width(part):
        return PIL.Image.open(io.BytesIO(base64.b64decode(part["image_url"]["url"].partition(",")[2]))).width

    return "".join(part.get("text") or f"[{width(part)}]" for part in body["messages"][-1]["content"])


def evaluate_at(server, tmp_path, items, **settings):
    data = write_items(items, tmp_path / "data", copy_media=True)
    given = {"data": data, "model": "m", "endpoint": server.url, "conditions": "v", "out": tmp_path / "out"}
    return mogr.evaluate(**given | settings)


def test_an_endpoint_gets_the_system_prompt_and_each_image_where_its_marker_stood(server, tmp_path, written):
    server.script = lambda text: "2" if BARE_ANSWER["numbers"] in text else "B"
    result = evaluate_at(server, tmp_path, [several()], template="numbered", system_prompt="Be brief.")
    first, second = server.bodies
    assert first["messages"][0] == second["messages"][0] == {"role": "system", "content": "Be brief."}
    assert "Is [80] like [60]?\n1. [70]\n2. no" in sent(first) and "[70]" in sent(second)
    assert result.accuracy["v"].count == 1 and written("predictions.jsonl")[0]["second_reply"] == "2"
    with pytest.raises(mogr.MogrError, match="--overwrite"):
        evaluate_at(server, tmp_path, [several()], template="numbered", system_prompt="Be long.")


def test_an_endpoint_answers_in_words_under_the_users_own_template(server, tmp_path):
    (template := tmp_path / "mine.jinja").write_text("{{ question }} {{ caption }}{{ image }}")
    server.whole_script = lambda body: "A cat." if "A cat." in sent(body) else "Dog."
    result = evaluate_at(server, tmp_path, [question()], template=str(template), answer_by="words", conditions="v,vt")
    assert sorted(map(sent, server.bodies)) == ["Which one? A cat.[60]", "Which one? [60]"]
    assert (result.v_distraction.count, result.v_distraction.total) == (1, 1)


@pytest.mark.parametrize("condition", ["v", "t", "vt"])
def test_the_default_layouts_stored_replies_keep_their_keys(server, tmp_path, condition):
    item, chat = question(), EndpointChat("m", ChatSettings(endpoint=server.url))
    fields = {
        "text": "Question: Which one?\nA. cat\nB. dog\nC. eel\nAnswer with one letter.",
        "media": None if condition == "t" else item.image.digest,
        "lead": "" if condition == "v" else "Caption: A cat.\n",
    } | {"max_tokens": 9, "temperature": 0.0, "seed": 0}
    key = hashlib.sha256(json.dumps([[server.url, "m", None], fields], sort_keys=True).encode()).hexdigest()
    (tmp_path / "replies").mkdir()
    (tmp_path / "replies" / f"{key}.json").write_text('{"text": "C", "status": "whole"}')
    chat.store_with_run(Journal(tmp_path))
    assert ask(chat, [(item, condition)], 9, "", DEFAULT_LAYOUT)[0].predicted == 2 and not server.bodies


@pytest.mark.parametrize("name", ["smolvlm-256m", "qwen3-vl-4b"])
def test_local_replies_equal_transformers_own(open_shrunk, name):
    backbone, items = open_shrunk(name), [question(), several()]
    rows = write_answers(backbone, [(item, "vt") for item in items], 5, "", NO_JOURNAL, DEFAULT_LAYOUT)
    processor = backbone.template.processor
    for row, shown in zip(rows, ([items[0].image], [THREE[2], THREE[0], THREE[1]]), strict=True):
        inputs = plain_inputs(processor, row.prompt, images=[[image.load() for image in shown]])
        tokens = backbone.model.generate(**inputs, max_new_tokens=5, do_sample=False, repetition_penalty=1.0)
        expected = processor.tokenizer.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True)
        assert row.reply == expected.strip() != ""


def test_a_model_may_think_and_a_thought_that_is_cut_off_is_no_answer(open_shrunk):
    backbone = open_shrunk("published/qwen3.5-0.8b")
    (row,) = write_answers(backbone, [(question(), "t")], 2, "", NO_JOURNAL, DEFAULT_LAYOUT)
    assert row.prompt.endswith("<think>\n") and row.reply.startswith("<think>")
    assert (row.predicted, row.status) == (None, "cut off")


def test_thinking_tags_survive_decoding_where_they_are_special_tokens(tiny_model):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(tiny_model)
    tokenizer.add_tokens(["<|channel>", "<channel|>", "<pause>"], special_tokens=True)
    tokens = tokenizer.encode("<|channel>A<pause><channel|>B", add_special_tokens=False)
    assert decode_reply(tokenizer, tokens, "Go.") == "<|channel>A<channel|>B"


def test_cut_off_replies_are_counted_and_a_rerun_writes_nothing_again(tiny, tmp_path, monkeypatch):
    thinking = Continuation("<think>Answer: A", True)
    first = [Continuation("<think>Answer: A</think>B", False), thinking, thinking]
    turns = iter([first, [Continuation("C", False), thinking]])
    monkeypatch.setattr(local_replies, "generate", lambda *_: next(turns))
    queries = [(question(uid), "t") for uid in "abc"]
    for _ in range(2):
        rows = write_answers(tiny, queries, 8, "", Journal(tmp_path), DEFAULT_LAYOUT)
        assert [row.predicted for row in rows] == [1, 2, None]
    notes = " ".join(reply_notes(rows))
    assert "1 of them had been cut off" in notes and "1 were cut off: raise --reply-tokens" in notes


def test_an_adapters_replies_are_paired_with_the_base_models_replies(shell, tiny, tmp_path, written, monkeypatch):
    def generate(backbone, prompts, max_tokens):
        """The base model follows the caption, and the tuned one does not."""
        is_base = bool(abs(backbone.last_states(prompts[:1]) - tiny.last_states(prompts[:1])).max() < 1e-5)
        return [Continuation("cat" if is_base and "Caption" in each.text else "dog", False) for each in prompts]

    random_adapter(tiny, std=0.2).write(tmp_path / "adapter")
    monkeypatch.setattr(local_replies, "generate", generate)
    data = write_items(mixed_items()[:1], tmp_path / "data", copy_media=True)
    flags = ("--data", data, "--adapter", tmp_path / "adapter", "--conditions", "v,vt")
    assert shell("evaluate", *flags, "--answer-by", "reply")[0] == 0
    paired = written("results.json")["paired"]["v_distraction"]
    assert [(paired[model]["count"], paired[model]["total"]) for model in ("base", "tuned")] == [(1, 1), (0, 1)]
    status, printed = shell("evaluate", *flags)
    assert status == 1 and "--overwrite" in printed


def test_a_run_in_which_the_model_only_ever_thinks_says_what_to_change(shell, data, monkeypatch):
    monkeypatch.setattr(
        local_replies, "generate", lambda _, prompts, __: [Continuation("<think>B", True)] * len(prompts)
    )
    status, printed = shell("evaluate", "--data", data, "--conditions", "t", "--answer-by", "reply")
    assert status == 1 and "raise --reply-tokens" in printed


def test_pictures_cannot_be_answered_in_words(server, tmp_path):
    with pytest.raises(mogr.MogrError, match=r"uid m.*options are pictures"):
        evaluate_at(server, tmp_path, [several()], template="words")
    assert not server.bodies


def test_both_oracles_get_the_template_and_the_system_prompt(server, tmp_path):
    server.whole_script = lambda body: "2" if "image_url" in str(body) else "1"
    data = write_items([question()], tmp_path / "data", copy_media=True)
    oracles = {"model": "one", "endpoint": server.url, "second_model": "two", "second_endpoint": server.url}
    prompt = {"template": "numbered", "system_prompt": "Be brief."}
    assert mogr.pool_certify(data=data, rotate=False, out=tmp_path / "out", **oracles, **prompt).items == 1
    assert [body["model"] for body in server.bodies] == ["one"] * 3 + ["two"] * 3
    assert all(body["messages"][0]["content"] == "Be brief." and "2. dog" in str(body) for body in server.bodies)

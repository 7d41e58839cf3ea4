import base64
import io
import re
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import PIL.Image
import pytest

from mogr import MogrError, Video
from mogr.models.chat import Request
from mogr.models.chat_config import ChatSettings
from mogr.models.chat_endpoint import EndpointChat
from mogr.models.chat_local import LocalChat
from tests.plain import picture, plain_inputs
from tests.servers import Raw

pytestmark = pytest.mark.usefixtures("no_stored_replies")


@pytest.fixture
def remote(server):
    return lambda **settings: EndpointChat("mock", ChatSettings(endpoint=server.url, **settings), frames=3)


def texts(chat, *words):
    return [reply.text for reply in chat.ask([Request(word) for word in words])]


def test_no_request_is_sent_twice(server, remote):
    first, second = remote(), remote(concurrency=2)
    assert texts(first, "a", "b", "a") == ["A", "B", "A"]
    assert texts(second, "b", "c") == ["B", "C"]
    assert len(server.bodies) == 3
    assert (first.usage.sent, first.usage.prompt_tokens, first.usage.reply_tokens) == (2, 14, 4)
    assert (second.usage.sent, second.usage.recalled) == (1, 1)
    second.ask([Request("b", seed=1)])
    assert len(server.bodies) == 4


def test_concurrency_is_reached_and_bounded(server, remote):
    together, inside, counts = threading.Barrier(3, timeout=10), [], []

    def script(text):
        if text == "first":  # It is sent alone.
            return text
        inside.append(text)
        together.wait()
        time.sleep(0.02)
        counts.append(len(inside))
        inside.remove(text)
        return text

    server.script = script
    assert texts(remote(concurrency=3), "first", *"abcdefghi") == ["first", *"abcdefghi"]
    assert max(counts) == 3


def test_rate_limits_server_errors_and_time_outs_are_retried(server, remote):
    outcomes = iter([429, 503, None, "at last"])
    server.script = lambda text: next(outcomes) or time.sleep(1)
    assert texts(remote(timeout=0.5), "a") == ["at last"]
    assert len(server.bodies) == 4


def test_a_lasting_failure_stops_the_run_and_loses_no_reply(server, remote):
    server.script = lambda text: 429 if text == "b" else time.sleep(0.5) or text
    with pytest.raises(MogrError, match="429"):
        texts(remote(concurrency=2, retries=1), *"zabcd")
    assert sorted(body["messages"][0]["content"] for body in server.bodies) == ["a", "b", "b", "z"]
    server.script = str.upper
    assert texts(remote(), *"abcd") == ["a", "B", "C", "D"]


def test_a_request_that_always_crashes_the_server_costs_only_itself(server, remote, capsys):
    server.script = lambda text: 500 if text == "b" else text.upper()
    for _ in range(2):  # The second run has nothing else left to send.
        chat = remote(concurrency=1, retries=1)
        assert texts(chat, *"abcd") == ["A", "", "C", "D"]
        assert "3 whole, 1 rejected" in chat.account
        assert re.search("1 of 4 requests were rejected, and count as unanswered.*500", capsys.readouterr().err)
    server.script = lambda text: text
    assert texts(remote(), *"abcd") == ["A", "b", "C", "D"]


def test_a_server_that_goes_down_stops_the_run_at_once(server, remote):
    server.script = lambda text: "A" if text == "a" else 500
    for _ in range(2):
        server.bodies.clear()
        with pytest.raises(MogrError, match=r"failed: .*500.* replies so far are stored"):
            texts(remote(concurrency=1, retries=1), *"abcd")
    assert [body["messages"][0]["content"] for body in server.bodies] == ["b", "b", "Say OK."]


def test_refusals_and_empty_replies_are_named_and_only_answers_are_stored(server, remote):
    outcomes = {
        "whole": "fine",
        "cut off": {"message": {"content": "1. a"}, "finish_reason": "length"},
        "empty": " \n",
        "empty too": {},
        "refused": {"message": {"refusal": "I will not"}},
        "rejected too": {"finish_reason": "content_filter"},
        "rejected": 400,
    }
    server.script = outcomes.get
    for _ in range(2):
        replies = remote().ask([Request(name) for name in outcomes])
        assert [reply.status for reply in replies] == [name.removesuffix(" too") for name in outcomes]
    sent = Counter(body["messages"][0]["content"] for body in server.bodies)
    assert {name for name in outcomes if sent[name] == 1} == {"whole", "cut off", "refused"}
    assert {name for name in outcomes if sent[name] == 2} == {"empty", "empty too", "rejected", "rejected too"}


def test_an_empty_reply_that_is_in_the_cache_already_is_asked_for_again(server, remote, tmp_path):
    assert texts(remote(), "a") == ["A"]
    (stored,) = (tmp_path / "cache/replies").iterdir()
    stored.write_text('{"text": "", "status": "empty", "prompt_tokens": 7, "reply_tokens": 0, "reason": ""}')
    assert texts(remote(), "a") == ["A"]


ODD_RESPONSES = {
    "no choices": Raw({"choices": []}),
    "a page": Raw(b"<html>Bad gateway</html>"),
    "not text": {"message": {"content": 7}},
    "moderated": Raw({"error": {"message": "flagged"}}, 403),
    "too large": Raw(b"Request Entity Too Large", 413),
    "aborted": {"message": {"content": "A. re"}, "finish_reason": "abort"},
    "error in a 200": Raw({"error": "overloaded"}),
    "only reasoning": {"message": {"content": "", "reasoning": "B"}},
}


@pytest.mark.parametrize("odd", ODD_RESPONSES)
@pytest.mark.parametrize("order", ["abc", "bac"])
def test_one_odd_response_costs_only_its_own_request(server, remote, odd, order):
    server.script = lambda text: ODD_RESPONSES[odd] if text == "b" else text.upper()
    replies = dict(zip(order, remote(retries=1).ask(list(map(Request, order))), strict=True))
    assert [replies[text][:2] for text in "abc"] == [("A", "whole"), ("", "rejected"), ("C", "whole")]
    assert replies["b"].reason
    server.script = str.upper
    assert texts(remote(), *"abc") == ["A", "B", "C"]


@pytest.mark.parametrize("odd", ODD_RESPONSES)
def test_a_fault_of_every_request_stops_the_run_at_the_first(server, remote, odd):
    server.script = lambda text: ODD_RESPONSES[odd]
    with pytest.raises(MogrError, match="failed: "):
        texts(remote(retries=1), *"abcdefghijkl")
    assert {body["messages"][0]["content"] for body in server.bodies} == {"a", "Say OK."}


def test_a_slow_first_request_holds_up_no_other_and_costs_only_itself(server, remote, monkeypatch):
    monkeypatch.setattr("mogr.models.chat_endpoint.HEAD_START", 0.1)
    released = threading.Event()
    server.script = lambda text: released.wait(30) and "late" if text == "a" else text.upper()
    slow, *others = remote(timeout=2, retries=0).ask(list(map(Request, "abc")))
    released.set()
    assert [reply.text for reply in others] == ["B", "C"] and slow.status == "rejected" and "--timeout" in slow.reason
    assert server.bodies[-1]["messages"][0]["content"] == "Say OK."


def test_ctrl_c_ends_the_process_without_waiting_and_keeps_the_replies_so_far(server, remote):
    waiting, released = threading.Event(), threading.Event()
    server.script = lambda text: text if text == "a" else (waiting.set(), released.wait(120), "late")[-1]
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from mogr.models.chat_endpoint import ChatSettings, EndpointChat, Request\n"
        f"EndpointChat('mock', ChatSettings(endpoint='{server.url}')).ask(list(map(Request, 'abc')))"
    )
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as process:
        try:
            assert waiting.wait(60)
            process.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in process.communicate(timeout=20)[1]
        finally:
            process.kill()
            released.set()
    server.script = str.upper
    assert texts(remote(), *"abc") == ["a", "B", "C"]


@pytest.mark.parametrize(
    ("status", "message"), [(401, r"\$MY_KEY"), (400, "no good.*--request-fields"), (200, "no good")]
)
def test_a_useless_server_is_explained_without_the_key(server, remote, monkeypatch, status, message):
    monkeypatch.setenv("MY_KEY", "sk-secret")
    server.script = lambda text: status
    with pytest.raises(MogrError, match=message) as caught:
        texts(remote(api_key_env="MY_KEY"), "a")
    assert "sk-secret" not in str(caught.value)
    assert "Bearer [key]" in str(caught.value)


@pytest.mark.parametrize(
    "settings",
    [
        {"endpoint": "http://me:sk-1@127.0.0.1/v1"},
        {"endpoint": "http://127.0.0.1/v1?key=sk-1"},
        {"api_key_env": "sk-1"},
    ],
)
def test_a_key_cannot_get_into_the_settings(settings):
    with pytest.raises(MogrError) as caught:
        ChatSettings(**settings)
    assert "sk-1" not in str(caught.value)


def test_pictures_and_fields_reach_the_server(server, remote, photos, shared):
    chat = remote(concurrency=1, request_fields={"temperature": None, "top_p": 0.5})
    chat.ask([Request("a", photos[0].image), Request("a", Video(str(shared / "data/clips/bird.mkv")))])
    image, video = (body["messages"][0]["content"] for body in server.bodies)
    sent = PIL.Image.open(io.BytesIO(base64.b64decode(image[0]["image_url"]["url"].partition(",")[2])))
    assert sent.size == photos[0].image.load().size
    assert [part["type"] for part in video] == ["image_url"] * 3 + ["text"]
    assert server.bodies[0].keys() == {"model", "messages", "max_tokens", "seed", "top_p"}


@pytest.mark.parametrize("name", ["smolvlm-256m", "qwen2.5-vl-3b", "llava-1.5-7b"])
def test_local_batches_write_what_single_requests_do(shrunk, name, photos, monkeypatch, tmp_path):
    requests = [
        Request("What is this? <image> <|image_pad|>", photos[0].image, 4),
        Request("Say.", photos[5].image, 4),
        Request("Hello", None, 4),
    ]
    chat = LocalChat(shrunk(name), device="cpu")
    together = chat.ask(requests)
    assert len({reply.text for reply in together}) == 3
    monkeypatch.setattr(chat, "_folder", tmp_path / "elsewhere")
    assert [chat.ask([request])[0] for request in requests] == together


def test_a_local_model_loads_only_for_a_new_request(tiny_model):
    requests = [Request("Hello", None, 3, 0.7), Request("word " * 9000)]
    first, second = LocalChat(tiny_model, device="cpu"), LocalChat(tiny_model, device="cpu")
    reply, too_long = first.ask(requests)
    assert (reply.status, reply.reply_tokens, too_long.status) == ("cut off", 3, "rejected")
    assert second.ask(requests[:1]) == [reply]
    assert "model" not in vars(second)


def test_a_local_model_gets_a_system_prompt_and_images_in_order(tiny_model, tiny):
    first, second = picture(60, 60), picture(70, 60, 1)
    request = Request("Same?", max_tokens=4, system="Be brief.", parts=("One:", first, "Two:", second))
    swapped = request._replace(parts=("One:", second, "Two:", first))
    replies = LocalChat(tiny_model, device="cpu").ask([request, swapped])
    processor = tiny.template.processor
    one, two, same, brief = ({"type": "text", "text": text} for text in ("One:", "Two:", "Same?", "Be brief."))
    user = {"role": "user", "content": [one, {"type": "image"}, two, {"type": "image"}, same]}
    text = processor.apply_chat_template([{"role": "system", "content": [brief]}, user], add_generation_prompt=True)
    for reply, images in zip(replies, ([first, second], [second, first]), strict=True):
        inputs = plain_inputs(processor, text, images=[[image.load() for image in images]])
        tokens = tiny.model.generate(**inputs, max_new_tokens=4, do_sample=False)[0, reply.prompt_tokens :]
        assert reply.prompt_tokens == inputs["input_ids"].shape[1]
        assert reply.text == processor.tokenizer.decode(tokens, skip_special_tokens=True).strip()

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoProcessor

import mogr
from mogr.curate.settings import CandidateSettings, PanelSettings
from mogr.models.embedder import Embedder
from mogr.models.matcher import Matcher
from tests.architectures import randomise


@pytest.fixture(autouse=True)
def _no_stored_replies(tmp_path, monkeypatch):
    monkeypatch.setenv("MOGR_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture(scope="session")
def tiny_matcher(tmp_path_factory):
    """The folder of a shrunk, random-weight SigLIP with the real tokenizer."""
    folder, config = tmp_path_factory.mktemp("siglip"), AutoConfig.from_pretrained(PanelSettings.matcher)
    for tower in (config.text_config, config.vision_config):
        tower.update({"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1})
    config.text_config.projection_size = 32
    torch.manual_seed(0)
    randomise(AutoModel.from_config(config)).save_pretrained(folder)
    AutoProcessor.from_pretrained(PanelSettings.matcher).save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def matcher(tiny_matcher):
    return Matcher(tiny_matcher, device="cpu", keep=False)


@pytest.fixture(scope="session")
def encoder():
    """Real weights."""
    return Embedder(CandidateSettings.encoder, device="cpu", keep=False)


@pytest.fixture(scope="session")
def coco(shared):
    return shared / "data/coco/questions.jsonl"


@pytest.fixture(scope="session")
def photos(coco):
    return mogr.load_items(data=coco)


class MockServer(ThreadingHTTPServer):
    """Answers with `script(text)`: a reply's text, an HTTP status, or fields of the completion's choice."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.bodies = []
        self.keys = []
        self.script = str.upper
        self.recording = threading.Lock()

    def whole_script(self, body):
        content = body["messages"][0]["content"]
        return self.script(content if isinstance(content, str) else content[-1]["text"])

    def handle_error(self, request, client_address):
        """A client that has timed out hangs up."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.recording:
            self.server.bodies.append(body)
            self.server.keys.append(self.headers["Authorization"])
        outcome = self.server.whole_script(body)
        if isinstance(outcome, int):
            status, answer = outcome, {"error": {"message": f"no good: {self.headers['Authorization']}"}}
        else:
            fields = outcome if isinstance(outcome, dict) else {"message": {"content": outcome}}
            choice = {"message": {"content": None}, "finish_reason": "stop"} | fields
            status, answer = 200, {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def server():
    with MockServer() as mock:
        threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        yield mock
        mock.shutdown()

"""A chat server on this machine that answers by a script."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

REPLIES = {
    "Describe this": "A drawing.",
    "Verdict: no": "Verdict: no",
    "numbered list": "1. lamp\n2. rug\n3. mirror\n4. window",
    "Write a question": "Question: What colour is it?\nAnswer: teal\nWrong 1: pink\nWrong 2: grey\nWrong 3: gold",
    "Invent one fact": "New caption: By Mia\nQuestion: By whom?\nAnswer: Mia\nWrong 1: Al\nWrong 2: Bo\nWrong 3: Cy",
    "Pick the wrong option": "Option: pink\nNew caption: A drawing in pink",
    "By Mia": "Mia",
}


def scripted_writer(body):
    """A writer that keeps to the form, and an oracle that answers its questions from their own modality alone."""
    content = body["messages"][-1]["content"]
    guess = "teal" if "What colour is it?" in str(content) and "image_url" in str(content) else "A"
    return next((text for cue, text in REPLIES.items() if cue in str(content)), guess)


class Raw(NamedTuple):
    """A whole response. A body of bytes is sent as it is, and any other as JSON."""

    body: Any
    status: int = 200
    location: str | None = None


def following(rules):
    """A script for `whole_script` from the rules in a shared case's server.json. The first rule that fits answers."""
    lock = threading.Lock()

    def script(body):
        text = json.dumps(body, ensure_ascii=False)
        with lock:
            for rule in rules:
                shown = text.count('"type": "image_url"') >= rule.get("images", 0)
                if shown and rule.get("when", "") in text and rule.get("times") != 0:
                    break
            if "times" in rule:
                rule["times"] -= 1
        if "body" in rule:
            return Raw(rule["body"], rule.get("status", 200))
        return {"message": {"content": rule["reply"]}, "finish_reason": rule.get("finish", "stop")}

    return script


class MockServer(ThreadingHTTPServer):
    """Answers with `script(text)`: a reply's text, an HTTP status, fields of the completion's choice, or a `Raw`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.bodies = []
        self.keys = []
        self.headers = []
        self.script = str.upper
        self.recording = threading.Lock()

    def whole_script(self, body):
        content = body["messages"][-1]["content"]
        texts = [content] if isinstance(content, str) else [part["text"] for part in content if "text" in part]
        return self.script(texts[-1])

    def handle_error(self, request, client_address):
        """A client that has timed out hangs up."""


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.recording:
            self.server.bodies.append(body)
            self.server.keys.append(self.headers["Authorization"])
            self.server.headers.append(dict(self.headers))
        outcome = self.server.whole_script(body)
        if isinstance(outcome, Raw):
            status, answer = outcome.status, outcome.body
        elif isinstance(outcome, int):
            status, answer = outcome, {"error": {"message": f"no good: {self.headers['Authorization']}"}}
        else:
            fields = outcome if isinstance(outcome, dict) else {"message": {"content": outcome}}
            choice = {"message": {"content": None}, "finish_reason": "stop"} | fields
            status, answer = 200, {"choices": [choice], "usage": {"prompt_tokens": 7, "completion_tokens": 2}}
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Retry-After-Ms", "1")
        if isinstance(outcome, Raw) and outcome.location:
            self.send_header("Location", outcome.location)
        self.end_headers()
        self.wfile.write(answer if isinstance(answer, bytes) else json.dumps(answer).encode())

    def log_message(self, *arguments):
        pass

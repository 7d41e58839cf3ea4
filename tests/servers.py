"""A chat server on this machine that answers by a script."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

REPLIES = {
    "Describe this": "A drawing.",
    "Verdict: none": "Verdict: none",
    "Verdict: no": "Verdict: no",
    "numbered list": "1. lamp\n2. rug\n3. mirror\n4. window",
    "Write a question": "Question: What colour is it?\nAnswer: teal\nWrong 1: pink\nWrong 2: grey\nWrong 3: gold",
    "Invent one fact": "New caption: By Mia\nQuestion: By whom?\nAnswer: Mia\nWrong 1: Al\nWrong 2: Bo\nWrong 3: Cy",
    "Pick the wrong option": "Option: pink\nNew caption: A drawing in pink",
    "By Mia": "Mia",
}


def scripted_writer(body):
    """A writer that keeps to the form, and an oracle that answers its questions from their own modality alone."""
    content = body["messages"][0]["content"]
    guess = "teal" if "What colour is it?" in str(content) and "image_url" in str(content) else "A"
    return next((text for cue, text in REPLIES.items() if cue in str(content)), guess)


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

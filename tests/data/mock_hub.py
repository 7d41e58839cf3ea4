"""A stand-in for the Hugging Face hub on loopback, which the real client libraries talk to."""

import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

COMMIT = "c" * 40


class MockHub(ThreadingHTTPServer):
    """Serves the folder `root/OWNER/NAME` as the data set OWNER/NAME."""

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.url = root, f"http://127.0.0.1:{self.server_port}"
        self.downloaded = []
        self.forbidden = set()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        asked = re.fullmatch(r"(/api)?/datasets/([^/]+/[^/]+)(?:/(\w+)/\w+/?(.*))?", path)
        if not asked or not (folder := self.server.root / asked[2]).is_dir():
            return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        _, repo, action, name = asked.groups()
        if action == "tree":
            paths = (folder / name).rglob("*") if "recursive=true" in self.path.lower() else (folder / name).glob("*")
            return self.reply(200, json.dumps([_entry(each, folder) for each in sorted(paths)]).encode())
        if action != "resolve":
            return self.reply(200, json.dumps({"id": repo, "sha": COMMIT}).encode())
        if name in self.server.forbidden:
            return self.reply(403, b"")
        if not (folder / name).is_file():
            return self.reply(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})
        if self.command == "GET":
            self.server.downloaded.append(name)
        headers = {"X-Repo-Commit": COMMIT, "ETag": _entry(folder / name, folder)["oid"]}
        return self.reply(200, (folder / name).read_bytes(), headers)

    do_HEAD = do_GET

    def reply(self, status, content, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content)

    def log_message(self, *_):
        pass


def _entry(path, folder):
    name = path.relative_to(folder).as_posix()
    kind = "file" if path.is_file() else "directory"
    return {"type": kind, "path": name, "size": path.stat().st_size, "oid": hashlib.sha1(name.encode()).hexdigest()}

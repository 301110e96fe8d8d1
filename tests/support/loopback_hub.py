"""The subset of the Hub's HTTP API that the real client needs to push and download, on a loopback port."""

import base64
import hashlib
import json
import re
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

TOKEN, READ_TOKEN, USER = "hf_made_up", "hf_made_up_read_only", "team"


@dataclass
class HubRepo:
    private: bool
    files: dict = field(default_factory=dict)
    commits: int = 0

    @property
    def sha(self):
        return hashlib.sha1(repr(sorted(self.files.items())).encode()).hexdigest()


class LoopbackHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos = {}  # "team/name" or "datasets/team/name"
        self.requests = []  # method, path and body
        self.refuse_commits = False

    def handle_api_request(self, method, path, token, body):
        """Return the status, the body as bytes or JSON, and the headers."""
        self.requests.append((method, path, body))
        is_write = (method == "POST" and not path.endswith("/paths-info")) or path.endswith("/auth-check/write")
        if is_write and token != TOKEN:
            return 403 if token == READ_TOKEN else 401, {"error": "This token may not write"}, {}
        if path == "/api/validate-yaml":
            return 200, {}, {}
        if path == "/api/repos/create":
            request = json.loads(body)
            key = (
                f"{'datasets/' * (request.get('type') == 'dataset')}{request['organization'] or USER}/{request['name']}"
            )
            status = 409 if key in self.repos else 200
            self.repos.setdefault(key, HubRepo(request.get("visibility") == "private"))
            return status, {"url": f"{self.url}/{key}"}, {}
        route = re.fullmatch(r"(?:/api)?(?:/models)?/((?:datasets/)?[^/]+/[^/]+)/?([^/]*)/?([^/]*)/?(.*)", path)
        key, action, _, name = route.groups() if route else [""] * 4
        repo = self.repos.get(key)
        if repo is None or (repo.private and token not in (TOKEN, READ_TOKEN)):
            return 404, {"error": "No such repo"}, {"X-Error-Code": "RepoNotFound"}
        if action in ("", "revision", "auth-check"):
            siblings = [{"rfilename": name} for name in repo.files]
            info = {"id": key.removeprefix("datasets/"), "private": repo.private, "sha": repo.sha}
            return 200, info | {"siblings": siblings}, {}
        if action == "preupload":
            regular = {"uploadMode": "regular", "shouldIgnore": False}
            return 200, {"files": [{"path": file["path"], **regular} for file in json.loads(body)["files"]]}, {}
        if action == "commit":
            return self._apply_commit(key, body)
        entries = [
            {"type": "file", "path": path, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
            for path, content in repo.files.items()
        ]
        if action == "tree" and (matching := [entry for entry in entries if entry["path"].startswith(name)]):
            directories = [] if name else {entry["path"].rpartition("/")[0] for entry in matching} - {""}
            return 200, [*({"type": "directory", "path": path, "oid": repo.sha} for path in directories), *matching], {}
        if action == "paths-info":
            return 200, [entry for entry in entries if entry["path"] in unquote(body.decode())], {}
        if action == "resolve" and name in repo.files:
            etag = hashlib.sha1(repo.files[name]).hexdigest()
            return 200, repo.files[name], {"X-Repo-Commit": repo.sha, "ETag": f'"{etag}"'}
        return 404, {"error": "No such file"}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": repo.sha}

    def _apply_commit(self, key, body):
        if self.refuse_commits:
            return 400, {"error": "The storage quota is used up"}, {}
        repo = self.repos[key]
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "header" and line["value"].get("parentCommit", repo.sha) != repo.sha:
                return 412, {"error": "A commit has happened since"}, {}
            if line["key"] == "file":
                repo.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del repo.files[line["value"]["path"]]
        repo.commits += 1
        return 200, {"commitUrl": f"{self.url}/{key}/commit/{repo.sha}", "commitOid": repo.sha}, {}


class _Handler(BaseHTTPRequestHandler):
    def send_reply(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        status, content, headers = self.server.handle_api_request(
            self.command, unquote(urlsplit(self.path).path), token, body
        )
        if not isinstance(content, bytes):
            content, headers = json.dumps(content).encode(), headers | {"Content-Type": "application/json"}
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = send_reply

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """A Hub that this process and its children use, with a made-up token and an empty cache."""
    from huggingface_hub import constants

    server = LoopbackHub()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    home = tmp_path / "hf-home"
    for name in ("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE", "HF_HUB_CACHE", "HF_MODULES_CACHE", "HF_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)
    environment = {"HF_ENDPOINT": server.url, "HF_TOKEN": TOKEN, "HF_HOME": str(home), "no_proxy": "127.0.0.1"}
    # `load_dataset` would report each use to a host of its own.
    for name, value in (environment | {"HF_UPDATE_DOWNLOAD_COUNTS": "0"}).items():
        monkeypatch.setenv(name, value)
    # The library has read the environment already.
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_OFFLINE": False,
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN_PATH": str(home / "token"),
    }.items():
        monkeypatch.setattr(constants, name, value)
    resolve = socket.getaddrinfo

    def resolve_loopback_only(host, port, *args, **kwargs):
        if (host, port) != server.server_address:
            pytest.fail(f"a connection to {host} was about to be made")
        return resolve(host, port, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    yield server
    server.shutdown()
    server.server_close()

import hashlib
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import pytest

from clinrel import ClinrelError
from clinrel.utils.cache import download_file, get_cache_directory

CONTENT = b"id,name\n" * 100


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(CONTENT[:10] if self.path == "/truncated" else CONTENT)


@pytest.fixture
def server_url(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HOME", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), _Handler) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_only_a_complete_and_verified_download_is_cached(server_url):
    with pytest.raises(ClinrelError, match="truncated"):
        download_file(f"{server_url}/truncated", "a.csv")
    with pytest.raises(ClinrelError, match="SHA-256 differs"):
        download_file(server_url, "a.csv", "0" * 64)
    assert list(get_cache_directory("downloads").iterdir()) == []
    assert download_file(server_url, "a.csv", hashlib.sha256(CONTENT).hexdigest()).read_bytes() == CONTENT

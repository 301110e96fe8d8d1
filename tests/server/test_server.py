"""The HTTP API, on a real uvicorn server bound to loopback."""

import json
import logging
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest
import uvicorn
from fastapi.testclient import TestClient
from playwright.sync_api import expect
from tiny_models import NOTES, TRIALS, split_scores

from clinrel import ClinrelError, ModelOptions
from clinrel.commands.cli import main
from clinrel.inference.postprocessing import PostprocessingOptions
from clinrel.inference.worker import Worker
from clinrel.server.app import create_app
from clinrel.server.options import ServerOptions
from clinrel.server.serving import bind_socket

TEXTS = [document["text"] for document in TRIALS]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def post_inputs(client, inputs, **options):
    return client.post("/extract", content=json.dumps({"inputs": inputs}), **options)


def get_queue_size(client):
    return client.get("/health").json()["queue_size"]


def open_request(client, content_length, body):
    """Send a request whose body may be incomplete, and return its socket."""
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60)
    connection.sendall(
        b"POST /extract HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % content_length + body
    )
    return connection


class GatedWorker(Worker):
    """Records its batches, blocks while `gate` is clear, and crashes on one text."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.batches, self.gate = [], threading.Event()
        self.gate.set()

    def extract_documents(self, documents):
        texts = [document["text"] for document in documents]
        self.batches.append(texts)
        assert self.gate.wait(60)
        if "secret crash" in texts:
            raise KeyError(texts)
        return super().extract_documents(documents)


@pytest.fixture
def start_server(trained):
    """Return a client and the worker. The socket is on loopback even if the options have another `host`."""
    with ExitStack() as stack:

        def start_instance(recipe="trials", given_entities=False, **options):
            worker = GatedWorker(trained[recipe], ModelOptions(given_entities=given_entities), PostprocessingOptions())
            server = uvicorn.Server(uvicorn.Config(create_app(worker, ServerOptions(**options)), log_config=None))
            listener = stack.enter_context(bind_socket("127.0.0.1", 0))
            stack.enter_context(ThreadPoolExecutor()).submit(server.run, [listener])
            stack.callback(setattr, server, "should_exit", True)
            stack.callback(worker.gate.set)
            wait_until(lambda: server.started)
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            return stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=60)), worker

        yield start_instance


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as executor:
        yield executor


def block_worker(client, worker, pool):
    worker.gate.clear()
    response = pool.submit(post_inputs, client, "first")
    wait_until(lambda: worker.batches)
    return response


@pytest.mark.parametrize(("recipe", "documents"), [("trials", TRIALS), ("tcm", NOTES)])
def test_responses_equal_the_output_of_extract(start_server, trained, capsys, recipe, documents):
    texts = [*(document["text"] for document in documents), "", "a\ud800b 😀\r\n"]
    assert main(["extract", str(trained[recipe]), *(f"--text={text}" for text in texts)]) == 0
    expected = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    client, _ = start_server(recipe)
    assert post_inputs(client, texts).json() == expected
    assert split_scores(post_inputs(client, texts[0]).json())[0] == split_scores(expected[0])[0]
    assert post_inputs(client, []).json() == []
    document = post_inputs(client, {"id": 7, "text": texts[0], "meta": {"ward": "B"}}).json()
    assert (document["id"], document["meta"]) == ("7", {"ward": "B"})


def test_terms_and_a_vocabulary_apply_as_in_extract(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("huggingface_hub.constants.HF_HOME", str(tmp_path / "cache"))
    (tmp_path / "terms.csv").write_text("term,variant\n咳,咳嗽\n", "utf-8")
    (tmp_path / "symptoms.csv").write_text("id,name\nS:1,咳\nS:2,身痛\n", "utf-8")
    arguments = [str(trained["tcm"]), f"--terms={tmp_path / 'terms.csv'}", f"--vocabulary={tmp_path / 'symptoms.csv'}"]
    assert main(["extract", *arguments, "--text", NOTES[5]["text"]]) == 0
    expected, responses = json.loads(capsys.readouterr().out), []

    def send_request(server, sockets):
        with TestClient(server.config.app, "http://localhost") as client:
            responses.append(post_inputs(client, NOTES[5]["text"]).json())

    monkeypatch.setattr(uvicorn.Server, "run", send_request)
    assert main(["serve", *arguments, "--port", "0"]) == 0
    assert responses == [expected]
    assert (expected["findings"][0]["term"], expected["entities"][0]["concepts"][0]["id"]) == ("咳", "S:1")


def test_the_openapi_schema_describes_the_request_and_the_document(start_server):
    client, _ = start_server()
    schema = client.get("/openapi.json").json()
    assert schema["paths"].keys() == {"/extract", "/health"}
    [example] = schema["paths"]["/extract"]["post"]["requestBody"]["content"]["application/json"]["schema"]["examples"]
    document = client.post("/extract", json=example).json()
    assert document.keys() <= schema["components"]["schemas"]["Document"]["properties"].keys()
    assert client.get("/health").json() == {"status": "ok", "queue_size": 0}


def test_concurrent_requests_share_a_batch_and_get_their_own_results(start_server, pool):
    client, worker = start_server()
    block_worker(client, worker, pool)
    inputs = [TEXTS[: count + 1][::-1] for count in range(6)]
    responses = [pool.submit(post_inputs, client, texts) for texts in inputs]
    wait_until(lambda: get_queue_size(client) == 6)
    worker.gate.set()
    assert [[document["text"] for document in response.result().json()] for response in responses] == inputs
    assert list(map(len, worker.batches)) == [1, 21]


def test_a_failing_request_does_not_fail_its_batch(start_server, pool, caplog):
    client, worker = start_server(given_entities=True)
    block_worker(client, worker, pool)
    unknown_type = {"text": "secret", "entities": [{"type": "Planet", "offsets": [[0, 6]]}]}
    inputs = [TRIALS[0], unknown_type, TRIALS[1], "secret crash", TRIALS[2]]
    futures = [pool.submit(post_inputs, client, item) for item in inputs]
    wait_until(lambda: get_queue_size(client) == 5)
    worker.gate.set()
    responses = [future.result() for future in futures]
    assert [response.status_code for response in responses] == [200, 422, 200, 500, 200]
    assert responses[2].json()["entities"] == TRIALS[1]["entities"]
    assert "Planet" in responses[1].text and "KeyError" in caplog.text
    assert "secret" not in responses[1].text + responses[3].text + caplog.text.replace('"secret crash"', "")


def test_validation_errors_do_not_quote_the_body(start_server, caplog):
    caplog.set_level(logging.INFO)
    client, worker = start_server()
    cases = [
        (b'{"inputs": "secret', 400, "not valid JSON"),
        (b"", 400, "not valid JSON"),
        ('{"inputs": "secret 发热"}'.encode("gb18030"), 400, "UTF-8"),
        (b'{"inputs": {"text": "secret", "meta": {"a": NaN}}}', 400, "out of range"),
        (b"[" * 900_000, 400, "nested"),
        (b'"secret"', 422, '"inputs"'),
        (b'{"secret": 1}', 422, '"inputs"'),
        (b'{"inputs": ["secret", null]}', 422, "input 2"),
        (b'{"inputs": {"text": "secret", "id": ["secret"]}}', 422, '"id"'),
        (b'{"inputs": {"text": "secret", "meta": "secret"}}', 422, '"meta"'),
        (b'{"inputs": "secret", "parameters": {"threshold": 0.9}}', 422, '"parameters"'),
    ]
    for body, expected_status, expected_message in cases:
        response = client.post("/extract", content=body)
        assert response.status_code == expected_status
        assert expected_message in response.json()["detail"]
        assert "secret" not in response.text + caplog.text
    assert not worker.batches
    for encoding in ("utf-8-sig", "utf-16"):  # as Windows tools save a file
        assert client.post("/extract", content='{"inputs": "发热"}'.encode(encoding)).json()["text"] == "发热"


def test_limits_are_enforced_while_the_model_is_busy(start_server, pool, monkeypatch):
    monkeypatch.setattr("clinrel.server.payloads.MAX_REQUEST_DOCUMENTS", 3)
    client, worker = start_server(max_request_bytes=100, max_queue_size=2)
    accepted = [block_worker(client, worker, pool), *(pool.submit(post_inputs, client, "Zinc") for _ in range(2))]
    wait_until(lambda: get_queue_size(client) == 2)
    response = post_inputs(client, "Zinc")
    assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
    assert "limit of 100 bytes" in post_inputs(client, "x" * 100).json()["detail"]
    assert post_inputs(client, [""] * 4).status_code == 413
    assert client.post("/extract", content=iter([b" " * 60] * 2)).status_code == 413
    with open_request(client, 10**9, b"") as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    worker.gate.set()
    assert [future.result().status_code for future in accepted] == [200] * 3


def test_stalled_and_disconnected_requests_do_not_reach_the_model(start_server, pool, monkeypatch):
    monkeypatch.setattr("clinrel.server.app.BODY_TIMEOUT_SECONDS", 1)
    client, worker = start_server()
    block_worker(client, worker, pool)
    with open_request(client, 18, b'{"inputs": "gone"}'):
        wait_until(lambda: get_queue_size(client) == 1)
    with open_request(client, 18, b'{"inputs"') as connection:
        assert connection.recv(100).startswith(b"HTTP/1.1 408")
    worker.gate.set()
    assert post_inputs(client, "last").status_code == 200
    assert worker.batches == [["first"], ["last"]]


def test_the_host_header_and_the_origin_are_checked(start_server):
    client, _ = start_server(allowed_hosts=["NLP.example"])
    for host in ("localhost:1", "[::1]:1", "nlp.example:443"):
        assert client.get("/health", headers={"Host": host}).status_code == 200
    for host in ("other.example", "localhost.example", "192.0.2.1", "a@localhost"):
        assert client.get("/", headers={"Host": host}).status_code == 400
    assert "`allowed_hosts`" in client.get("/", headers={"Host": "other.example"}).json()["detail"]
    assert post_inputs(client, "Zinc", headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403


def test_another_address_requires_an_api_key(start_server):
    for host in ("0.0.0.0", "::", "", "nlp.example"):
        with pytest.raises(ClinrelError, match="CLINREL_API_KEY"):
            ServerOptions(host=host)
    with pytest.raises(ClinrelError, match="non-empty"):
        ServerOptions(host="0.0.0.0", api_key="")
    client, _ = start_server(host="0.0.0.0", api_key="test-key")
    for path in ("/extract", "/passages"):
        for value, expected_status in [
            (b"", 401),
            (b"Bearer \xe9", 401),
            (b"test-key", 401),
            (b"Bearer test-key", 200),
        ]:
            assert (
                client.post(path, json={"inputs": ""}, headers={"Authorization": value}).status_code == expected_status
            )
    assert client.get("/health", headers={"Host": "192.0.2.1:8000"}).status_code == 200
    assert client.get("/health", headers={"Host": "other.example"}).status_code == 400
    assert "test-key" not in client.get("/").text


def test_the_command_reports_a_used_port_and_a_missing_extra(trained, capsys, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        arguments = ["serve", str(trained["trials"]), "--port", str(listener.getsockname()[1])]
        assert main(arguments) == 1
        assert "choose another --host or --port" in capsys.readouterr().err
        monkeypatch.setitem(sys.modules, "fastapi", None)
        assert main(arguments) == 1
        assert "clinrel[serve]" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM handler")
def test_sigterm_drains_the_queue_and_the_log_has_no_text(trained, pool):
    command = [sys.executable, "-m", "clinrel", "serve", trained["trials"], "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as server:
        try:
            url = next(line for line in server.stdout if "Serving" in line).split()[-1]
            with httpx.Client(base_url=url, trust_env=False, timeout=120) as client:
                assert client.get("/health?inputs=heparin").status_code == 200
                texts = [" ".join(f"We test heparin for fever {n} {m}." for m in range(1000)) for n in range(4)]
                bodies = [json.dumps({"inputs": text}).encode() for text in texts]
                connections = [open_request(client, len(body), body) for body in bodies]
                wait_until(lambda: get_queue_size(client))
                server.send_signal(signal.SIGTERM)
                for connection, text in zip(connections, texts, strict=True):
                    with connection, connection.makefile("rb") as response:
                        assert json.loads(response.read().partition(b"\r\n\r\n")[2])["text"] == text
            assert "heparin" not in server.communicate(timeout=60)[0]
            assert server.returncode == 0
        finally:
            server.kill()


def test_the_page_highlights_pasted_text(start_server, chromium):
    client, _ = start_server("tcm", api_key="test-key")
    url, requested_urls, errors = str(client.base_url), [], []
    with chromium.new_context() as context:
        page = context.new_page()
        page.on("request", lambda request: requested_urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        page.get_by_label("Clinical text").fill(f"{NOTES[3]['text']}\n<img src=x>")
        page.get_by_label("API key").fill("incorrect")
        page.get_by_role("button", name="Extract").click()
        expect(page.get_by_role("alert")).to_contain_text("API key is missing or incorrect", timeout=30_000)
        page.get_by_label("API key").fill("test-key")
        page.get_by_label("Clinical text").press("Control+Enter")
        expect(page.locator(".finding > span")).to_contain_text(["舌红", "脉弦", "脉细"], timeout=30_000)
        expect(page.get_by_role("alert")).to_be_hidden()
        expect(page.locator(".mention").first).to_have_text("舌")
        expect(page.locator(".line").last).to_contain_text("<img src=x>")
        assert page.locator(".arrow").count() >= 3
        page.get_by_label("Clinical text").fill("edited")
        expect(page.locator("#passages")).to_have_class("stale")
    assert {requested.removeprefix(url).strip("/") for requested in requested_urls} == {"", "passages"}
    assert not errors


def test_a_document_id_is_not_logged(trained, caplog):
    app = create_app(Worker(trained["trials"], ModelOptions(), PostprocessingOptions()), ServerOptions())
    with TestClient(app, "http://localhost") as client:
        assert post_inputs(client, {"id": "record-4711", "text": "Жар и кашель"}).status_code == 200
    assert "unknown to the model's tokenizer" in caplog.text and "4711" not in caplog.text

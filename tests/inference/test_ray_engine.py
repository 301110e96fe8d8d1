"""`extract --engine ray` and Ray Data, on a local Ray instance that is bound to loopback."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil
import pyarrow as pa
import pytest
import ray
from tiny_models import TRIALS, write_jsonl

from clinrel import BatchExtractor
from clinrel.commands.cli import main
from clinrel.datasets_scripts.formats.parquet import DOCUMENT_SCHEMA
from clinrel.inference.journal import Journal
from clinrel.inference.ray_cluster import connect_to_ray

MARKER = "Qzxmarker"


def run_extract(*arguments):
    return main(["extract", *map(str, arguments)])


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def list_ray_processes(prefix=""):
    """Return the running descendants of this process whose title starts with `prefix`."""
    processes = []
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            title = " ".join(process.cmdline())
            if title.startswith(prefix) and ("ray::" in title or f"{os.sep}ray{os.sep}" in title):
                processes.append(process)
    return processes


def get_ray_directory():
    return Path(ray._private.worker._global_node.get_temp_dir_path())


@pytest.fixture(autouse=True)
def ignore_ray_address(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


def test_the_result_equals_one_process_after_a_kill_and_a_resume(trained, tmp_path, monkeypatch, caplog, capfd):
    monkeypatch.setattr("clinrel.modeling.extraction.CHUNK_DOCUMENTS", 2)
    documents = [
        trial | {"id": f"{n}{trial['id']}", "text": f"{trial['text']} {MARKER}"} for n in range(6) for trial in TRIALS
    ]
    documents[3] = {"id": "unlabelled", "text": MARKER}
    source = write_jsonl(tmp_path / "in.jsonl", documents)
    source.write_text(source.read_text("utf-8") + "{invalid\n", "utf-8")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HOME", str(tmp_path / "cache"))
    (tmp_path / "drugs.csv").write_text("id,name\nD:1,heparin\nD:2,zinc\n", "utf-8")
    arguments = [trained["trials"], source, "--given-entities", "--vocabulary", tmp_path / "drugs.csv", "--output"]
    assert run_extract(*arguments, tmp_path / "local" / "out.jsonl") == 3

    append, observed = Journal.append, {}

    def append_and_stop(journal, record):
        append(journal, record)
        if len(list(journal.iter_chunks())) == 2:
            raise KeyboardInterrupt

    def append_and_kill(journal, record):
        append(journal, record)
        chunk_count = len(list(journal.iter_chunks()))
        if chunk_count == 4:
            observed["actors"] = list_ray_processes("ray::ExtractionActor")
            observed["actors"][0].kill()
        if chunk_count == len(documents) // 2:
            directory = observed["directory"] = get_ray_directory().parent
            observed["mode"] = directory.stat().st_mode
            observed["logs"] = b"".join(path.read_bytes() for path in directory.rglob("*") if path.is_file())
            connections = [connection for process in list_ray_processes() for connection in process.net_connections()]
            observed["hosts"] = {connection.laddr.ip for connection in connections}

    monkeypatch.setattr(Journal, "append", append_and_stop)
    assert run_extract(*arguments, tmp_path / "ray" / "out.jsonl") == 130
    monkeypatch.setattr(Journal, "append", append_and_kill)
    capfd.readouterr()
    environment, handler = dict(os.environ), signal.getsignal(signal.SIGTERM)
    assert run_extract(*arguments, tmp_path / "ray" / "out.jsonl", "--engine", "ray", "--workers", "2") == 3

    assert capfd.readouterr().out == ""
    assert "4 documents were extracted already" in caplog.text
    assert read_files(tmp_path / "ray") == read_files(tmp_path / "local")
    assert b"D:1" in read_files(tmp_path / "ray")["out.jsonl"]
    assert len(observed["actors"]) == 2
    assert observed["hosts"] and all(ip_address(host).is_loopback for host in observed["hosts"])
    assert observed["logs"] and MARKER.encode() not in observed["logs"]
    assert os.name != "posix" or observed["mode"] & 0o077 == 0
    assert not observed["directory"].exists() and not ray.is_initialized()
    assert (os.environ.get("http_proxy"), signal.getsignal(signal.SIGTERM)) == (environment.get("http_proxy"), handler)


def test_an_existing_cluster_serves_extract_and_ray_data(trained, corpus_files, tmp_path, capsys):
    arguments = [trained["tcm"], corpus_files["tcm"]]
    assert run_extract(*arguments) == 0
    expected_output = capsys.readouterr().out
    table = pa.table(
        {"id": [trial["id"] for trial in TRIALS], "text": [trial["text"] for trial in TRIALS], "ward": [1] * 6}
    )
    extractor = BatchExtractor(trained["trials"], keep_columns=["ward"])
    with connect_to_ray(2):
        environment = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
        command = [sys.executable, "-m", "clinrel", "extract", *arguments, "--engine", "ray"]
        process = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", timeout=300)
        assert (process.returncode, process.stdout) == (0, expected_output), process.stderr

        ray.data.from_arrow(table).map_batches(extractor, batch_size=6).write_parquet(tmp_path / "predictions")
    [path] = (tmp_path / "predictions").iterdir()
    result = pa.parquet.read_table(path)
    assert result.schema == DOCUMENT_SCHEMA
    assert result.to_pylist() == extractor(table).to_pylist()


def test_invalid_engine_options_are_refused(trained, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    for expected_message, options in {
        "set --engine ray": ["--workers", "2"],
        "at least 1": ["--engine", "ray", "--workers", "0"],
        "CUDA_VISIBLE_DEVICES": ["--engine", "ray", "--device", "cuda:1"],
        "clinrel[ray]": ["--engine", "ray"],
    }.items():
        assert run_extract(trained["trials"], "--text", "Zinc", *options) == 1
        assert expected_message in capsys.readouterr().err

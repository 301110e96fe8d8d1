"""Fresh processes: one that cannot import clinrel uses what was pushed, and one that may not connect works locally."""

import json
import os
import re
import subprocess
import sys

from loopback_hub import hub as hub
from tiny_models import CORPORA, TRIALS

from clinrel.commands.cli import main
from clinrel.inference.loading import load_model

WITHOUT_CLINREL = """
import json, os, sys
sys.modules["clinrel"] = None
from pathlib import Path
import datasets
datasets.config.USE_PARQUET_EXPORT = False  # it would resolve a host other than the loopback Hub
from huggingface_hub import hf_hub_download
from transformers import AutoModel

actual = {}
for recipe, (snippet, texts) in json.load(sys.stdin).items():
    model = AutoModel.from_pretrained(f"team/{recipe}", trust_remote_code=True)
    exec(snippet, scope := {})
    exec(Path(hf_hub_download(f"team/{recipe}", "handler.py")).read_text(), handler_scope := {})
    handler = handler_scope["EndpointHandler"](f"team/{recipe}")
    assert handler({"inputs": texts}) == model.extract(texts)
    assert handler({"inputs": texts[0], "parameters": {"threshold": 1}}) == model.extract(texts[0], threshold=1)
    actual[recipe] = [model.extract(texts), scope["extract"](texts), scope["document"]]
if not os.environ.get("HF_HUB_OFFLINE"):
    model.push_to_hub("team/copy")
    actual["corpus"] = datasets.load_dataset("team/corpus")["train"].to_list()
print(json.dumps(actual))
"""
WITHOUT_NETWORK = """
import json, sys
attempts = []

def reject_connection(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        attempts.append(f"{event} {arguments}")
        raise OSError("no network")

sys.addaudithook(reject_connection)
from clinrel.commands.cli import main
print(json.dumps([[main(command) for command in json.load(sys.stdin)], attempts]))
"""


def run_python(script, inputs, directory, **environment):
    process = subprocess.run(
        [sys.executable, "-c", script],
        input=json.dumps(inputs),
        capture_output=True,
        encoding="utf-8",
        cwd=directory,
        env=os.environ | environment | {"PYTHONIOENCODING": "utf-8"},
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout.splitlines()[-1])


def test_pushed_models_work_without_clinrel_and_then_offline(hub, trained, corpus_files, tmp_path):
    inputs, expected = {}, {}
    for recipe, directory in trained.items():
        assert main(["push", str(directory), f"team/{recipe}"]) == 0
        snippet = re.search(r"(?s)```python\n(.*?)```", hub.repos[f"team/{recipe}"].files["README.md"].decode())[1]
        texts = [document["text"] for document in CORPORA[recipe]]
        model = load_model(directory, device="cpu")
        model.add_terms = None  # terms come from the installed package, not from remote code
        documents = model.extract(texts)
        assert any(document["relations"] for document in documents)
        inputs[recipe] = snippet, texts
        expected[recipe] = [documents, documents, model.extract(re.search(r'extract\("(.*)"\)', snippet)[1])]
    assert main(["push", str(corpus_files["trials"]), "team/corpus", "--upload-text"]) == 0

    actual = run_python(WITHOUT_CLINREL, inputs, tmp_path, CUDA_VISIBLE_DEVICES="")
    for row, document in zip(actual.pop("corpus"), TRIALS, strict=True):
        assert (row["id"], row["text"]) == (document["id"], document["text"])
        assert row["entities"] == [entity | {"score": None, "concepts": None} for entity in document["entities"]]
        assert row["relations"] == [relation | {"score": None} for relation in document["relations"]]
    assert actual == expected
    copy, original = hub.repos["team/copy"], hub.repos["team/tcm"]
    assert copy.private and copy.files.keys() == original.files.keys()
    assert copy.files["README.md"] == original.files["README.md"].replace(b"team/tcm", b"team/copy")
    assert [name for name, content in copy.files.items() if tmp_path.name.encode() in content] == []

    hub.requests.clear()
    assert run_python(WITHOUT_CLINREL, inputs, tmp_path, CUDA_VISIBLE_DEVICES="", HF_HUB_OFFLINE="1") == expected
    assert not hub.requests


def test_local_work_attempts_no_connection(hub, train_command, corpus_files, encoders, tmp_path):
    corpus = str(corpus_files["trials"])
    pretraining = ["--output_dir=encoder", "--max_steps=1", "--head_warmup_steps=1"]
    commands = [
        train_command("trials", "model", "--max_steps=2", "--eval_steps=2"),
        ["pretrain", "tcm-mlm", "--train_data", corpus, "--encoder", str(encoders["trials"]), *pretraining],
        ["evaluate", "model", corpus],
        ["extract", "model", corpus, "--output", "predictions.jsonl"],
        ["push", "model", "team/m", "--dry-run"],
        ["push", corpus, "team/c", "--dry-run"],
    ]
    assert "HF_HUB_OFFLINE" not in os.environ
    assert run_python(WITHOUT_NETWORK, commands, tmp_path) == [[0] * len(commands), []]
    assert not hub.requests

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from huggingface_hub import constants
from tiny_models import NOTES, write_jsonl

from clinrel import ClinrelError, load_model
from clinrel.commands.cli import main
from clinrel.inference import bundles, catalog

REVISION = "a" * 40
# Three documents share a character that the encoder lacks, so training adds a token.
RARE_NOTES = [{"id": f"rare{n}", "text": "瘰" * n, "entities": [], "relations": []} for n in (1, 2, 3)]


@pytest.fixture(scope="module")
def lora_checkpoint(train_command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("lora")
    corpus = write_jsonl(directory / "train.jsonl", NOTES + RARE_NOTES)
    options = ["--lora_rank=4", "--freeze_embeddings=true", "--max_steps=10", "--eval_steps=10"]
    options += ["--train_data", corpus, "--eval_data", corpus, "--empty_documents=learn"]
    assert main(train_command("tcm", directory / "model", *options)) == 0
    return directory / "model"


@pytest.fixture
def snapshot(lora_checkpoint, encoders, tmp_path, monkeypatch):
    """Bundle the checkpoint as `tiny`, with an empty cache, and return a copy of its encoder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(constants, "HF_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "home/hub"))
    monkeypatch.setattr(catalog, "WEIGHTS_DIRECTORY", tmp_path / "weights")
    directory = shutil.copytree(encoders["tcm"], tmp_path / REVISION)
    bundles.write_bundle(lora_checkpoint, tmp_path / "weights/tiny", "publisher/encoder", directory)
    return directory


def test_the_assembled_model_has_the_trained_weights_and_tokens(snapshot, lora_checkpoint, tmp_path):
    shutil.copytree(snapshot, tmp_path / "home/hub/models--publisher--encoder/snapshots" / REVISION)
    assembled, expected = load_model("tiny"), load_model(lora_checkpoint)
    torch.testing.assert_close(assembled.state_dict(), expected.state_dict(), atol=2e-3, rtol=2e-3)
    assert assembled.tokenizer.get_vocab() == expected.tokenizer.get_vocab()
    assert assembled.tokenizer.tokenize("瘰") == ["瘰"]
    shutil.rmtree(tmp_path / "home/hub")
    assert load_model("tiny").config.threshold == expected.config.threshold


def test_concurrent_first_uses_assemble_once(snapshot, monkeypatch):
    build_model, calls = bundles._build_model, []
    monkeypatch.setattr(bundles, "_build_model", lambda *args: calls.append(args) or build_model(*args))
    with ThreadPoolExecutor(3) as pool:
        [directory] = set(pool.map(bundles.assemble_checkpoint, catalog.list_models() * 3, [snapshot] * 3))
    assert len(calls) == 1
    assert "auto_map" in json.loads((directory / "config.json").read_bytes())


def test_offline_the_error_gives_a_command_that_works(snapshot, encoders, capsys):
    with pytest.raises(
        ClinrelError, match=f"hf download publisher/encoder .*{REVISION}.* clinrel models tiny --encoder"
    ):
        load_model("tiny")
    assert main(["models", "tiny", "--encoder", str(encoders["trials"])]) == 1
    assert "does not contain the model.safetensors of publisher/encoder" in capsys.readouterr().err
    assert main(["models", "tiny", "--encoder", str(snapshot)]) == 0
    assert main(["extract", "tiny", "--text", "头痛"]) == 0


def test_a_model_directory_of_the_same_name_wins(snapshot, trained, tmp_path):
    shutil.copytree(trained["trials"], tmp_path / "tiny")
    assert "Drug" in load_model("tiny").schema.entity_types


def test_the_listing_shows_language_and_labels(snapshot, capsys):
    assert main(["models"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines[:2] == [["tiny"], ["language", "zh"]]
    assert lines[2][-1] == "Negated"

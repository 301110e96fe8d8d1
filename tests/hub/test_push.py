import io
import json
import shutil

import pytest
from huggingface_hub import DatasetCard, ModelCard, constants
from loopback_hub import READ_TOKEN, TOKEN, HubRepo
from loopback_hub import hub as hub
from pyarrow import parquet
from tiny_models import TRIALS, write_jsonl

from clinrel.commands.cli import main
from clinrel.datasets_scripts.corpora.starter import load_starter
from clinrel.inference.loading import load_model
from clinrel.modeling.card_merging import CONFLICT_NOTICE
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.onnx_file import hash_encoder

MARKER = "zqxmarker"
ADDED_FILES = {"handler.py", "requirements.txt", ".card-digests.json"}


@pytest.fixture
def directory(trained, tmp_path):
    return shutil.copytree(trained["trials"], tmp_path / "model")


def run_push(*arguments):
    return main(["push", *map(str, arguments)])


def write_export(directory):
    (directory / "encoder.int8.onnx").write_text(f"graph {hash_encoder(load_model(directory).encoder)}")


def replace_text(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), "utf-8")


def test_export_of_other_weights_is_not_pushed(hub, directory, caplog):
    write_export(directory)
    assert run_push(directory, "team/m") == 0
    model = load_model(directory)
    model.get_input_embeddings().weight.data += 1
    model.save_pretrained(directory)
    assert run_push(directory, "team/m") == 0
    load_model(directory).push_to_hub("team/other")
    assert all("encoder.int8.onnx" not in repo.files for repo in hub.repos.values())
    assert caplog.text.count("not exported from these weights") == 2


def test_edits_on_the_hub_survive_later_pushes(hub, directory):
    assert run_push(directory, "team/m") == 0
    files = hub.repos["team/m"].files
    files["README.md"] = files["README.md"].replace(b"---\n", b"---\nextra_gated_prompt: Ask\n", 1) + b"\nCall us.\n"
    files["requirements.txt"] = b"pytorch-crf==0.7.2\n"
    replace_text(directory / "README.md", "## Limits", "## Known limits")
    for _ in range(2):
        assert run_push(directory, "team/m", "--license", "mit") == 0
        card = ModelCard(files["README.md"].decode())
        assert (card.data.license, card.data.get("extra_gated_prompt")) == ("mit", "Ask")
        assert "## Known limits" in card.text and "Call us." in card.text and CONFLICT_NOTICE not in card.text
    assert files["requirements.txt"] == b"pytorch-crf==0.7.2\n"
    load_model(directory).push_to_hub("team/m")
    assert b"Call us." in files["README.md"]
    assert run_push(directory, "team/m", "--overwrite-card") == 0
    assert b"Call us." not in files["README.md"]


def test_conflicting_card_edit_is_kept_and_reported(hub, directory, caplog):
    assert run_push(directory, "team/m") == 0
    files = hub.repos["team/m"].files
    files["README.md"] = files["README.md"].replace(b"## Limits", b"## Caveats")
    replace_text(directory / "README.md", "## Limits", "## Known limits")
    assert run_push(directory, "team/m") == 0
    assert b"## Caveats" in files["README.md"] and CONFLICT_NOTICE.encode() in files["README.md"]
    assert "differ both locally and on the Hub" in caplog.text


def test_card_that_predates_the_first_push_is_kept(hub, directory):
    hub.repos["team/empty"] = HubRepo(True, {"README.md": b"---\nlicense: mit\n---\n"})
    hub.repos["team/written"] = HubRepo(True, {"README.md": b"# Ours\n\nBy hand.\n"})
    assert run_push(directory, "team/empty") == run_push(directory, "team/written") == 0
    empty, written = (ModelCard(repo.files["README.md"].decode()) for repo in hub.repos.values())
    assert empty.data.license == "mit" and "## Limits" in empty.text and CONFLICT_NOTICE not in empty.text
    assert written.data.pipeline_tag == "token-classification" and "By hand." in written.text


def test_bundled_name_is_resolved(hub, directory, monkeypatch):
    monkeypatch.setattr("clinrel.hub.uploads.find_bundled_model", {"trials": object()}.get)
    monkeypatch.setattr("clinrel.inference.loading.resolve_model", {"trials": str(directory)}.get)
    assert run_push("trials", "team/m") == 0
    assert hub.repos["team/m"].files["model.safetensors"] == (directory / "model.safetensors").read_bytes()


def test_only_known_files_are_uploaded_and_stale_files_are_deleted(hub, directory):
    expected = {path.name for path in directory.iterdir() if not path.name.startswith(".")} | ADDED_FILES
    (directory / "checkpoint-1").mkdir()
    for stray in ("predictions.jsonl", "notes.py", "vectors.safetensors", "tokenizer_notes.json", "checkpoint-1/x"):
        (directory / stray).write_text(MARKER)
    write_export(directory)
    assert run_push(directory, "team/m") == 0
    repo = hub.repos["team/m"]
    assert repo.private and repo.files.keys() == expected | {"encoder.int8.onnx"}

    repo.files["LICENSE"] = b"added on the Hub"
    (directory / "encoder.int8.onnx").unlink()
    assert run_push(directory, "team/m") == 0
    assert repo.files.keys() == expected | {"LICENSE"}


def test_the_card_keeps_edits_and_names_the_repo(hub, directory):
    edited = (directory / "README.md").read_text("utf-8").replace("## Limits", "Für die Station.\n\n## Limits")
    (directory / "README.md").write_text(edited, "utf-8-sig", newline="\r\n")
    assert run_push(directory, "m") == 0
    named = edited.replace("path/to/this/directory", "team/m")
    assert named != edited and hub.repos["team/m"].files["README.md"].decode() == named.replace("\n", "\r\n")
    assert run_push(directory, "m", "--license", "mit") == 0
    card = ModelCard(hub.repos["team/m"].files["README.md"].decode())
    assert card.data.license == "mit" and card.data.eval_results and "Für die Station." in card.text
    assert (directory / "README.md").read_text("utf-8-sig") == edited


@pytest.mark.parametrize("private", [None, True, False])
@pytest.mark.parametrize("public", [True, False])
def test_visibility_is_as_asked_or_nothing_is_pushed(hub, directory, capsys, private, public):
    if private is not None:
        hub.repos["team/m"] = HubRepo(private)
    refused = private == public
    assert run_push(directory, "team/m", *["--public"] * public) == refused
    repo = hub.repos["team/m"]
    assert (repo.private, repo.commits) == ((private, 0) if refused else (not public, 1))
    assert ("--public" in capsys.readouterr().err) == refused


@pytest.mark.parametrize("cause", ["offline", "token"])
def test_offline_or_without_a_token_nothing_is_tried(
    hub, directory, train_command, tmp_path, monkeypatch, capsys, cause
):
    if cause == "offline":
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    else:
        monkeypatch.delenv("HF_TOKEN")
    assert run_push(directory, "team/m") == 1
    assert main(train_command("trials", tmp_path / "out", "--push_to_hub")) == 1
    assert capsys.readouterr().err.count(cause) == 2
    with pytest.raises(ClinrelError, match=cause):
        load_model(directory).push_to_hub("team/m")
    assert run_push(directory, "team/m", "--dry-run") == 0
    assert "model.safetensors" in capsys.readouterr().out
    assert not hub.requests and not (tmp_path / "out").exists()


def test_bad_input_is_named(hub, directory, capsys):
    assert run_push(directory / "typo", "team/m") == run_push(directory, "a/b/c") == 1
    (directory / "config.json").unlink()
    assert run_push(directory, "team/m", "--upload-text") == 1
    lines = capsys.readouterr().err.splitlines()
    assert all(cause in line for cause, line in zip(["no such file", "a/b/c", "no config.json"], lines, strict=True))
    assert not hub.requests


def test_the_license_is_validated_before_any_request(hub, directory, capsys):
    assert run_push(directory, "team/m", "--license", "apache2") == 1
    assert "--license is apache2" in capsys.readouterr().err and not hub.requests
    assert run_push(directory, "team/m", "--license", "MIT") == 0
    assert b"license: mit" in hub.repos["team/m"].files["README.md"]


def test_encoder_is_uploaded_without_code(hub, encoders, tmp_path):
    encoder = shutil.copytree(encoders["tcm"], tmp_path / "encoder")
    expected = {path.name for path in encoder.iterdir()}
    (encoder / "models.py").write_text(MARKER)
    assert run_push(encoder, "team/e") == 0
    assert hub.repos["team/e"].files.keys() == expected


def test_training_pushes_no_text_path_or_token(hub, train_command, encoders, tmp_path):
    marked = [{**d, "id": f"{MARKER}{n}", "text": f"{d['text']} {MARKER}"} for n, d in enumerate(TRIALS)]
    corpus = write_jsonl(tmp_path / f"{MARKER}.jsonl", marked)
    encoder = shutil.copytree(encoders["trials"], tmp_path / f"{MARKER}-encoder")
    (encoder / "results.json").write_text('{"base_model": "some-team/encoder"}')
    (encoder / "vocab.txt").write_text("[UNK]\n")
    options = ["--train_data", corpus, "--eval_data", corpus, "--encoder", encoder, "--max_steps=2", "--eval_steps=2"]
    assert main(train_command("trials", tmp_path / "out", *options, "--push_to_hub", "--hub_token", TOKEN)) == 0
    repo = hub.repos["team/out"]
    assert repo.private and repo.commits == 1
    assert repo.files["model.safetensors"] == (tmp_path / "out/model.safetensors").read_bytes()
    assert ModelCard(repo.files["README.md"].decode()).data.base_model == "some-team/encoder"
    for secret in (MARKER, tmp_path.parent.name, TOKEN):
        assert [name for name, content in repo.files.items() if secret.encode() in content] == []


@pytest.mark.parametrize(("private", "token", "cause"), [(False, TOKEN, "is public"), (True, READ_TOKEN, "may write")])
def test_a_push_that_cannot_work_stops_before_training(hub, train_command, tmp_path, capsys, private, token, cause):
    hub.repos["team/m"] = HubRepo(private)
    options = ["--push_to_hub", "--hub_model_id=team/m", "--hub_token", token, "--max_steps=2"]
    assert main(train_command("trials", tmp_path / "out", *options)) == 1
    assert cause in capsys.readouterr().err
    assert not list((tmp_path / "out").rglob("*.safetensors"))


def test_a_failed_push_leaves_the_model_and_says_how_to_push_it(hub, train_command, tmp_path, capsys):
    hub.refuse_commits = True
    options = ["--push_to_hub", "--hub_model_id=team/m", "--public", "--max_steps=2", "--eval_steps=2"]
    assert main(train_command("trials", tmp_path / "out", *options)) == 1
    error = capsys.readouterr().err.splitlines()[-1]
    assert "quota" in error and "clinrel push" in error and error.endswith("team/m --public")
    hub.refuse_commits = False
    assert run_push(tmp_path / "out", "team/m", "--public") == 0
    assert "model.safetensors" in hub.repos["team/m"].files


def test_push_to_hub_has_the_same_rules_and_reports_changed_weights(hub, directory, tmp_path):
    write_export(directory)
    assert run_push(directory, "team/m") == 0
    by_command = hub.repos.pop("team/m")
    model = load_model(directory)
    model.push_to_hub("team/m")
    repo = hub.repos["team/m"]
    assert repo.private and repo.files.keys() == by_command.files.keys()
    assert repo.files["README.md"] == by_command.files["README.md"]

    repo.private = False
    with pytest.raises(ClinrelError, match="private=False"):
        model.push_to_hub("team/m")
    with pytest.raises(ClinrelError, match="push_to_hub"):
        model.save_pretrained(tmp_path / "saved", push_to_hub=True)
    model.get_input_embeddings().weight.data += 1
    model.push_to_hub("team/m", private=False)
    assert repo.commits == 2 and by_command.files.keys() - repo.files.keys() == {"results.json", "encoder.int8.onnx"}
    assert "weights were changed" in ModelCard(repo.files["README.md"].decode()).text


def test_a_corpus_needs_consent_and_its_card_holds_no_text(hub, corpus_files, capsys):
    assert run_push(corpus_files["trials"], "team/c") == 1
    assert "--upload-text" in capsys.readouterr().err
    assert run_push(corpus_files["trials"], "team/c", "--dry-run") == 0
    assert "data/train.parquet" in capsys.readouterr().out and not hub.requests

    assert run_push("starter:tcm", "team/c", "--upload-text") == 0
    repo = hub.repos["datasets/team/c"]
    rows = parquet.read_table(io.BytesIO(repo.files["data/dev.parquet"])).to_pylist()
    assert [row["text"] for row in rows] == [document["text"] for document in load_starter("tcm", "dev")]
    assert repo.private and b"synthetic, model-written and model-labelled" in repo.files["README.md"]

    assert run_push(corpus_files["trials"], "team/c", "--upload-text") == 0
    assert repo.files.keys() == {"README.md", ".card-digests.json", "data/train.parquet"}
    text = repo.files["README.md"].decode()
    assert "| **Documents** | 6 |" in text and "| `Disease_Drug` | 5 |" in text
    assert DatasetCard(text).data.license is None and "heparin" not in text and "trial0" not in text


def test_a_local_copy_of_a_public_corpus_keeps_its_credit(hub, tmp_path):
    record = {"tokens": ["Lisbon"], "entities": [{"type": "Loc", "start": 0, "end": 1}], "relations": [], "orig_id": 1}
    for split in ("train", "dev", "test"):
        (tmp_path / f"conll04_{split}.json").write_text(json.dumps([record]))
    assert run_push(tmp_path, "team/c", "--upload-text") == 0
    files = hub.repos["datasets/team/c"].files
    assert len(files) == 5 and b"Roth and Yih 2004" in files["README.md"]

import json
import os
import shutil
import socket
import stat
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tiny_models import NOTES, TRIALS, write_jsonl
from transformers import Trainer

from clinrel.commands.cli import main
from clinrel.evaluation.leakage import TRAINING_HASHES_FILE
from clinrel.inference.loading import load_model
from clinrel.training.arguments import FineTuningArguments
from clinrel.training.runs import Run
from clinrel.utils.hashing import compute_digest
from clinrel.utils.locks import acquire_lock

ROOT = Path(__file__).parents[2]
# Dropout and augmentation draw random numbers, which a resumed run must draw again.
RANDOM_RUN = ["--max_steps=9", "--eval_steps=2", "--dropout=0.2", "--entity_swap=0.5", "--denial_rate=0.5"]
RANDOM_RUN += ["--per_device_train_batch_size=2"]


def read_results(directory):
    return json.loads((directory / "results.json").read_bytes())


def load_weights(directory):
    return load_file(directory / "model.safetensors")


def have_equal_weights(a, b, prefix=""):
    return all(torch.equal(weight, b[name]) for name, weight in a.items() if name.startswith(prefix))


def fail_checkpoint_at(monkeypatch, step, error):
    """Raise `error` during the checkpoint at `step`, after the weights are written and before the optimizer is."""
    save = Trainer._save_optimizer_and_scheduler

    def save_or_fail(self, directory):
        if self.state.global_step == step:
            raise error
        save(self, directory)

    monkeypatch.setattr(Trainer, "_save_optimizer_and_scheduler", save_or_fail)


@pytest.fixture(scope="module")
def start_models(trained, tmp_path_factory):
    """The trained models without their training hashes, so that their corpora can be dev data again."""
    directory, ignore = tmp_path_factory.mktemp("start"), shutil.ignore_patterns(TRAINING_HASHES_FILE)
    return {recipe: shutil.copytree(model, directory / recipe, ignore=ignore) for recipe, model in trained.items()}


def test_a_run_that_fills_the_disk_resumes_to_the_same_weights(train_command, tmp_path, monkeypatch, capsys):
    assert main(train_command("tcm", tmp_path / "reference", *RANDOM_RUN)) == 0
    command = train_command("tcm", tmp_path / "resumed", *RANDOM_RUN)
    with monkeypatch.context() as patch:
        fail_checkpoint_at(patch, 6, OSError(28, "No space left on device"))
        assert main(command) == 1
    assert "No space left on device" in capsys.readouterr().err
    assert main([*command, "--learning_rate=1e-4"]) == 1
    assert "changed since: learning_rate;" in capsys.readouterr().err
    assert main([*command, "--train_data", str(write_jsonl(tmp_path / "more.jsonl", NOTES[:1]))]) == 1
    assert "the train data" in capsys.readouterr().err
    assert main([*command, "--overwrite"]) == 0
    assert have_equal_weights(load_weights(tmp_path / "reference"), load_weights(tmp_path / "resumed"))
    assert read_results(tmp_path / "resumed")["training_seconds"] is None
    assert {path.name for path in (tmp_path / "resumed").iterdir()} == {
        p.name for p in (tmp_path / "reference").iterdir()
    }


def test_a_run_from_before_an_option_existed_resumes_with_its_default(train_command, tmp_path, monkeypatch, capsys):
    command = train_command("tcm", tmp_path / "model", *RANDOM_RUN, "--swap_by_relations=false")
    with monkeypatch.context() as patch:
        fail_checkpoint_at(patch, 6, OSError(28, "No space left on device"))
        assert main(command) == 1
    assert "swap_by_relations" not in json.loads((tmp_path / "model" / ".unfinished-run.json").read_bytes())
    assert main([*command, "--swap_by_relations=true"]) == 1
    assert "changed since: swap_by_relations;" in capsys.readouterr().err
    assert main([*command, "--overwrite"]) == 0
    assert read_results(tmp_path / "model")["training_seconds"] is None


def test_runs_stored_with_all_settings_are_recognised(train_command, tmp_path, monkeypatch):
    """clinrel 0.1 stored every `TrainingArguments` field, including some that a library upgrade removes."""
    runs, original_init = [], Run.__init__
    monkeypatch.setattr(Run, "__init__", lambda self, *args: original_init(self, *args) or runs.append(self))
    command = train_command("tcm", tmp_path, *RANDOM_RUN)
    with monkeypatch.context() as patch:
        fail_checkpoint_at(patch, 6, KeyboardInterrupt())
        assert main(command) == 130
    new_options = (
        "lora",
        "group_column",
        "folds",
        "learning_curve",
        "label_map",
        "infer_",
        "max_unl",
        "self_",
        "pseudo",
    )
    settings = {name: value for name, value in runs[0].resolved_settings.items() if not name.startswith(new_options)}
    (tmp_path / ".unfinished-run.json").write_text(json.dumps(settings | {"removed_option": 1}))
    assert main(command) == 0
    assert read_results(tmp_path)["training_seconds"] is None
    fingerprint = compute_digest([json.dumps(settings, sort_keys=True)])
    (tmp_path / "results.json").write_text(json.dumps(read_results(tmp_path) | {"fingerprint": fingerprint}))
    assert main([*command, "--resume"]) == 0
    assert main([*command, "--resume", "--lora_rank=2"]) == 1


def test_lora_saves_a_merged_model_and_its_adapter_and_resumes(train_command, encoders, tmp_path, monkeypatch):
    options = [*RANDOM_RUN, "--lora_rank=2", "--freeze_embeddings=true"]
    assert main(train_command("tcm", tmp_path / "reference", *options)) == 0
    command = train_command("tcm", tmp_path / "resumed", *options)
    with monkeypatch.context() as patch:
        fail_checkpoint_at(patch, 6, KeyboardInterrupt())
        assert main(command) == 130
    assert main(command) == 0
    merged, adapter = load_weights(tmp_path / "resumed"), load_file(tmp_path / "resumed" / "adapter.safetensors")
    assert have_equal_weights(load_weights(tmp_path / "reference"), merged)
    assert have_equal_weights(load_file(tmp_path / "reference" / "adapter.safetensors"), adapter)
    layer, original = "encoder.layer.0.output.dense", load_weights(encoders["tcm"])
    update = adapter[f"base_model.model.{layer}.lora_B.weight"] @ adapter[f"base_model.model.{layer}.lora_A.weight"]
    assert update.abs().max() > 0
    torch.testing.assert_close(merged[f"encoder.{layer}.weight"], original[f"{layer}.weight"] + update)
    assert load_model(tmp_path / "resumed").state_dict().keys() == merged.keys()


@pytest.mark.skipif(os.name == "nt", reason="requires POSIX permissions")
def test_overwrite_removes_files_of_the_earlier_model_and_keeps_modes(train_command, tmp_path):
    def get_modes():
        return {path.name: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()}

    assert main(train_command("trials", tmp_path, "--max_steps=1")) == 0
    assert len(set(get_modes().values())) == 1
    (tmp_path / "notes.txt").write_text("unrelated")
    for name in ("config.json", "model.safetensors", "README.md"):
        (tmp_path / name).chmod(0o600)
    expected = get_modes()
    for name in ("encoder.int8.onnx", "adapter.safetensors", "added_tokens.json", "model-00001-of-00002.safetensors"):
        (tmp_path / name).write_text("{}")
    assert main(train_command("trials", tmp_path, "--max_steps=2", "--overwrite")) == 0
    assert get_modes() == expected


def test_the_launchers_precision_is_reported(encoders, corpus_files, tmp_path, monkeypatch):
    from clinrel import train_model

    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    monkeypatch.setattr("clinrel.training.run_arguments.has_bfloat16", lambda on_cpu: False)
    paths = {"train_data": corpus_files["trials"], "encoder": encoders["trials"], "output_dir": tmp_path}
    settings = train_model(FineTuningArguments.from_recipe("trials", max_steps=1, use_cpu=True, **paths))["settings"]
    assert (settings["bf16"], settings["fp16"]) == (True, False)


@pytest.mark.parametrize(("recipe", "corpus"), [("trials", TRIALS), ("tcm", NOTES)])
def test_a_corpus_without_relations_trains_an_entity_model(train_command, tmp_path, capsys, recipe, corpus):
    data, model = (
        write_jsonl(tmp_path / "data.jsonl", [{**item, "relations": []} for item in corpus]),
        tmp_path / "model",
    )
    options = ["--train_data", data, "--eval_data", data, "--max_steps=50", "--eval_steps=50"]
    assert main(train_command(recipe, model, *options)) == 0
    assert read_results(model)["scores"]["dev"]["entity"]["f1"] > 90
    assert main(["evaluate", str(model), str(data)]) == 0
    assert not any(line.startswith("relation") for line in capsys.readouterr().out.splitlines())
    assert "Relation F1" not in (model / "README.md").read_text("utf-8")
    assert load_model(model).extract(corpus[0]["text"])["relations"] == []


def test_a_model_is_replaced_only_on_request_and_only_by_a_complete_one(train_command, tmp_path, monkeypatch, capsys):
    command = train_command("trials", tmp_path, "--max_steps=2")
    assert main(command) == 0
    first = load_weights(tmp_path)
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert main([*command, "--resume"]) == 0
    with monkeypatch.context() as patch:
        fail_checkpoint_at(patch, 2, KeyboardInterrupt())
        assert main([*command, "--overwrite", "--seed=1"]) == 130
    assert have_equal_weights(first, load_weights(tmp_path))
    with acquire_lock(tmp_path / ".lock", tmp_path):
        assert main([*command, "--overwrite"]) == 1
    assert "another run is writing" in capsys.readouterr().err
    assert main([*command, "--seed=1"]) == 0
    assert not have_equal_weights(first, load_weights(tmp_path))


def test_the_best_checkpoint_is_kept(train_command, tmp_path, monkeypatch):
    from clinrel.training.relation_trainer import RelationTrainer

    snapshots = {}

    def evaluate(self, **_):
        snapshots[self.state.global_step] = {name: value.clone() for name, value in self.model.state_dict().items()}
        self.control.should_evaluate = False
        return {"eval_relation_f1": {1: 10.0, 2: 90.0, 3: 50.0}[self.state.global_step]}

    monkeypatch.setattr(RelationTrainer, "evaluate", evaluate)
    assert main(train_command("trials", tmp_path, "--max_steps=3", "--eval_steps=1")) == 0
    assert read_results(tmp_path)["best_step"] == 2
    assert have_equal_weights(load_weights(tmp_path), snapshots[2])
    assert not have_equal_weights(load_weights(tmp_path), snapshots[3])


def test_init_from_and_the_two_learning_rates(start_models, train_command, corpus_files, tmp_path):
    options = [
        "--init_from",
        start_models["tcm"],
        "--max_steps=2",
        "--learning_rate=0",
        "--test_data",
        corpus_files["tcm"],
    ]
    assert main(train_command("tcm", tmp_path, *options, "--head_learning_rate=1e-4")) == 0
    assert read_results(tmp_path)["scores"]["test"]["relation"]["f1"] == 100
    assert have_equal_weights(load_weights(tmp_path), load_weights(start_models["tcm"]), "encoder.")
    assert not have_equal_weights(load_weights(tmp_path), load_weights(start_models["tcm"]), "tagger.")


def test_a_corpus_without_negation_gives_unknown_even_from_a_model_that_knew_it(
    start_models, train_command, tmp_path, caplog
):
    plain = [{**note, "entities": [{**entity, "attributes": []} for entity in note["entities"]]} for note in NOTES]
    data = write_jsonl(tmp_path / "plain.jsonl", plain)
    options = ["--init_from", start_models["tcm"], "--max_steps=1", "--train_data", data, "--denial_rate=1"]
    assert main(train_command("tcm", tmp_path / "model", *options)) == 0
    assert "The role absent (Negated) matches no label" in caplog.text
    findings = load_model(tmp_path / "model").extract(NOTES[0]["text"])["findings"]
    assert {finding["status"] for finding in findings} == {"unknown"}


def test_init_from_keeps_labels_that_the_new_documents_lack(start_models, train_command, tmp_path):
    data = write_jsonl(tmp_path / "few.jsonl", TRIALS[1:2])
    options = [
        "--init_from",
        start_models["trials"],
        "--train_data",
        data,
        "--max_steps=1",
        "--head_learning_rate=1e-5",
    ]
    assert main(train_command("trials", tmp_path / "model", *options)) == 0
    assert read_results(tmp_path / "model")["scores"]["dev"]["relation"]["f1"] == 100


def test_a_relations_only_model_needs_given_entities(train_command, tmp_path, capsys):
    options = ["--objective=relations", "--no_relation_attention", "--no_relation_crf", "--max_steps=40"]
    assert main(train_command("trials", tmp_path, *options, "--eval_steps=40")) == 0
    assert {name: s["relation"]["f1"] for name, s in read_results(tmp_path)["scores"].items()} == {
        "dev_given_entities": 100
    }
    assert main(["extract", str(tmp_path), "--text", "Zinc"]) == 1
    assert "--given-entities" in capsys.readouterr().err


def test_a_relations_only_model_spends_no_step_on_text_without_a_pair(train_command, tmp_path):
    padded = [{**trial, "text": trial["text"] + "\nNothing is labelled here." * 40} for trial in TRIALS]
    options = ["--objective=relations", "--max_steps=-1", "--min_steps=0", "--num_train_epochs=1", "--eval_strategy=no"]
    steps = []
    for name, corpus in (("plain", TRIALS), ("padded", padded)):
        data = write_jsonl(tmp_path / f"{name}.jsonl", corpus)
        assert main(train_command("trials", tmp_path / name, *options, "--train_data", data)) == 0
        steps.append(read_results(tmp_path / name)["steps"])
    assert steps[0] == steps[1]


def test_a_dev_f1_of_zero_is_reported(train_command, tmp_path, caplog):
    unseen = [{**TRIALS[0], "relations": [{**relation, "type": "other"} for relation in TRIALS[0]["relations"]]}]
    dev = write_jsonl(tmp_path / "dev.jsonl", unseen)
    assert main(train_command("trials", tmp_path / "model", "--max_steps=1", "--eval_data", dev)) == 0
    assert "it has learned nothing" in caplog.text
    caplog.clear()
    load_model(tmp_path / "model")
    assert "it has learned nothing" in caplog.text


@pytest.mark.parametrize(
    ("documents", "options", "message"),
    [
        ([], [], "no usable document"),
        ([{**trial, "relations": []} for trial in TRIALS], ["--objective=relations"], "have no relations"),
        (TRIALS, ["--learning_rate=1e30", "--head_learning_rate=1e30", "--max_steps=9"], "the loss is not finite"),
        (TRIALS, ["--activation_checkpointing"], "does not support activation checkpointing"),
        (TRIALS, ["--entity_types", "Drug", "Desease"], "no entity has the type Desease"),
        (TRIALS, ["--encoder=./nowhere"], "not a directory with a config.json"),
        (TRIALS, ["--roles", '{"sympton": ["x"]}'], "--roles must map some of symptom"),
    ],
)
def test_invalid_input_prints_a_one_line_error(train_command, tmp_path, capsys, documents, options, message):
    data = write_jsonl(tmp_path / "train.jsonl", documents)
    assert main(train_command("trials", tmp_path / "model", "--train_data", data, "--max_steps=1", *options)) == 1
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "model" / "config.json").exists()


def test_two_processes_train_one_model_and_one_writes(train_command, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    # Each process reports its weights and whether it saved, on top of the real entry script.
    spy = tmp_path / "spy.py"
    spy.write_text(f"""
import os, pathlib, runpy
from clinrel.modeling.models import ClinrelModel
from clinrel.training import fitting
from clinrel.utils.hashing import hash_weights
def note(kind, text): pathlib.Path({str(tmp_path)!r}, kind + os.environ["RANK"]).write_text(text)
save, score = ClinrelModel.save_pretrained, fitting._score_splits
ClinrelModel.save_pretrained = lambda *args, **kwargs: (note("saved", ""), save(*args, **kwargs))
fitting._score_splits = lambda model, data: (note("weights", hash_weights(model)), score(model, data))[1]
runpy.run_path({str(ROOT / "train.py")!r}, run_name="__main__")
""")
    command = train_command("tcm", tmp_path / "model", "--max_steps=6", "--per_device_train_batch_size=1")[1:]
    group = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    processes = [
        subprocess.Popen([sys.executable, spy, *command], env=os.environ | group | {"RANK": rank, "LOCAL_RANK": rank})
        for rank in "01"
    ]
    assert [process.wait(120) for process in processes] == [0, 0]
    assert (tmp_path / "weights0").read_text() == (tmp_path / "weights1").read_text()
    assert [path.name for path in tmp_path.glob("saved*")] == ["saved0"]
    assert read_results(tmp_path / "model")["settings"]["processes"] == 2

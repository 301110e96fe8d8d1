import json
from dataclasses import replace

import pytest
from safetensors.torch import load_file
from tiny_models import TRIALS, write_jsonl

from clinrel.commands.cli import main
from clinrel.evaluation.leakage import hash_text, read_training_hashes
from clinrel.inference.loading import load_model
from clinrel.scoring import score_documents
from clinrel.training import finetuning
from clinrel.training.arguments import FineTuningArguments
from clinrel.training.experiments import cross_validate
from clinrel.training.self_training import create_pseudo_labels
from clinrel.training.training_data import load_training_data

LABELED = [document for document in TRIALS if document["relations"]]
UNLABELED = [{"id": str(index), "text": f"{name} for mild asthma"} for index, name in enumerate(["Zinc", "Heparin"])]


@pytest.fixture
def fit_calls(monkeypatch):
    """The splits and the pseudo-labels of each model that is trained."""
    calls, fit_model = [], finetuning.fit_model

    def record_call(model, args, splits, pseudo_labeled, checkpoint):
        calls.append((splits, pseudo_labeled))
        return fit_model(model, args, splits, pseudo_labeled, checkpoint)

    monkeypatch.setattr(finetuning, "fit_model", record_call)
    return calls


def get_ids(documents):
    return {document["id"] for document in documents}


def test_each_document_is_tested_once_by_a_model_that_never_saw_it(train_command, tmp_path, fit_calls, capsys):
    data, model = write_jsonl(tmp_path / "data.jsonl", LABELED), tmp_path / "model"
    argv = train_command("trials", model, "--train_data", data, "--folds=2", "--max_steps=2")
    assert main([word for word in argv if not word.startswith("--eval_data")]) == 0
    folds = [splits for splits, _ in fit_calls[:2]]
    assert sorted(item["id"] for fold in folds for item in fold.test) == sorted(get_ids(LABELED))
    assert all(get_ids(fold.test).isdisjoint(get_ids(fold.train + fold.dev)) for fold in folds)
    validation = json.loads((model / "results.json").read_bytes())["cross_validation"]
    assert validation["mean"]["entity"] == sum(fold["f1"]["entity"] for fold in validation["folds"]) / 2
    assert "standard deviation" in capsys.readouterr().out
    assert "### Cross-validation" in (model / "README.md").read_text("utf-8")
    assert not any(path.is_dir() for path in model.iterdir())


def test_a_fold_without_gold_relations_is_left_out_of_their_mean(tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", TRIALS)
    args = FineTuningArguments.from_recipe("trials", train_data=data, output_dir="out", folds=2)

    def run_stage(name, splits):
        relation = {"f1": 60, "gold": 3} if name == "fold-1" else {"f1": 0, "gold": 0}
        return {"scores": {"test": {"relation": relation}}, "agreement": {}}

    training_data = replace(load_training_data(args), dev=[{**LABELED[0], "text": "other " * 20}])
    assert cross_validate(training_data, args, run_stage)["mean"] == {"relation": 60}


def test_the_learning_curve_uses_nested_subsets_and_one_dev_split(train_command, tmp_path, fit_calls):
    model, report = tmp_path / "model", tmp_path / "report.html"
    assert main(train_command("trials", model, "--learning_curve", "--max_steps=2", "--report", report)) == 0
    quarter, half, full = (splits for splits, _ in fit_calls)
    assert get_ids(quarter.train) < get_ids(half.train) < get_ids(full.train) and quarter.dev == full.dev
    results = json.loads((model / "results.json").read_bytes())
    assert [point["documents"] for point in results["learning_curve"]] == [2, 3, 6]
    assert results["learning_curve"][-1]["f1"]["entity"] == results["scores"]["dev"]["entity"]["f1"]
    assert "<h2>Learning curve" in report.read_text("utf-8")


def test_pseudo_labels_are_the_most_confident_predictions(trained):
    teacher = load_model(trained["trials"])
    texts = [{"id": item["id"], "text": item["text"]} for item in [TRIALS[3], *UNLABELED]]
    texts.append({"id": "unknown", "text": "qqq xxx zinc zzz"})
    passages = create_pseudo_labels(teacher, texts, TRIALS, fraction=0.25)
    assert score_documents([TRIALS[3]], passages)["relation"]["f1"] == 100
    assert len(create_pseudo_labels(teacher, texts, TRIALS, fraction=1)) > 2


def test_self_training_resumes_without_retraining_its_teachers(train_command, tmp_path, fit_calls, monkeypatch):
    options = ["--unlabeled_data", write_jsonl(tmp_path / "pool.jsonl", UNLABELED), "--max_steps=20", "--eval_steps=20"]
    options.append("--self_training_rounds=2")
    assert main(train_command("trials", tmp_path / "reference", *options)) == 0
    assert [bool(pseudo_labeled) for _, pseudo_labeled in fit_calls] == [False, True, True]
    assert read_training_hashes(tmp_path / "reference") == {hash_text(document["text"]) for document in TRIALS}
    assert "model-labelled passages of 2 unlabelled" in (tmp_path / "reference" / "README.md").read_text("utf-8")

    def raise_interrupt(*args):
        raise KeyboardInterrupt

    fit_calls.clear()
    argv = train_command("trials", tmp_path / "resumed", *options)
    with monkeypatch.context() as patch:
        patch.setattr(finetuning, "create_pseudo_labels", raise_interrupt)
        assert main(argv) == 130
    assert main([*argv, "--seed=1"]) == 1
    assert main(argv) == 0 and len(fit_calls) == 3
    expected, actual = (load_file(tmp_path / name / "model.safetensors") for name in ("reference", "resumed"))
    assert all(weight.equal(actual[name]) for name, weight in expected.items())

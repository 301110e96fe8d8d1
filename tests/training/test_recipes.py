import argparse
from pathlib import Path

import pytest

from clinrel.commands.cli import main
from clinrel.commands.recipe_arguments import add_recipe_arguments
from clinrel.modeling.documents import ClinrelError
from clinrel.training.arguments import FineTuningArguments

ROOT = Path(__file__).parents[2]
RECIPES = [
    path for path in [*ROOT.glob("configs/*.yaml"), *ROOT.glob("benchmarks/recipes/*.yaml")] if "mlm" not in path.name
]


def load_recipe(recipe, **overrides):
    return FineTuningArguments.from_recipe(recipe, train_data=["x"], output_dir="out", **overrides)


@pytest.mark.parametrize("path", RECIPES, ids=lambda path: path.stem)
def test_every_recipe_is_valid(path):
    assert 0 < load_recipe(path).learning_rate <= load_recipe(path).head_learning_rate < 0.1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_recipe_parsing_accepts_spelling_and_encoding_variants(tmp_path, encoding):
    lines = ["base: tcm-small", "Learning-Rate: 7e-5", "label_embedding: no", "language: no", "encoder_layers:"]
    (tmp_path / "mine.yaml").write_bytes("\r\n".join([*lines, "roles: {symptom: 症状}"]).encode(encoding))
    args = load_recipe(tmp_path / "mine.yaml", seed=3)
    assert (args.learning_rate, args.label_embedding, args.language, args.encoder_layers) == (7e-5, False, "no", None)
    assert (args.model, args.seed, args.get_roles().symptom) == ("BertForMultiHeadJointRE", 3, ["症状"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lerning_rate: 1", "unknown option lerning_rate; did you mean learning_rate"),
        ("learning_rate: fast", "learning_rate.*invalid float value"),
        ("base: mine.yaml", "its own base"),
        ("a:\n\t- b", "not valid"),
        ("", "is not a recipe"),
        ("seed: 1\nseed: 2", "seed twice"),
    ],
)
def test_an_invalid_recipe_error_names_the_file(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(ClinrelError, match=rf"mine\.yaml.*{message}"):
        load_recipe(tmp_path / "mine.yaml")


def test_a_misspelt_option_prints_a_one_line_error(capsys):
    with pytest.raises(SystemExit) as exit_info:
        main(["train", "trials", "--max_step", "5"])
    assert exit_info.value.code == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "--max_step" in line


def test_a_repeated_option_extends_its_list_and_overrides_the_recipe():
    parser = argparse.ArgumentParser()
    add_recipe_arguments(parser, FineTuningArguments)
    argv = ["tcm", "--train_data", "a", "b", "--output_dir", "out", "--train_data", "c", "--denials", "no {}"]
    args = FineTuningArguments.from_recipe(**vars(parser.parse_args(argv)))
    assert (args.train_data, args.denials) == (["a", "b", "c"], ["no {}"])


def test_paths_and_single_values_are_normalized():
    args = FineTuningArguments.from_recipe(
        "trials", train_data=Path("a"), eval_data=(Path("b"), "c"), output_dir=Path("out"), text_column="note"
    )
    assert (args.train_data, args.eval_data, args.output_dir, args.text_column) == (["a"], ["b", "c"], "out", ["note"])


def test_label_map_accepts_pairs_and_mappings(tmp_path):
    (tmp_path / "mine.yaml").write_text("init_from: model\nlabel_map:\n  Adverse-Effect: Disease")
    variants = [{}, {"label_map": ["Adverse-Effect=Disease"]}, {"label_map": {"Adverse-Effect": "Disease"}}]
    for overrides in variants:
        assert load_recipe(tmp_path / "mine.yaml", **overrides).get_label_pairs() == [("Adverse-Effect", "Disease")]


@pytest.mark.parametrize(
    ("launcher", "overrides", "expected"),
    [("bf16", {}, "bf16"), ("fp16", {}, "fp16"), ("bf16", {"bf16": False}, "no"), ("fp16", {"bf16": True}, "bf16")],
)
def test_precision_follows_the_options_and_then_the_launcher(monkeypatch, launcher, overrides, expected):
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", launcher)
    args = load_recipe("trials", use_cpu=True, **overrides)
    assert (args.mixed_precision, args.bf16, args.fp16) == (expected, expected == "bf16", expected == "fp16")


@pytest.mark.parametrize(
    ("environment", "overrides", "message"),
    [
        ({"ACCELERATE_USE_FSDP": "true"}, {}, "FSDP is not supported"),
        ({"ACCELERATE_USE_DEEPSPEED": "true"}, {}, "DeepSpeed is not supported"),
        ({"ACCELERATE_MIXED_PRECISION": "fp8"}, {}, "fp8 is not supported"),
        ({}, {"fsdp": "full_shard"}, "FSDP is not supported"),
        ({}, {"deepspeed": "zero3.json"}, "DeepSpeed is not supported"),
        ({}, {"license": "Apache 2"}, "not a Hub license identifier; use apache-2.0"),
        ({}, {"language": "English", "push_to_hub": True}, "ISO 639"),
        ({}, {"folds": 1}, "at least 2"),
        ({}, {"label_map": "Drug"}, "expects NEW=OLD"),
        ({}, {"label_map": "Drug=Drug"}, "add `init_from`"),
    ],
)
def test_unsupported_settings_fail_before_training(monkeypatch, environment, overrides, message):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ClinrelError, match=message):
        load_recipe("trials", **overrides)


def test_the_resume_fingerprint_omits_defaults():
    fingerprint = load_recipe("trials", seed=7, license="MIT", logging_steps=3).get_resume_fingerprint()
    assert (fingerprint["seed"], fingerprint["min_steps"]) == (7, 300)
    assert fingerprint.keys().isdisjoint({"optim", "adam_beta1", "accelerator_config", "license", "logging_steps"})

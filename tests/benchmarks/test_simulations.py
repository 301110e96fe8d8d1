import importlib
import json
import random
from pathlib import Path

import pytest


@pytest.fixture
def import_benchmark(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    return importlib.import_module


@pytest.fixture
def common_argv(encoders, trained, tmp_path):
    """The arguments of a simulation on synthetic sentences in the format of ADE."""
    rng = random.Random(0)
    for split, count in (("train", 30), ("test", 4)):
        records = [
            {
                "orig_id": f"{split}{index}",
                "tokens": ["Zinc", "for", "cough", *(str(rng.randrange(1000)) for _ in range(6))],
                "entities": [{"type": "Drug", "start": 0, "end": 1}, {"type": "Effect", "start": 2, "end": 3}],
                "relations": [{"type": "Causes", "head": 1, "tail": 0}],
            }
            for index in range(count)
        ]
        (tmp_path / f"ade_split_0_{split}.json").write_text(json.dumps(records))
    options = {"max_steps": 2, "eval_steps": 2, "bf16": False, "self_training_rounds": 1}
    argv = ["--ade", tmp_path, "--encoder", encoders["trials"], "--start-model", trained["trials"], "--seeds", 0]
    return list(
        map(str, [*argv, "--dev-count", 3, "--options", json.dumps(options), "--output", tmp_path / "out.json"])
    )


def test_the_few_shot_simulation_writes_its_results(import_benchmark, common_argv, tmp_path):
    results = import_benchmark("few_shot").main([*common_argv, "--count=5", "--settings", "transfer-self-training"])
    assert results["errors"] == [] and results == json.loads((tmp_path / "out.json").read_bytes())
    [row] = results["means"]
    assert (row["documents"], row["seeds"]) == (5, 1) and row["test_entity_f1"] > 0


def test_the_active_learning_simulation_labels_each_round(import_benchmark, common_argv):
    argv = [*common_argv, "--sizes", "4", "7", "--strategies", "coverage"]
    results = import_benchmark("active_learning").main(argv)
    assert results["errors"] == [] and [row["documents"] for row in results["runs"]] == [4, 7]

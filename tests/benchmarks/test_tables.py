import importlib
from pathlib import Path

import torch
from tiny_models import NOTES, TINY_OPTIONS


def test_a_table_runs_on_static_vectors_marks_missing_rows_and_resumes(corpus_files, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "benchmarks")
    tables, static_vectors = map(importlib.import_module, ["tables", "static_vectors"])
    characters = sorted({character for note in NOTES for character in note["text"]})
    torch.manual_seed(0)
    static_vectors.save_static_encoder(characters, torch.randn(len(characters), 16), tmp_path / "vectors")
    data = str(corpus_files["tcm"])
    command = ["tcm", "--train_data", data, "--eval_data", data, "--output", str(tmp_path / "runs")]
    command += ["--vectors", str(tmp_path / "vectors"), "--skip", "tcm-bert-joint", "tcm-bert-joint-labels"]
    command += [*TINY_OPTIONS, "--max_steps=60", "--eval_steps=60"]
    table = tables.main(command)
    assert [line.split(" | ")[1] for line in table.splitlines()[2:]] == [
        *["100.0"] * 2,
        *["not run: needs --adapted"] * 4,
        *["not run"] * 2,
    ]
    written = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.safetensors")}
    assert tables.main(command) == table
    assert written == {path: path.stat().st_mtime_ns for path in written}

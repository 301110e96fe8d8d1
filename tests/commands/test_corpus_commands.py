import json
import subprocess
import sys

import pytest

from clinrel.commands.cli import main
from clinrel.datasets_scripts.corpora.loading import load_corpus
from clinrel.datasets_scripts.corpora.starter import load_starter
from clinrel.datasets_scripts.formats.brat_writer import BratWriter
from clinrel.modeling.documents import ClinrelError
from clinrel.outputs.validation import check_output

ANN = "T1\tDrug 0 7\taspirin\nT2\tDisease 12 16\tgout\nR1\tTreats Arg1:T2 Arg2:T1\n"


@pytest.fixture
def gold(tmp_path):
    directory = tmp_path / "gold"
    directory.mkdir()
    for name in "ab":
        (directory / f"{name}.txt").write_text("aspirin for gout")
        (directory / f"{name}.ann").write_text(ANN)
    return directory


def run_command(*arguments):
    return main([str(argument) for argument in arguments])


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def test_check_counts_and_lists_every_issue(gold, capsys):
    assert run_command("check", gold) == 0
    assert "Entities: 4\n        2  Drug\n        2  Disease\nRelations: 2\n" in capsys.readouterr().out
    for name in "ab":
        (gold / f"{name}.ann").write_text(ANN + "T3\tDrug 1 8\taspirin\n")
    assert run_command("check", gold) == 1
    out = capsys.readouterr().out
    assert "Validation issues: 2" in out and "a.ann:4:" in out and "b.ann:4:" in out and "aspirin" not in out


def test_brat_to_jsonl_and_back(gold, tmp_path, capsys):
    assert run_command("convert", gold, "--format", "jsonl") == 0
    assert run_command("convert", gold, "--output", tmp_path / "all.jsonl") == 0
    assert capsys.readouterr().out == (tmp_path / "all.jsonl").read_text()
    assert run_command("convert", tmp_path / "all.jsonl", "--format", "brat", "--output", tmp_path / "out") == 0
    assert (tmp_path / "out" / "b.ann").read_text() == ANN


@pytest.mark.parametrize("output_format", ["jsonl", "brat"])
def test_a_failed_convert_changes_nothing(gold, tmp_path, capsys, output_format):
    command = ["convert", gold, "--format", output_format, "--overwrite", "--output"]
    assert run_command(*command, tmp_path / "old") == 0
    (gold / "b.txt").write_text("edited since it was labelled")
    before = read_files(tmp_path)
    assert (
        run_command(*command, tmp_path / "old")
        == run_command(*command, tmp_path / "new")
        == run_command("convert", gold)
        == 1
    )
    assert read_files(tmp_path) == before and not (tmp_path / "new").exists() and not capsys.readouterr().out
    assert run_command(*command, tmp_path / "old", "--skip-invalid") == 0
    result = tmp_path / "old"
    if output_format == "brat":
        assert [path.name for path in result.glob("*.ann")] == ["a.ann"]
    else:
        assert json.loads(result.read_text())["id"] == "a"


def test_output_protects_inputs_and_gold_even_with_overwrite(gold, tmp_path):
    for output in (gold, gold / "new" / "x.jsonl", gold / ".." / "gold" / "a.txt", tmp_path):
        with pytest.raises(ClinrelError, match="input"):
            check_output(output, ["-", gold], overwrite=True)
    for output in (gold, gold / "a.ann", gold / "a.txt", tmp_path):
        with pytest.raises(ClinrelError, match="another `output`"):
            check_output(output, [], overwrite=True)


def test_written_brat_is_replaceable_until_someone_corrects_it(gold, tmp_path):
    out = tmp_path / "out"
    run_command("convert", gold, "--format", "brat", "--output", out)
    with pytest.raises(ClinrelError, match="`overwrite=True`"):
        check_output(out, [gold], overwrite=False)
    check_output(out, [gold], overwrite=True)
    running = BratWriter(out)
    running.write({"id": "a", "text": "", "entities": [], "relations": []})
    (out / "a.ann").write_text(ANN + "A1\tNegated T2\n")
    for attempt in (lambda: check_output(out, [gold], overwrite=True), running.close):
        with pytest.raises(ClinrelError, match="edited"):
            attempt()
    assert "Negated" in (out / "a.ann").read_text()


def test_an_unrelated_text_file_is_never_replaced(gold, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "b.txt").write_text("the only copy")
    assert run_command("convert", gold, "--format", "brat", "--output", tmp_path / "notes", "--overwrite") == 1
    assert list(read_files(tmp_path / "notes").values()) == [b"the only copy"]


@pytest.mark.parametrize("name", ["trials", "tcm"])
def test_a_starter_corpus_becomes_brat(tmp_path, name):
    assert run_command("convert", f"starter:{name}", "--format", "brat", "--output", tmp_path) == 0
    train, dev = (load_starter(name, split) for split in ("train", "dev"))
    assert 0.07 < len(dev) / len(train + dev) < 0.18
    assert len({document["id"] for document in train + dev}) == len(train + dev)
    assert {d["id"]: d for d in load_corpus([tmp_path / "dev"], empty="learn")} == {d["id"]: d for d in dev}


def test_check_and_convert_import_no_large_library(gold):
    script = (
        "import sys; from clinrel.commands.cli import main;"
        "main(['check', sys.argv[1]]); main(['convert', sys.argv[1]]);"
        "assert not {'torch', 'transformers', 'datasets', 'pandas', 'numpy', 'networkx'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, gold], check=True, capture_output=True)

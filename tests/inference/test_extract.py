import csv
import errno
import io
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from tiny_models import NOTES, TRIALS, write_jsonl

from clinrel import ClinrelError, ModelOptions, extract_files
from clinrel.commands.cli import main
from clinrel.datasets_scripts.reader import read_documents
from clinrel.datasets_scripts.writer import DOCUMENT_FORMATS, write_documents
from clinrel.inference.journal import Journal
from clinrel.scoring import get_annotation_keys

NAMES = ["out.jsonl", "out.csv", "out.html", "out.parquet", "out"]


def run_extract(*arguments):
    return main(["extract", *map(str, arguments)])


def read_lines(path):
    return [json.loads(line) for line in path.read_text("utf-8").splitlines()]


def read_rows(path):
    return list(csv.DictReader(io.StringIO(path.read_text("utf-8-sig"))))


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr("clinrel.modeling.extraction.CHUNK_DOCUMENTS", 2)


@pytest.fixture
def interrupt(monkeypatch, small_chunks):
    """Runs `extract` on a disk that fills up in the middle of the second chunk's line."""
    append = Journal.append

    def append_and_fail(journal, record):
        append(journal, record)
        if len(list(journal.iter_chunks())) == 2:
            with journal.translate_write_errors():
                os.truncate(journal.directory / "chunks", (journal.directory / "chunks").stat().st_size - 40)
                raise OSError(errno.ENOSPC, "No space left on device")

    def run_interrupted(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(Journal, "append", append_and_fail)
            assert run_extract(*arguments) == 1

    return run_interrupted


@pytest.mark.parametrize("name", ["out.jsonl", "out"])
def test_the_result_holds_what_the_model_learned(trained, corpus_files, tmp_path, name):
    assert run_extract(trained["trials"], corpus_files["trials"], "--output", tmp_path / name) == 0
    found = {document["id"]: get_annotation_keys(document) for document in read_documents([tmp_path / name])}
    assert found == {document["id"]: get_annotation_keys(document) for document in TRIALS}
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("format_name", DOCUMENT_FORMATS)
def test_every_document_format_equals_a_conversion(trained, corpus_files, tmp_path, capsysbinary, format_name):
    arguments = [trained["trials"], corpus_files["trials"]]
    assert run_extract(*arguments, "--output", tmp_path / "out.jsonl") == 0
    assert run_extract(*arguments, "--format", format_name, "--output", tmp_path / "extracted" / "out") == 0
    write_documents(read_lines(tmp_path / "out.jsonl"), tmp_path / "converted" / "out", format_name)
    extracted, expected = read_files(tmp_path / "extracted"), read_files(tmp_path / "converted")
    assert extracted.keys() == expected.keys()
    if format_name == "brat":  # its configuration lists the model's labels, in the model's order
        assert list(read_documents(tmp_path / "extracted/out")) == list(read_documents(tmp_path / "converted/out"))
    else:
        assert extracted[Path("out")] == expected[Path("out")]
    if format_name not in ("brat", "label-studio"):
        assert run_extract(*arguments, "--format", format_name) == 0
        assert capsysbinary.readouterr().out == expected[Path("out")]


def test_a_label_configuration_has_the_model_labels_and_is_not_replaced(trained, tmp_path, capsys):
    arguments = [trained["trials"], "--text", "", "--format", "label-studio", "--output", tmp_path / "tasks.json"]
    assert run_extract(*arguments) == 0
    assert "Procedure" in (tmp_path / "tasks.label-config.xml").read_text("utf-8")
    (tmp_path / "tasks.json").unlink()
    assert run_extract(*arguments) == 1
    assert "tasks.label-config.xml already exists" in capsys.readouterr().err


@pytest.mark.skipif(os.name != "posix", reason="needs SIGTERM and file modes")
@pytest.mark.parametrize("name", NAMES)
def test_sigterm_while_writing_leaves_only_the_private_journal(trained, corpus_files, tmp_path, monkeypatch, name):
    iter_documents = Journal.iter_documents

    def iter_until_sigterm(journal):
        yield next(iter_documents(journal))
        signal.raise_signal(signal.SIGTERM)

    journal_directory = tmp_path / f"{name}.clinrel-unfinished"
    journal_directory.mkdir(mode=0o755)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(Journal, "iter_documents", iter_until_sigterm)
    with pytest.raises(SystemExit, match="143"):
        extract_files(trained["tcm"], corpus_files["tcm"], tmp_path / name)
    modes = {path: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert modes == {journal_directory: 0o700, journal_directory / "chunks": 0o600}


def test_csv_gives_findings_a_file_of_their_own(trained, corpus_files, tmp_path, capsys):
    assert run_extract(trained["tcm"], corpus_files["tcm"], "--output", tmp_path / "x.csv") == 0
    assert len(read_rows(tmp_path / "x.csv")) == sum(len(note["relations"]) for note in NOTES)
    assert ("发热", "absent") in [(row["finding"], row["status"]) for row in read_rows(tmp_path / "x.findings.csv")]
    (tmp_path / "x.csv").unlink()
    assert run_extract(trained["tcm"], corpus_files["tcm"], "--output", tmp_path / "x.csv") == 1
    assert "x.findings.csv already exists" in capsys.readouterr().err
    assert run_extract(trained["tcm"], corpus_files["tcm"], "--output", tmp_path / "y.csv", "--rows", "findings") == 0
    assert read_files(tmp_path).keys() == {Path("x.findings.csv"), Path("y.csv")}
    assert read_rows(tmp_path / "y.csv") == read_rows(tmp_path / "x.findings.csv")


def test_a_pipe_gets_jsonl_and_a_terminal_tables(trained, capsys, monkeypatch):
    assert run_extract(trained["tcm"], "--text", NOTES[3]["text"], "--text", "") == 0
    first, second = map(json.loads, capsys.readouterr().out.splitlines())
    assert [finding["text"] for finding in first["findings"]] == ["舌红", "脉弦", "脉细"]
    assert second == {"id": "text2", "text": "", "entities": [], "relations": [], "findings": []}
    assert run_extract(trained["tcm"], "--text", NOTES[3]["text"], "--rows", "findings") == 0
    assert capsys.readouterr().out.splitlines()[1].startswith("text1,舌红,present")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert run_extract(trained["tcm"], "--text", NOTES[3]["text"]) == 0
    assert any({"舌红", "present"} <= set(line.split()) for line in capsys.readouterr().out.splitlines())


def test_given_entities_keep_their_attributes_and_gold_relations_stay_out(trained, tmp_path):
    given = json.loads(json.dumps(TRIALS[0]))
    given["entities"][0]["attributes"] = [{"name": "Dose", "value": "high"}]
    given["relations"] = [{"type": "Gold", "head": given["entities"][0]["id"], "tail": given["entities"][1]["id"]}]
    source = write_jsonl(tmp_path / "in.jsonl", [given])
    assert run_extract(trained["trials"], "--given-entities", source, "--output", tmp_path / "out.jsonl") == 0
    [result] = read_lines(tmp_path / "out.jsonl")
    assert result["entities"] == given["entities"]
    assert get_annotation_keys(result)["relation"] == get_annotation_keys(TRIALS[0])["relation"]


def test_bad_rows_are_listed_and_the_rest_is_extracted(trained, tmp_path, caplog):
    unknown_type = {"id": "unknown_type", "text": "secret", "entities": [{"type": "Planet", "offsets": [[0, 6]]}]}
    source = write_jsonl(tmp_path / "in.jsonl", [TRIALS[0], unknown_type, {"id": "bare", "text": "secret"}, TRIALS[1]])
    source.write_text(source.read_text("utf-8") + '{"text": "secret\n', "utf-8")
    arguments = [trained["trials"], source, "--given-entities", "--output", tmp_path / "out.jsonl"]
    assert run_extract(*arguments) == 3
    assert [document["id"] for document in read_lines(tmp_path / "out.jsonl")] == ["trial0", "trial1"]
    rejects = {row["location"]: row["cause"] for row in read_rows(tmp_path / "out.jsonl.rejects.csv")}
    assert rejects.keys() == {f"{source}:5", "document unknown_type", "document bare"}
    assert "Planet" in rejects["document unknown_type"]
    assert "5 read, 2 extracted, 3 rejected" in caplog.text
    assert "secret" not in caplog.text + str(rejects)
    (tmp_path / "out.jsonl.rejects.csv").chmod(0o600)
    assert run_extract(*arguments, "--overwrite") == 3
    assert (tmp_path / "out.jsonl.rejects.csv").stat().st_mode & 0o777 == 0o600
    write_jsonl(source, TRIALS)
    assert run_extract(*arguments, "--overwrite") == 0
    assert not (tmp_path / "out.jsonl.rejects.csv").exists()


def test_no_result_when_every_document_is_bad(trained, tmp_path, capsys):
    source = write_jsonl(tmp_path / "in.jsonl", NOTES)
    assert run_extract(trained["trials"], source, "--given-entities", "--output", tmp_path / "out") == 1
    [line] = capsys.readouterr().err.splitlines()
    assert "does not know the entity type" in line and "5 more rejected" in line
    assert list(tmp_path.iterdir()) == [source]


def test_out_of_vocabulary_text_is_counted(trained, caplog):
    assert run_extract(trained["trials"], "--text", "Привет всем вам", "--text", TRIALS[0]["text"]) == 0
    assert "tokenizer in 1 of 2 documents" in caplog.text


@pytest.mark.parametrize("name", NAMES)
def test_a_resumed_run_equals_an_uninterrupted_one(trained, corpus_files, tmp_path, interrupt, caplog, name):
    arguments = [trained["tcm"], corpus_files["tcm"], "--overwrite", "--output"]
    assert run_extract(*arguments, tmp_path / "whole" / name) == 0
    interrupt(*arguments, tmp_path / "broken" / name)
    [work] = (tmp_path / "broken").iterdir()
    if os.name == "posix":
        assert [path.stat().st_mode & 0o077 for path in (work, *work.iterdir())] == [0, 0]
    assert run_extract(*arguments, tmp_path / "broken" / name) == 0
    assert "2 documents were extracted already" in caplog.text
    assert read_files(tmp_path / "broken") == read_files(tmp_path / "whole")
    assert not work.exists()


@pytest.mark.parametrize("name", ["out.csv", "out"])
def test_a_stop_after_the_result_appeared_needs_no_overwrite(trained, corpus_files, tmp_path, monkeypatch, name):
    arguments = [trained["tcm"], corpus_files["tcm"], "--output", tmp_path / name]
    clear = Journal.clear

    def interrupt_clear(journal):
        if journal.publishing_marker.exists():
            raise KeyboardInterrupt
        clear(journal)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "clear", interrupt_clear)
        assert run_extract(*arguments) == 130
    before = {path: data for path, data in read_files(tmp_path).items() if "unfinished" not in str(path)}
    assert run_extract(*arguments) == 0
    assert read_files(tmp_path) == before != {}


def test_a_resume_is_refused_after_a_change(trained, tmp_path, interrupt, capsys):
    source, output = write_jsonl(tmp_path / "in.jsonl", TRIALS), ["--output", tmp_path / "out.jsonl"]
    longer = write_jsonl(tmp_path / "longer.jsonl", [*TRIALS, {"id": "new", "text": "Zinc"}])
    interrupt(trained["trials"], source, *output)
    assert "disk is full" in capsys.readouterr().err
    for changed, arguments in {
        "the model": [trained["tcm"], source],
        "the input": [trained["trials"], longer],
        "--threshold": [trained["trials"], source, "--threshold", "0.9", "--overwrite", "--resume"],
    }.items():
        assert run_extract(*arguments, *output) == 1
        assert f"these changed: {changed};" in capsys.readouterr().err
    assert run_extract(trained["trials"], longer, *output, "--overwrite") == 0
    assert len(read_lines(tmp_path / "out.jsonl")) == 7


def test_standard_input_resumes_only_with_the_same_documents(trained, tmp_path, interrupt, monkeypatch, capsys):
    def set_stdin(documents):
        data = write_jsonl(tmp_path / "in.jsonl", documents).read_bytes()
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))
        return trained["trials"], "-", "--output", tmp_path / "out.jsonl"

    interrupt(*set_stdin(TRIALS))
    assert run_extract(*set_stdin(TRIALS[::-1])) == 1
    assert "these changed: the input" in capsys.readouterr().err
    assert run_extract(*set_stdin(TRIALS)) == 0
    assert [document["id"] for document in read_lines(tmp_path / "out.jsonl")] == [trial["id"] for trial in TRIALS]


def test_one_run_at_a_time_holds_an_output(trained, corpus_files, tmp_path, capsys):
    with Journal(tmp_path / "out.jsonl").acquire():
        assert run_extract(trained["trials"], corpus_files["trials"], "--output", tmp_path / "out.jsonl") == 1
    assert "another run is writing" in capsys.readouterr().err


def test_invalid_arguments_are_refused_without_torch(trained, corpus_files, tmp_path):
    shutil.copy(corpus_files["trials"], tmp_path / "in.jsonl")
    (tmp_path / "old.csv").write_text("earlier")
    (tmp_path / "bad.txt").write_bytes("发热咳嗽".encode("gb18030"))
    before, model = read_files(tmp_path), str(trained["trials"])
    cases = {
        "config.json": [str(tmp_path / "nowhere"), "in.jsonl"],
        "no such file": [model, "missing.txt"],
        "either input paths or --text": [model],
        "between 0 and 1": [model, "in.jsonl", "--threshold", "50"],
        "is the input": [model, "in.jsonl", "--output", "in.jsonl", "--overwrite"],
        "already exists": [model, "in.jsonl", "--output", "old.csv"],
        "--format": [model, "in.jsonl", "--output", "out.xlsx"],
        "needs --output": [model, "in.jsonl", "--format", "brat"],
        "--encoding": [model, "bad.txt", "--output", "out.jsonl"],
    }
    script = (
        "import sys; from clinrel.commands.cli import main\n"
        f"assert all(main(['extract', *arguments]) == 1 for arguments in {list(cases.values())!r})\n"
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
    for expected, line in zip(cases, done.stderr.splitlines(), strict=True):
        assert expected in line
    assert read_files(tmp_path) == before


def test_two_processes_give_the_result_of_one(trained, corpus_files, tmp_path, small_chunks):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        rendezvous = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": "2"}
    if sys.platform == "linux":
        rendezvous["GLOO_SOCKET_IFNAME"] = "lo"
    assert run_extract(trained["tcm"], corpus_files["tcm"], "--output", tmp_path / "one.jsonl") == 0
    # As on another machine, the second process can see neither the input nor the output.
    (tmp_path / "elsewhere").mkdir()
    shutil.copy(corpus_files["tcm"], tmp_path / "in.jsonl")
    arguments = [str(trained["tcm"]), "in.jsonl", "--output", "two.jsonl"]
    environment = os.environ | rendezvous | {"RANK": "1"}
    with (
        subprocess.Popen(
            [sys.executable, "-m", "clinrel", "extract", *arguments], cwd=tmp_path / "elsewhere", env=environment
        ) as second,
        pytest.MonkeyPatch.context() as patch,
    ):
        from clinrel.inference.worker import Worker

        own, extract_chunk = [], Worker.extract_chunk
        patch.setattr(Worker, "extract_chunk", lambda *job: own.append(job[1]) or extract_chunk(*job))
        patch.setattr("clinrel.inference.process_group._TIMEOUT", timedelta(seconds=90))
        for name, value in (rendezvous | {"RANK": "0", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "1"}).items():
            patch.setenv(name, value)
        patch.chdir(tmp_path)
        try:
            assert run_extract(*arguments) == 0
            assert second.wait(60) == 0
        finally:
            second.kill()
    assert [chunk[0]["id"] for chunk in own] == ["note0", "note4"]
    assert (tmp_path / "two.jsonl").read_bytes() == (tmp_path / "one.jsonl").read_bytes()
    assert not any((tmp_path / "elsewhere").iterdir())


def test_the_library_function_takes_paths_and_names_parameters(trained, corpus_files, tmp_path):
    output = tmp_path / "out.jsonl"
    counts = extract_files(trained["trials"], corpus_files["trials"], output)
    assert (counts["extracted"], counts["relations"]) == (6, sum(len(trial["relations"]) for trial in TRIALS))
    with pytest.raises(ClinrelError, match="`threshold` is 2"):
        ModelOptions(threshold=2)
    with pytest.raises(ClinrelError, match="`rows` selects"):
        extract_files(trained["trials"], [str(corpus_files["trials"])], output, rows="findings", overwrite=True)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_half_precision_writes_a_file(trained, corpus_files, tmp_path, dtype):
    output = tmp_path / "out.jsonl"
    assert run_extract(trained["trials"], corpus_files["trials"], "--dtype", dtype, "--output", output) == 0
    assert [len(document["entities"]) for document in read_lines(output)] == [len(item["entities"]) for item in TRIALS]

import json

import pytest
from tiny_models import NOTES, TRIALS, write_jsonl

from clinrel.commands.cli import main


@pytest.fixture
def evaluate(capsys):
    def run_evaluate(*argv):
        capsys.readouterr()
        assert main(["evaluate", *map(str, argv), "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run_evaluate


def get_counts(score):
    return score["gold"], score["predicted"], score["correct"]


def test_scores_count_spurious_labels_and_unknown_types(trained, tmp_path, evaluate, caplog):
    gold = json.loads(json.dumps(TRIALS[3]))  # Ferritin in mild viral pneumonia
    gold["entities"][0]["type"] = "Planet"
    argv = [trained["trials"], write_jsonl(tmp_path / "gold.jsonl", [gold])]
    scores = evaluate(*argv)
    assert (get_counts(scores["entity"]), get_counts(scores["relation"])) == ((3, 3, 2), (2, 2, 1))
    assert "Planet" in caplog.text
    assert get_counts(evaluate(*argv, "--given-entities")["relation"]) == (2, 1, 1)
    scores = evaluate(*argv, "--entity-types", "Disease", "Severity")
    assert (get_counts(scores["entity"]), get_counts(scores["relation"])) == ((2, 2, 2), (1, 1, 1))
    assert main(["evaluate", *map(str, argv), "--entity-types", "Desease"]) == 1


def test_the_test_split_is_preferred_and_named(trained, tmp_path, evaluate, capsys):
    def add_split(split, documents):
        (tmp_path / split).mkdir()
        write_jsonl(tmp_path / split / "gold.jsonl", documents)

    add_split("train", TRIALS[:3])
    add_split("dev", TRIALS[3:5])
    assert main(["evaluate", str(trained["trials"]), str(tmp_path)]) == 0
    assert "dev split: 2 documents" in capsys.readouterr().out
    assert main(["evaluate", str(trained["trials"]), str(tmp_path), "--split", "test"]) == 1
    add_split("test", TRIALS[5:])
    results = [evaluate(trained["trials"], tmp_path, *options) for options in ([], ["--split", "train"])]
    assert [(scores["split"], scores["documents"]) for scores in results] == [("test", 1), ("train", 3)]


def test_the_report_requires_overwrite_to_replace_a_file(trained, corpus_files, tmp_path, evaluate, capsys):
    argv = [trained["tcm"], corpus_files["tcm"], "--report", tmp_path / "new" / "report.html"]
    assert evaluate(*argv)["finding"]["f1"] == 100
    assert "位于" in argv[-1].read_text("utf-8")
    assert main(["evaluate", *map(str, argv)]) == 1
    assert "another --report" in capsys.readouterr().err


def test_cdee_is_scored_as_events_too(trained, tmp_path, evaluate):
    events = [{"core_name": core, "tendency": "", "character": [], "anatomy_list": []} for core in ("不寐", "失眠")]
    record = {"id": 1, "text": NOTES[2]["text"], "event": events}  # the model finds three events here
    (tmp_path / "CHIP-CDEE_dev.json").write_text(json.dumps([record]))
    assert evaluate(trained["tcm"], tmp_path)["cdee_events"] == {"precision": 100 / 3, "recall": 50, "f1": 40}

import json
import shutil

import pytest
from annotated import make_annotated_document

from clinrel import is_prediction, load_corpus, read_documents
from clinrel.commands.cli import main
from clinrel.datasets_scripts.corpora.loading import filter_entity_types
from clinrel.datasets_scripts.formats.brat_manifest import MANIFEST
from clinrel.datasets_scripts.formats.documents_jsonl import serialize_document
from clinrel.modeling.provenance import mark_prediction

ENTITIES = [("Drug name", "aspirin"), ("Disease", "acute\ngout")]
DOCUMENTS = [
    make_annotated_document("Rx\naspirin for acute\ngout", ENTITIES, [("Treats", 2, 1, 0.9)], document_id="a"),
    mark_prediction(make_annotated_document("Nothing to report.", document_id="b")),
    make_annotated_document("Rx\naspirin for acute\ngout", ENTITIES, [("Treats", 2, 1)], document_id="c"),
]


def run_convert(source, output, *options):
    output_format = "jsonl" if output.suffix else "brat"
    assert main(["convert", str(source), "--format", output_format, "--output", str(output), *options]) == 0
    return output


def list_prediction_ids(path):
    return [document["id"] for document in read_documents([path]) if is_prediction(document)]


@pytest.fixture
def jsonl(tmp_path):
    path = tmp_path / "predictions.jsonl"
    path.write_text("".join(f"{serialize_document(document)}\n" for document in DOCUMENTS))
    return path


@pytest.fixture
def brat(jsonl, tmp_path):
    return run_convert(jsonl, tmp_path / "brat")


def test_predictions_survive_conversion_until_reviewed(jsonl, brat, tmp_path):
    for path in (jsonl, brat, run_convert(brat, tmp_path / "again.jsonl")):
        assert list_prediction_ids(path) == ["a", "b"]
        for name in ("reviewed", "reviewed.jsonl"):
            assert list_prediction_ids(run_convert(path, tmp_path / name, "--reviewed", "--overwrite")) == []


def test_a_corrected_document_is_not_a_prediction(jsonl, brat):
    for path in (jsonl, brat / "a.ann"):
        path.write_text(path.read_text().replace("Treats", "Causes"))
    (brat / "b.ann").write_text("T1\tDisease 0 7\tNothing\n")
    assert list_prediction_ids(jsonl) == ["b"]
    assert list_prediction_ids(brat) == []


def test_copying_and_line_endings_are_not_corrections(brat, tmp_path):
    (tmp_path / "copy").mkdir()
    for name in ("a.ann", "a.txt"):
        (tmp_path / "copy" / name).write_bytes((brat / name).read_bytes().replace(b"\n", b"\r\n"))
    assert list_prediction_ids(tmp_path / "copy") == ["a"]
    shutil.move(brat, tmp_path / "moved")
    assert list_prediction_ids(tmp_path / "moved" / "b.txt") == ["b"]


def test_filtering_types_is_not_a_correction(jsonl):
    documents = filter_entity_types(load_corpus([jsonl], empty="learn"), ["Disease"])
    assert list(map(is_prediction, documents)) == [True, True, False]


def test_unedited_files_of_a_legacy_manifest_are_predictions(brat):
    entries = [json.loads(line) for line in (brat / MANIFEST).read_text().splitlines()]
    (brat / MANIFEST).write_text(
        "".join(json.dumps({"file": e["file"], "sha256": e["sha256"]}) + "\n" for e in entries)
    )
    assert list_prediction_ids(brat) == ["a", "b", "c"]
    (brat / "c.ann").write_text("T1\tDrug 3 10\taspirin\n")
    assert list_prediction_ids(brat) == ["a", "b"]


@pytest.mark.parametrize("name", ["out.jsonl", "out"])
def test_extracted_documents_without_entities_are_predictions(trained, tmp_path, name):
    (tmp_path / "notes.csv").write_text("id,text\nn1,.\nn2,Remdesivir in severe COVID-19\n")
    assert main(["extract", str(trained["trials"]), str(tmp_path / "notes.csv"), "--output", str(tmp_path / name)]) == 0
    assert [(bool(d["entities"]), is_prediction(d)) for d in read_documents(tmp_path / name)] == [
        (False, True),
        (True, True),
    ]

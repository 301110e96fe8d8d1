import datetime
import json
import os
import shutil
from xml.etree.ElementTree import parse

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from annotated import make_annotated_document, make_tcm_note

from clinrel import ClinrelError, ReadOptions, Schema, is_prediction, load_corpus, read_documents, write_documents
from clinrel.datasets_scripts.builders import FEATURES
from clinrel.datasets_scripts.formats import parquet
from clinrel.datasets_scripts.writer import DOCUMENT_FORMATS
from clinrel.modeling.documents import Document, Entity, Finding, Relation
from clinrel.modeling.provenance import compute_label_digest, mark_prediction

FILE_NAMES = {"jsonl": "out.jsonl", "brat": "out", "parquet": "out.parquet", "pubtator": "out.pubtator"}
FILE_NAMES |= {"label-studio": "out.json", "doccano": "out.jsonl"}
TEXT = "🤒 𬌗痛\r\nNo renal or liver failure after <zinc>"
ENTITIES = [("症状", "𬌗痛"), ("Disease", "renal", "failure"), ("Disease", "liver failure"), ("Drug", "<zinc>")]


def build_documents():
    scored_relations = [("Causes", 4, 2, 0.9), ("Treats", 4, 2, 0.6)]
    return [
        make_annotated_document(TEXT, ENTITIES, scored_relations, negated=[2], document_id="a"),
        mark_prediction(make_annotated_document("Nothing to report.", document_id="b")),
        make_annotated_document(TEXT, ENTITIES, [("Causes", 4, 3)], negated=[3], document_id="c"),
    ]


def write_output(directory, format_name, documents=None, **options):
    path = directory / FILE_NAMES[format_name]
    write_documents(build_documents() if documents is None else documents, path, format_name, **options)
    return path


@pytest.mark.parametrize("format_name", DOCUMENT_FORMATS)
def test_labels_and_provenance_survive_each_format(tmp_path, format_name):
    write_output(tmp_path / "result", format_name)
    for path in (tmp_path / "result", shutil.make_archive(tmp_path / "result", "zip", tmp_path / "result")):
        documents = load_corpus(path)
        assert [(d["id"].removeprefix("out/"), is_prediction(d)) for d in documents] == [
            ("a", True),
            ("b", True),
            ("c", False),
        ]
        assert documents[0]["entities"][0]["text"] == "𬌗痛"
        if format_name != "pubtator":
            assert documents[0]["text"] == TEXT
            assert list(map(compute_label_digest, documents)) == list(map(compute_label_digest, build_documents()))


@pytest.mark.parametrize("format_name", [name for name in DOCUMENT_FORMATS if name not in ("brat", "parquet")])
def test_an_edited_label_is_a_correction(tmp_path, format_name):
    path = write_output(tmp_path, format_name)
    content = path.read_text("utf-8").replace('"predictions"', '"annotations"')  # as if submitted in Label Studio
    path.write_text(content, "utf-8")
    assert list(map(is_prediction, read_documents(path))) == [True, True, False]
    path.write_text(content.replace("Drug", "Chemical"), "utf-8")
    assert list(map(is_prediction, read_documents(path))) == [False, True, False]


def test_label_studio_gets_predictions_and_a_configuration(tmp_path):
    schema = Schema(["Dose"], {"Has_dose": [["Drug", "Dose"]]})
    tasks = json.loads(write_output(tmp_path, "label-studio", schema=schema).read_bytes())
    assert [sorted(task) for task in tasks] == [["data", "predictions"]] * 2 + [["annotations", "data"]]
    assert tasks[0]["predictions"][0]["result"][0]["value"] == {
        "start": 2,
        "end": 4,
        "text": "𬌗痛",
        "labels": ["症状"],
    }
    config = parse(tmp_path / "out.label-config.xml")
    assert [label.get("value") for label in config.iter("Label")] == ["Disease", "Dose", "Drug", "症状"]
    assert {"Causes", "Has_dose", "Treats"} < {relation.get("value") for relation in config.iter("Relation")}
    assert [choices.get("name") for choices in config.iter("Choices")] == ["Negated"]


def test_a_ground_truth_annotation_is_reviewed(tmp_path):
    path = write_output(tmp_path, "label-studio")
    task = json.loads(path.read_bytes())[0]
    path.write_text(json.dumps([task | {"annotations": [task["predictions"][0] | {"ground_truth": True}]}]))
    assert not is_prediction(next(read_documents(path)))


def test_doccano_offsets_count_utf16_units(tmp_path):
    record = json.loads(write_output(tmp_path, "doccano").read_bytes().splitlines()[0])
    assert record["entities"][0] == {"id": 1, "label": "症状", "start_offset": 3, "end_offset": 6}
    assert record["entities"][1]["label"] == "Disease[Negated]"


def test_parquet_keeps_every_field_under_one_schema(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_ROW_GROUP_DOCUMENTS", 2)
    note = make_tcm_note() | {"meta": {"trial": {"phases": ["PHASE2"], "sponsor": None}}}
    note["entities"][3]["concepts"] = [{"id": "HP:0012531", "name": "Pain", "score": 0.5}]
    note["findings"] = [finding | {"change": None} for finding in note["findings"]]
    note["findings"][0] |= {"term": "头痛", "change": "worse", "concepts": note["entities"][3]["concepts"]}
    documents = [{"id": "raw", "text": ""}, make_annotated_document("none", document_id="empty"), mark_prediction(note)]
    path = write_output(tmp_path, "parquet", documents)
    assert list(read_documents(path)) == documents
    assert pq.ParquetFile(path).num_row_groups == 2
    assert pq.read_schema(path).equals(FEATURES.arrow_schema)


def test_the_parquet_schema_has_every_field_of_a_document():
    schema = parquet.DOCUMENT_SCHEMA
    assert set(schema.names) == Document.__annotations__.keys()
    for name, fields in (("entities", Entity), ("relations", Relation), ("findings", Finding)):
        assert set(schema.field(name).type.value_type.names) == fields.__annotations__.keys()


def test_unusual_parquet_cells_lose_no_rows_silently(tmp_path):
    path, texts = tmp_path / "n.parquet", ["Fever", "Cough", "Rash"]
    pq.write_table(pa.table({"text": texts, "meta": ['{"ward": 1}', "{draft}", None]}), path)
    assert [document["text"] for document in read_documents(path)] == texts
    pq.write_table(pa.table({"text": texts, "seen": pa.array([0, 2**30, 0], pa.date32())}), path)
    with pytest.raises(ClinrelError, match=r"n\.parquet: a date or time is outside"):
        list(read_documents(path))


def test_any_parquet_table_with_a_text_column_is_read(tmp_path):
    table = {"visit": [7], "note": ["Fever for two days"], "seen": [datetime.date(2024, 3, 1)], "scan": [b"\xff"]}
    pq.write_table(pa.table(table), tmp_path / "n.parquet")
    assert list(read_documents(tmp_path / "n.parquet", ReadOptions(id_column="visit", keep_columns=("seen",)))) == [
        {"id": "7", "text": "Fever for two days", "meta": {"seen": "2024-03-01"}}
    ]
    (tmp_path / "n.parquet").write_text("id,text")
    with pytest.raises(ClinrelError, match=r"n\.parquet: not a Parquet file"):
        list(read_documents(tmp_path / "n.parquet"))


@pytest.mark.parametrize("format_name", DOCUMENT_FORMATS)
def test_a_concurrent_writer_is_rejected(tmp_path, format_name):
    def iter_documents():
        with pytest.raises(ClinrelError, match="another run"):
            write_output(tmp_path, format_name, [{"id": "z", "text": "other"}], overwrite=True)
        yield from build_documents()

    path = write_output(tmp_path, format_name, iter_documents())
    with pytest.raises(ClinrelError, match="already exists"):
        write_output(tmp_path, format_name)
    assert [document["id"] for document in read_documents(path)] == ["a", "b", "c"]


@pytest.mark.skipif(os.name == "nt", reason="Windows has no file modes")
@pytest.mark.parametrize("format_name", DOCUMENT_FORMATS)
def test_overwriting_keeps_modes_and_a_failure_keeps_content(tmp_path, format_name):
    def read_files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    def iter_until_error():
        yield from build_documents()
        raise KeyboardInterrupt

    write_output(tmp_path, format_name, build_documents()[:1])
    original = read_files()
    for path in original:
        path.chmod(0o600)
    with pytest.raises(KeyboardInterrupt):
        write_output(tmp_path, format_name, iter_until_error(), overwrite=True)
    assert read_files() == original
    write_output(tmp_path, format_name, overwrite=True)
    assert {path.stat().st_mode & 0o777 for path in read_files()} == {0o600}

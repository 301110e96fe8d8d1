"""JSON records, ClinicalTrials.gov's formats, and the exports of doccano and Label Studio."""

import json
import random

import pytest

from clinrel.datasets_scripts.formats import decoding, json_records
from clinrel.datasets_scripts.reader import read_documents
from clinrel.datasets_scripts.reading import ReadOptions, ReadReport
from clinrel.modeling.documents import ClinrelError, make_entity


def read_records(path, content, report=None, **options):
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return list(read_documents([path], ReadOptions(**options), report))


def list_labels(document):
    words = {entity["id"]: entity["text"] for entity in document["entities"]}
    relations = [(words[link["head"]], link["type"], words[link["tail"]]) for link in document["relations"]]
    return [(entity["type"], entity["text"]) for entity in document["entities"]], relations


@pytest.mark.parametrize("name", ["n.json", "n.jsonl"])
@pytest.mark.parametrize(
    "content",
    [
        '{"id": "007", "text": "a"}\n\n{"id": 8.0, "text": null}\n',
        '\ufeff[{"ID": "007", "Text": "a"}, {"id": 8, "text": NaN}]',
        '{\n "id": "007",\n "note": "a"\n}\n{\n "id": 8,\n "note": ""\n}',
        '{"total": 2, "documents": [{"id": "007", "text": "a"}, {"id": 8, "text": ""}]}',
    ],
)
def test_json_layouts(tmp_path, name, content):
    assert read_records(tmp_path / name, content) == [{"id": "007", "text": "a"}, {"id": "8", "text": ""}]


def test_a_record_with_a_list_is_not_mistaken_for_a_page(tmp_path):
    content = '{"hpi": "fever for two days", "notes": []}\n{"hpi": "a rash since May", "results": [{"name": "CRP"}]}'
    assert [d["text"] for d in read_records(tmp_path / "n.jsonl", content)] == [
        "fever for two days",
        "a rash since May",
    ]


def test_nested_and_sparse_fields(tmp_path):
    records = [{"note": {"body": "a"}}, {"note": {"body": "b"}, "ward": 3, "key": "k"}]
    assert read_records(
        tmp_path / "n.json", records, text_columns=("note.body",), id_column="key", keep_columns=("ward",)
    ) == [
        {"id": "n:1", "text": "a", "meta": {"ward": None}},
        {"id": "k", "text": "b", "meta": {"ward": 3}},
    ]


def test_streaming_does_not_depend_on_chunk_boundaries(tmp_path, monkeypatch):
    rng = random.Random(0)
    for size in range(1, 40):
        monkeypatch.setattr(decoding, "CHUNK_CHARACTERS", size)
        monkeypatch.setattr(json_records, "CHUNK_CHARACTERS", size)
        texts = ["".join(rng.choices('a ]["\\\n头😀', k=rng.randrange(40))) for _ in range(8)]
        records = [{"text": text, "n": -1.5e-7, "flag": False} for text in texts]
        content = json.dumps(records, indent=rng.choice([None, 1]), ensure_ascii=rng.random() < 0.5)
        assert [document["text"] for document in read_records(tmp_path / "n.json", content)] == texts


def test_invalid_records_are_skipped_with_their_lines(tmp_path):
    deep = '{"text": "SECRET", "x": ' + "[" * 150 + "]" * 150 + "}"
    lines = ['{"text": "SECRET', '{"text": "a"}', "7", '{"other": "SECRET"}', deep, '{"x":' * 100_000]
    report = ReadReport(strict=False)
    documents = read_records(tmp_path / "n.jsonl", "\n".join([*lines, '{"text": "b\\ud83d"}']), report)
    assert [document["text"] for document in documents] == ["a", "b\ufffd"]
    assert [issue.line for issue in report.issues] == [1, 3, 4, 5, 6]
    assert not any("SECRET" in issue.message for issue in report.issues)


@pytest.mark.parametrize("end", ["", '{"text": "b'])
def test_a_truncated_list_is_an_issue(tmp_path, end):
    report = ReadReport(strict=False)
    assert read_records(tmp_path / "n.json", '[\n{"text": "a"},\n' + end, report) == [{"id": "n:1", "text": "a"}]
    assert [issue.line for issue in report.issues] == [3]


def test_documents_round_trip_and_labels_can_be_ignored(tmp_path):
    entities = [make_entity("T1", "Drug", [(0, 7)], "Aspirin")]
    document = {"id": "n", "text": "Aspirin", "entities": entities, "relations": [], "meta": {"ward": 3}}
    assert read_records(tmp_path / "n.jsonl", document) == [document]
    broken = document | {"entities": "?"}
    assert read_records(tmp_path / "n.jsonl", broken, labels=False) == [
        {"id": "n", "text": "Aspirin", "meta": {"ward": 3}}
    ]
    with pytest.raises(ClinrelError, match="one name in `text_columns`"):
        read_records(tmp_path / "n.jsonl", document, text_columns=("id", "text"))


SUMMARY = "Adults \\< 65 years get aspirin \\[ASA\\] daily.\n\n* Fever is measured"
STUDY = {
    "protocolSection": {
        "identificationModule": {"nctId": "NCT00000001", "briefTitle": "Aspirin in Fever"},
        "descriptionModule": {"briefSummary": SUMMARY},
        "statusModule": {"overallStatus": "ACTIVE_NOT_RECRUITING", "startDateStruct": {"date": "2020-05-04"}},
        "designModule": {"phases": ["PHASE2", "PHASE3"], "enrollmentInfo": {"count": 1200}},
        "armsInterventionsModule": {"interventions": [{"name": "Aspirin"}, {"name": "Placebo"}]},
    }
}
TRIAL = {
    "id": "NCT00000001",
    "phases": ["PHASE2", "PHASE3"],
    "status": "ACTIVE_NOT_RECRUITING",
    "start_year": 2020,
    "enrollment": 1200,
    "sponsor": None,
}
STUDY_XML = """<?xml version="1.0" encoding="UTF-8"?>
<clinical_study><id_info><nct_id>NCT00000001</nct_id></id_info><brief_title>Aspirin in Fever</brief_title>
  <brief_summary><textblock>
      Adults &lt; 65 years get aspirin&#xD;
      [ASA] daily.&#xD;
&#xD;
        -  Fever is&#xD;
           measured&#xD;
  </textblock></brief_summary>
  <overall_status>Active, not recruiting</overall_status><start_date>May 4, 2020</start_date>
  <phase>Phase 2/Phase 3</phase><enrollment>1200</enrollment>
  <intervention><intervention_name>Aspirin</intervention_name></intervention>
  <intervention><intervention_name>Placebo</intervention_name></intervention>
</clinical_study>"""
STUDY_CSV = f"""NCT Number,Study Title,Study Status,Brief Summary,Interventions,Phases,Start Date,Enrollment
NCT00000001,Aspirin in Fever,ACTIVE_NOT_RECRUITING,"{SUMMARY}",DRUG: Aspirin|DRUG: Placebo,PHASE2|PHASE3,2020-05-04,1200
"""


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("one.json", STUDY),
        ("list.json", [STUDY]),
        ("page.json", {"studies": [STUDY], "nextPageToken": "x"}),
        ("study.xml", STUDY_XML),
        ("ctg-studies.csv", STUDY_CSV),
    ],
)
def test_a_study_is_the_same_in_each_format(tmp_path, name, content):
    assert read_records(tmp_path / name, content, keep_columns=("status", "phases", "start_date")) == [
        {
            "id": "NCT00000001",
            "text": "Aspirin in Fever\nAdults < 65 years get aspirin [ASA] daily.\n- Fever is measured",
            "meta": {
                "status": "ACTIVE_NOT_RECRUITING",
                "phases": ["PHASE2", "PHASE3"],
                "start_date": "2020-05-04",
                "trial": TRIAL,
            },
        }
    ]
    chosen = read_records(tmp_path / name, content, text_columns=("Study Title", "interventions"))
    assert chosen[0]["text"] == "Aspirin in Fever\nAspirin\nPlacebo"
    with pytest.raises(ClinrelError, match=r"no column .aims..*brief_summary"):
        read_records(tmp_path / name, content, text_columns=("aims",))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('<!DOCTYPE a [<!ENTITY b "c">]><clinical_study>&b;</clinical_study>', "DOCTYPE"),
        ("<a>" * 200, "nested more than 100"),
        ("<note>fever</note>", "clinical_study"),
        (STUDY_XML[:-20], "not well-formed"),
    ],
)
def test_xml_that_is_rejected(tmp_path, content, message):
    with pytest.raises(ClinrelError, match=message):
        read_records(tmp_path / "n.xml", content)


TEXT = "😀 Aspirin for fever"
ENTITIES = [("Drug", "Aspirin"), ("Symptom", "fever")]


def test_doccano_counts_utf16_units(tmp_path):
    sequence = {"id": 4, "text": TEXT, "label": [[3, 10, "Drug"], [15, "20", "Symptom"]], "Comments": []}
    assert list_labels(read_records(tmp_path / "n.jsonl", sequence)[0]) == (ENTITIES, [])
    linked = {
        "text": TEXT,
        "entities": [
            {"id": 0, "label": "Drug", "start_offset": 3, "end_offset": 10},
            {"id": 9, "label": "Symptom", "start_offset": 15, "end_offset": 20},
        ],
        "relations": [{"id": 1, "from_id": 9, "to_id": 0, "type": "treated"}],
    }
    assert list_labels(read_records(tmp_path / "n.jsonl", linked)[0]) == (ENTITIES, [("fever", "treated", "Aspirin")])
    assert read_records(tmp_path / "n.jsonl", {"text": TEXT, "label": []})[0]["entities"] == []
    assert "entities" not in read_records(tmp_path / "n.jsonl", {"text": TEXT, "label": ["positive"]})[0]


def build_region(key, label, start, words):
    value = {"start": start, "end": start + len(words), "text": words, "labels": [label]}
    return {"id": key, "type": "labels", "from_name": "label", "to_name": "text", "value": value}


def build_task(*annotations):
    return {"id": 5, "data": {"text": TEXT, "ward": "B"}, "annotations": list(annotations), "predictions": []}


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize(
    ("direction", "expected"),
    [
        ("right", [("Aspirin", "treats", "fever")]),
        ("left", [("fever", "treats", "Aspirin")]),
        ("bi", [("Aspirin", "treats", "fever"), ("fever", "treats", "Aspirin")]),
    ],
)
def test_label_studio_relations_in_code_points_or_utf16_units(tmp_path, shift, direction, expected):
    result = [
        {"type": "relation", "from_id": "a", "to_id": "b", "direction": direction, "labels": ["treats"]},
        build_region("a", "Drug", 2 + shift, "Aspirin "),
        build_region("b", "Symptom", 14 + shift, "fever"),
        {"id": "b", "type": "choices", "from_name": "Status", "value": {"start": 14, "end": 19, "choices": ["past"]}},
    ]
    (document,) = read_records(tmp_path / "n.json", [build_task({"result": result})], keep_columns=("ward",))
    assert (document["id"], document["meta"], list_labels(document)) == ("5", {"ward": "B"}, (ENTITIES, expected))
    assert document["entities"][1]["attributes"] == [{"name": "Status", "value": "past"}]


def test_label_studio_chooses_among_annotations(tmp_path):
    def build_annotation(label, day, **flags):
        return {"result": [build_region("a", label, 2, "Aspirin")], "updated_at": f"2024-01-0{day}T00:00:00Z", **flags}

    tasks = [
        build_task(
            build_annotation("Late", 2),
            build_annotation("Early", 1),
            build_annotation("Cancelled", 3, was_cancelled=True),
        ),
        build_task(build_annotation("Truth", 1, ground_truth=True), build_annotation("Late", 2)),
        build_task({"result": []}),
        build_task(build_annotation("Cancelled", 1, was_cancelled=True)),
        build_task(),
    ]
    found = [d.get("entities") and d["entities"][0]["type"] for d in read_records(tmp_path / "n.json", tasks)]
    assert found == ["Late", "Truth", [], None, None]


@pytest.mark.parametrize(
    ("result", "message"), [([build_region("a", "Drug", 6, "Aspirin")], "region 1"), ([7], "not as")]
)
def test_label_studio_labels_that_match_no_text_are_an_issue(tmp_path, result, message):
    with pytest.raises(ClinrelError, match=message) as caught:
        read_records(tmp_path / "n.json", [build_task({"result": result})])
    assert "Aspirin" not in str(caught.value)


@pytest.mark.parametrize("content", [{"id": ["a", "b"], "text": ["x", "y"]}, {"text": {"0": "x", "1": "y"}}])
def test_json_laid_out_by_column_is_not_read_as_one_text(tmp_path, content):
    with pytest.raises(ClinrelError, match='orient="records"'):
        read_records(tmp_path / "n.json", content)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("n.json", '{"Fever for three days": "a b c", "头痛三日，无发热": "d e f"}'),
        ("n.csv", "1,Fever since Monday,text\n2,Cough since last week,audio\n"),
    ],
)
def test_a_note_is_not_shown_as_the_name_of_a_column(tmp_path, name, content):
    with pytest.raises(ClinrelError, match="`text_columns`") as caught:
        read_records(tmp_path / name, content)
    assert "Fever" not in str(caught.value)
    assert "头痛" not in str(caught.value)

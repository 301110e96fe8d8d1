"""Variants of the exports of doccano and Label Studio."""

import pytest
from test_reader_records import build_region, list_labels, read_records

from clinrel.modeling.documents import ClinrelError

TEXT = "Aspirin for high fever"
BOTH = [("Drug", "Aspirin"), ("Symptom", "fever")]
DRUG, SYMPTOM = build_region("a", "Drug", 0, "Aspirin"), build_region("b", "Symptom", 17, "fever")


def build_span(key, label, start, end):
    return {"id": key, "label": label, "start_offset": start, "end_offset": end}


def build_task(*result, text=TEXT):
    return {"id": 5, "data": {"text": text}, "annotations": [{"result": list(result)}]}


def test_doccano_spans_are_trimmed(tmp_path):
    record = {
        "text": TEXT,
        "entities": [build_span(1, "Drug", 0, 8), build_span(2, "Drug", 11, 12), build_span(3, "Symptom", 16, 22)],
        "relations": [{"from_id": head, "to_id": 3, "type": "treats"} for head in (1, 2)],
    }
    assert list_labels(read_records(tmp_path / "n.jsonl", record)[0]) == (BOTH, [("Aspirin", "treats", "fever")])


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"entities": [build_span(1, "Old", 0, 3)], "relations": [{}], "label": [[0, 7, "Drug"]]}, BOTH[:1]),
        ({"label": [[0, 3, "Old"]], "entities": [build_span(1, "Drug", 0, 7)], "relations": []}, BOTH[:1]),
        ({"label": [], "labels": [[0, 7, "Drug"]]}, BOTH[:1]),
        ({"label": [[0, 3, "Old"]], "entities": [], "relations": []}, []),
        ({"entities": [{"type": "Old", "start": 0, "end": 3}], "label": []}, []),
    ],
)
def test_doccano_labels_supersede_imported_ones(tmp_path, fields, expected):
    assert list_labels(read_records(tmp_path / "n.jsonl", {"text": TEXT, **fields, "Comments": []})[0]) == (
        expected,
        [],
    )


def build_triples(prefix, offset):
    return {"text": prefix + TEXT, "label": [[offset, offset + 7, "Drug"], [offset + 17, offset + 22, "Symptom"]]}


def test_doccano_offsets_that_count_crlf_as_one_character_are_an_issue(tmp_path):
    assert list_labels(read_records(tmp_path / "n.jsonl", build_triples("Plan\r\nnow\r\n", 11))[0])[0] == BOTH
    with pytest.raises(ClinrelError, match="grapheme clusters"):
        read_records(tmp_path / "n.jsonl", build_triples("Plan\r\nnow\r\n", 9))


@pytest.mark.parametrize("offset", [10, 12], ids=["code points", "UTF-16 units"])
@pytest.mark.parametrize("fields", [{}, {"id": 1, "Comments": []}])
def test_word_boundaries_select_the_offset_unit(tmp_path, offset, fields):
    assert list_labels(read_records(tmp_path / "n.jsonl", build_triples("🤒🤒 Plan:  ", offset) | fields)[0])[0] == BOTH


@pytest.mark.parametrize(
    "fields",
    [
        {"entities": [[3, 5, "症状"]]},
        {"label": [[3, 5, "症状"]]},
        {"spans": [{"start": 3, "end": 5, "label": "症状"}]},
        {"id": 1, "label": [[4, 6, "症状"]], "Comments": []},
        {"id": 1, "entities": [build_span(1, "症状", 4, 6)], "relations": []},
        {"id": 1, "annotations": [build_span(1, "症状", 4, 6)]},
    ],
)
def test_the_layout_selects_the_offset_unit_in_chinese(tmp_path, fields):
    assert list_labels(read_records(tmp_path / "n.jsonl", {"text": "𬌗面伴咳嗽三日", **fields})[0])[0] == [
        ("症状", "咳嗽")
    ]


def test_an_ambiguous_offset_unit_is_an_issue(tmp_path):
    with pytest.raises(ClinrelError, match="code points or UTF-16"):
        read_records(tmp_path / "n.jsonl", {"id": 1, "text": "𬌗面伴咳嗽三日", "label": [[3, 5, "症状"]]})


def test_numeric_labels_of_old_doccano_are_kept(tmp_path):
    record = {"id": 1, "text": TEXT, "annotations": [{"label": 7, "start_offset": 0, "end_offset": 7, "user": 1}]}
    assert list_labels(read_records(tmp_path / "n.jsonl", record)[0])[0] == [("7", "Aspirin")]


@pytest.mark.parametrize("end", [23, 24, 40])
@pytest.mark.parametrize("quote", ["fever", "fever\n", ""])
def test_a_label_studio_region_past_the_text_ends_with_the_text(tmp_path, end, quote):
    overlong = SYMPTOM | {"value": SYMPTOM["value"] | {"end": end, "text": quote}}
    (document,) = read_records(tmp_path / "n.json", [build_task(DRUG, overlong)])
    assert [entity["offsets"] for entity in document["entities"]] == [[[0, 7]], [[17, 22]]]


def test_a_doccano_span_may_end_inside_a_word(tmp_path):
    record = {"text": "Plan\r\nhypertension", "label": [[6, 11, "Degree"]]}
    assert list_labels(read_records(tmp_path / "n.jsonl", record)[0])[0] == [("Degree", "hyper")]


@pytest.mark.parametrize(
    "export",
    [
        [{"id": 5, "text": TEXT, "ner": [{"start": 8, "end": 11}, DRUG["value"]], "signs": [SYMPTOM["value"]]}],
        {"id": 9, "result": [DRUG, SYMPTOM], "was_cancelled": False, "task": {"id": 5, "data": {"text": TEXT}}},
        {"total": 1, "tasks": [build_task(DRUG, SYMPTOM)]},
        [
            build_task(
                DRUG, build_region("c", "Drug", 7, " "), SYMPTOM, {"type": "relation", "from_id": "a", "to_id": "c"}
            )
        ],
        [build_task(DRUG | {"value": DRUG["value"] | {"text": ""}}, SYMPTOM)],
    ],
    ids=["JSON-MIN", "storage", "API page", "blank region", "empty quote"],
)
def test_label_studio_layouts(tmp_path, export):
    (document,) = read_records(tmp_path / "n.json", export)
    assert (document["id"], document["text"], list_labels(document)) == ("5", TEXT, (BOTH, []))


@pytest.mark.parametrize(
    ("export", "message"),
    [
        (build_task({"type": "taxonomy", "value": {"start": 0, "end": 7, "taxonomy": [["Drug"]]}}), "taxonomy"),
        (
            build_task({"type": "hypertextlabels", "value": {"start": "/p[1]", "hypertextlabels": ["Drug"]}}),
            "hypertext",
        ),
        (build_task({"value": {"start": 0, "end": 7, "labels": ["Drug"]}}, text="/data/upload/1/n1.txt"), "URL"),
    ],
)
def test_label_studio_regions_that_cannot_be_located_are_an_issue(tmp_path, export, message):
    with pytest.raises(ClinrelError, match=message):
        read_records(tmp_path / "n.json", [export])

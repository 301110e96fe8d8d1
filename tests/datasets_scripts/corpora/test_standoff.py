import hashlib
import json

from clinrel.datasets_scripts.corpora.standoff import join_labels


def make_record(record_id, text, entities, relations=()):
    digest = hashlib.sha256(text.encode()).hexdigest()[:16]
    return json.dumps({"id": record_id, "sha256": digest, "entities": entities, "relations": relations}) + "\n"


def test_labels_join_only_with_unchanged_text(tmp_path):
    path = tmp_path / "labels.jsonl"
    path.write_text(
        make_record("n1", "Zinc for cough", [[0, 4, "Drug"], [9, 14, "Symptom"]], [[1, 0, "Symptom_Drug"]])
        + make_record("edited", "Zinc", [[0, 4, "Drug"]])
        + make_record("missing", "Zinc", [])
        + make_record("医案:2-7", "无发热", [[1, 3, "症状", {"Negated": "true"}]])
    )
    texts = {"n1": "Zinc for cough\n", "edited": "Iron", "医案": "序。无发 \n热。"}
    (trial, passage), unmatched_ids = join_labels([path], texts)
    assert unmatched_ids == ["edited", "missing"]
    assert [entity["text"] for entity in trial["entities"]] == ["Zinc", "cough"]
    assert trial["relations"] == [{"type": "Symptom_Drug", "head": "T2", "tail": "T1"}]
    [symptom] = passage["entities"]
    assert (symptom["text"], symptom["attributes"]) == ("发热", [{"name": "Negated", "value": "true"}])

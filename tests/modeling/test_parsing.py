import pytest

from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.parsing import parse_document

ENTITY = {"id": "T1", "type": "Symptom", "offsets": [[0, 4]]}
FINDING = {"text": "pain", "symptom": "pain", "status": "present", "entities": ["T1"]}


def parse_record(entity=None, finding=None):
    record = {"text": "pain", "entities": [ENTITY | (entity or {})], "findings": [FINDING | (finding or {})]}
    return parse_document(record, "1")


@pytest.mark.parametrize("concepts", [[], [{"id": "HP:1", "name": "Pain", "score": 0.9}, {"id": "2", "name": "Ache"}]])
def test_concepts_term_and_change_are_preserved(concepts):
    document = parse_record({"concepts": concepts}, {"term": "Pain", "change": None})
    assert document["entities"][0]["concepts"] == concepts
    assert (document["findings"][0]["term"], document["findings"][0]["change"]) == ("Pain", None)
    assert parse_document(document, "1") == document


def test_optional_fields_are_not_added():
    document = parse_record({"concepts": None})
    assert "concepts" not in document["entities"][0]
    assert not {"term", "change"} & document["findings"][0].keys()


@pytest.mark.parametrize(
    ("entity", "finding", "message"),
    [
        ({"concepts": "HP:1"}, None, '"concepts" must be a list'),
        ({"concepts": [{"name": "Pain"}]}, None, 'a concept of entity 1 needs a "id"'),
        ({"concepts": [{"id": "1", "name": "Pain", "score": 2}]}, None, "from 0 to 1"),
        (None, {"term": ["Pain"]}, 'finding 1 needs a "term"'),
        (None, {"change": 1.5}, 'finding 1 needs a "change"'),
    ],
)
def test_invalid_optional_fields_are_rejected(entity, finding, message):
    with pytest.raises(ClinrelError, match=message):
        parse_record(entity, finding)

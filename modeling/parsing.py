"""Validation of document records from JSON or Python."""

import re
from typing import Any

from .documents import (
    MAX_DOCUMENT_CHARACTERS,
    Attribute,
    ClinrelError,
    Concept,
    Document,
    Entity,
    Finding,
    Provenance,
    Relation,
    make_entity,
)

_SURROGATE = re.compile("[\ud800-\udfff]")


def parse_document(record: dict[str, Any], document_id: str) -> Document:
    """Validate `record` and fill in defaults. The caller adds the file location to an error."""
    text = record.get("text")
    if not isinstance(text, str):
        raise ClinrelError('"text" must be a string')
    if len(text) > MAX_DOCUMENT_CHARACTERS:
        raise ClinrelError(f"the text is longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters; split it")
    document: Document = {"id": document_id, "text": text}
    entities = _parse_entities(_get_objects(record, "entities"), text)
    ids = {entity["id"] for entity in entities}
    relations = [
        _parse_relation(item, f"relation {n}", ids) for n, item in enumerate(_get_objects(record, "relations"), 1)
    ]
    if record.get("entities") is not None:
        document["entities"], document["relations"] = entities, relations
    if record.get("findings") is not None:
        findings = enumerate(_get_objects(record, "findings"), 1)
        document["findings"] = [_parse_finding(item, f"finding {n}", ids) for n, item in findings]
    if record.get("meta") is not None:
        if not isinstance(record["meta"], dict):
            raise ClinrelError('"meta" must be an object')
        document["meta"] = record["meta"]
    if "entities" in document and (provenance := parse_provenance(record.get("provenance"))):
        document["provenance"] = provenance
    return document


def parse_provenance(value: object) -> Provenance | None:
    """Return `value` if it is a label provenance. A user's own field of that name is not."""
    if not isinstance(value, dict) or value.get("annotator") not in ("model", "human"):
        return None
    if value.get("digest") is None:
        return {"annotator": value["annotator"]}
    return {"annotator": value["annotator"], "digest": str(value["digest"])}


def _parse_entities(items: list[dict[str, Any]], text: str) -> list[Entity]:
    explicit_ids = [
        _parse_string(item, "id", f"entity {n}") for n, item in enumerate(items, 1) if item.get("id") is not None
    ]
    used_ids = set(explicit_ids)
    if len(used_ids) < len(explicit_ids):
        raise ClinrelError("two entities have the same id; give each its own")
    entities = []
    for number, item in enumerate(items, 1):
        location, entity_id = f"entity {number}", f"T{number}"
        while entity_id in used_ids:
            entity_id += "_"
        if item.get("id") is not None:
            entity_id = str(item["id"])
        offsets = _parse_offsets(item, location, len(text))
        entity = make_entity(entity_id, _parse_string(item, "type", location), offsets, text)
        if not entity["text"].strip():
            raise ClinrelError(f"{location} covers only white space; correct its offsets")
        unsorted_text = " ".join(text[start:end] for start, end in offsets)
        quoted = item.get("text")
        if quoted is not None and not any(
            is_equal_ignoring_whitespace(str(quoted), actual) for actual in (entity["text"], unsorted_text)
        ):
            raise ClinrelError(
                f"the text at the offsets of {location} is not the text that it quotes; count code points"
            )
        entity["attributes"] = _parse_attributes(item, location)
        if item.get("score") is not None:
            entity["score"] = _parse_score(item, location)
        if item.get("concepts") is not None:
            concepts = _get_objects(item, "concepts")
            entity["concepts"] = [_parse_concept(concept, f"a concept of {location}") for concept in concepts]
        entities.append(entity)
    return entities


def _parse_offsets(item: dict[str, Any], location: str, length: int) -> list[list[int]]:
    offsets = item.get("offsets") or [[item.get("start"), item.get("end")]]
    if not isinstance(offsets, list) or not all(
        isinstance(pair, list | tuple) and [type(offset) for offset in pair] == [int, int] for pair in offsets
    ):
        raise ClinrelError(f'{location} needs "offsets" of the form [[start, end], ...], in whole numbers')
    if not all(0 <= start < end <= length for start, end in offsets) or sum(b - a for a, b in offsets) > length:
        raise ClinrelError(f"the offsets of {location} mark no span of the text, which has {length} characters")
    return offsets


def _parse_attributes(item: dict[str, Any], location: str) -> list[Attribute]:
    values: dict[str, str] = {}
    location = f"an attribute of {location}"
    for attribute in _get_objects(item, "attributes"):
        if attribute.get("value") is False:  # a flag that is off is absent, as in Brat
            continue
        is_flag = attribute.get("value") is None or attribute["value"] is True
        value = "true" if is_flag else _parse_string(attribute, "value", location)
        if values.setdefault(_parse_string(attribute, "name", location), value) != value:
            raise ClinrelError(f"{location} has two values; keep one")
    return [{"name": name, "value": value} for name, value in values.items()]


def _parse_concept(item: dict[str, Any], location: str) -> Concept:
    concept: Concept = {"id": _parse_string(item, "id", location), "name": _parse_string(item, "name", location)}
    if item.get("score") is not None:
        concept["score"] = _parse_score(item, location)
    return concept


def _parse_relation(item: dict[str, Any], location: str, ids: set[str]) -> Relation:
    relation: Relation = {
        "type": _parse_string(item, "type", location),
        "head": _parse_string(item, "head", location),
        "tail": _parse_string(item, "tail", location),
    }
    if not {relation["head"], relation["tail"]} <= ids:
        raise ClinrelError(f'the "head" and "tail" of {location} must be ids of the document\'s entities')
    if item.get("score") is not None:
        relation["score"] = _parse_score(item, location)
    return relation


def _parse_finding(item: dict[str, Any], location: str, ids: set[str]) -> Finding:
    severity, sources = item.get("severity") or [], item.get("entities") or []
    if not all(isinstance(words, list) and all(isinstance(w, str) for w in words) for words in (severity, sources)):
        raise ClinrelError(f'the "severity" and "entities" of {location} must be lists of strings')
    if not set(sources) <= ids:
        raise ClinrelError(f'the "entities" of {location} must be ids of the document\'s entities')
    finding: Finding = {
        "text": _parse_string(item, "text", location),
        "term": _parse_optional_string(item, "term", location),
        "symptom": _parse_string(item, "symptom", location),
        "body": _parse_optional_string(item, "body", location),
        "severity": severity,
        "status": _parse_string(item, "status", location),
        "change": _parse_optional_string(item, "change", location),
        "section": _parse_optional_string(item, "section", location),
        "entities": sources,
    }
    if "term" not in item:
        del finding["term"]
    if "change" not in item:
        del finding["change"]
    if item.get("concepts") is not None:
        finding["concepts"] = [_parse_concept(concept, location) for concept in _get_objects(item, "concepts")]
    return finding


def _get_objects(record: dict[str, Any], key: str) -> list[dict[str, Any]]:
    items = [] if record.get(key) is None else record[key]
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise ClinrelError(f'"{key}" must be a list of objects')
    return items


def _parse_string(item: dict[str, Any], key: str, location: str) -> str:
    if type(item.get(key)) not in (str, int) or not str(item[key]).strip():
        raise ClinrelError(f'{location} needs a "{key}" that is a string')
    return str(item[key])


def _parse_optional_string(item: dict[str, Any], key: str, location: str) -> str | None:
    return _parse_string(item, key, location) if item.get(key) else None


def _parse_score(item: dict[str, Any], location: str) -> float:
    if type(item["score"]) not in (int, float) or not 0 <= item["score"] <= 1:
        raise ClinrelError(f'the "score" of {location} must be a number from 0 to 1')
    return item["score"]


def is_equal_ignoring_whitespace(quoted: str, actual: str) -> bool:
    """Compare without whitespace: annotation tools differ in how they write line breaks and join fragments."""
    return quoted == actual or "".join(quoted.split()) == "".join(actual.split())


def replace_surrogates(text: str) -> str:
    """Replace each lone surrogate, which UTF-8 cannot encode, with U+FFFD. Offsets do not change."""
    return _SURROGATE.sub("\ufffd", text)

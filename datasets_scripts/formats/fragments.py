"""Discontinuous entities in tools that have only contiguous spans: one span a fragment, joined by relations."""

from itertools import pairwise
from typing import Any

from clinrel.modeling.documents import Document, Entity, Provenance, Relation
from clinrel.modeling.provenance import is_prediction, mark_prediction

FRAGMENT_RELATION = "same_entity_fragment"
BLANK_SPAN_NOTE = "spans of whitespace only, skipped with their relations"


def split_fragments(document: Document) -> tuple[list[Entity], list[Relation]]:
    """Return one entity for each fragment, with the ids 1, 2, ..., and the relations between them."""
    spans: list[Entity] = []
    links: list[Relation] = []
    first_ids = {}
    for entity in document.get("entities", []):
        ids = [str(len(spans) + number) for number, _ in enumerate(entity["offsets"], 1)]
        first_ids[entity["id"]] = ids[0]
        for span_id, (start, end) in zip(ids, entity["offsets"], strict=True):
            attributes = entity["attributes"] if span_id == ids[0] else []
            text = document["text"][start:end]
            spans.append({**entity, "id": span_id, "offsets": [[start, end]], "text": text, "attributes": attributes})
        links += [{"type": FRAGMENT_RELATION, "head": head, "tail": tail} for head, tail in pairwise(ids)]
    relations: list[Relation] = [
        {**relation, "head": first_ids[relation["head"]], "tail": first_ids[relation["tail"]]}
        for relation in document.get("relations", [])
    ]
    return spans, relations + links


def merge_fragments(entities: list[dict[str, Any]], relations: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the labels of a record, with the spans that `FRAGMENT_RELATION` joins as one entity."""
    by_id = {entity["id"]: entity for entity in entities}
    parents: dict[str, str] = {}

    def find_root(entity_id: str) -> str:
        while entity_id in parents:
            entity_id = parents[entity_id]
        return entity_id

    remaining = []
    for relation in relations:
        head, tail = find_root(relation["head"]), find_root(relation["tail"])
        if relation["type"] != FRAGMENT_RELATION or head not in by_id or tail not in by_id:
            remaining.append(relation)
        elif head != tail:
            parents[tail] = head
            fragment = by_id.pop(tail)
            by_id[head]["offsets"] = [*by_id[head]["offsets"], *fragment["offsets"]]
            by_id[head]["attributes"] = [*by_id[head]["attributes"], *fragment["attributes"]]
    relations = [{**item, "head": find_root(item["head"]), "tail": find_root(item["tail"])} for item in remaining]
    return {"entities": list(by_id.values()), "relations": relations}


def get_provenance(document: Document) -> Provenance | None:
    """Return the provenance to store with `document`."""
    return (mark_prediction(document) if is_prediction(document) else document).get("provenance")

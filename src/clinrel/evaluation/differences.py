"""The annotations that only one of two label sets contains."""

from collections.abc import Iterator
from typing import NamedTuple

from clinrel.modeling.documents import Document, Entity, get_entity_key
from clinrel.scoring import Key, get_annotation_keys


class Difference(NamedTuple):
    document_id: str
    kind: str  # entity, relation or attribute
    key: Key  # begins with the type
    entities: list[Entity]  # the entity, or the head and the tail
    side: int  # 0 if only the first document has the annotation, and 1 if only the second


def find_differences(first: Document, second: Document) -> Iterator[Difference]:
    """Yield the differences between two labellings of one text, by kind and in text order."""
    keys = get_annotation_keys(first), get_annotation_keys(second)
    entities = {get_entity_key(item): item for document in (first, second) for item in document.get("entities") or []}
    for kind in ("entity", "relation", "attribute"):
        differences = [
            Difference(
                first["id"],
                kind,
                key,
                [entities[entity_key] for entity_key in ([key] if kind == "entity" else key[1:])],
                int(key in keys[1][kind]),
            )
            for key in sorted(keys[0][kind] ^ keys[1][kind])
        ]
        yield from sorted(differences, key=lambda difference: difference.entities[0]["offsets"])

"""Label provenance: whether a model wrote a document's labels, and whether they changed since."""

import hashlib
import re
from itertools import accumulate, pairwise

from .documents import Document, Entity

_DIGEST_LENGTH = 16


def is_prediction(document: Document) -> bool:
    """Return whether a model wrote the labels of `document`, and nobody corrected or reviewed them.

    Args:
        document: Any document. Without `provenance`, it is a prediction if a label has a score.

    Returns:
        True if the labels must not be used as gold.

    Example:
        >>> is_prediction({"id": "n1", "text": "No cough.", "entities": [], "relations": []})
        False
    """
    provenance = document.get("provenance")
    if not provenance:
        return has_scores(document)
    return provenance["annotator"] == "model" and provenance.get("digest") in (None, compute_label_digest(document))


def mark_reviewed(document: Document) -> Document:
    """Record that a person checked the labels of `document`, so that they count as gold.

    Args:
        document: A labelled document. It is not modified.

    Returns:
        A copy for which `is_prediction` is false.

    Example:
        >>> mark_reviewed({"id": "n1", "text": "No cough.", "entities": [], "relations": []})["provenance"]
        {'annotator': 'human'}
    """
    return {**document, "provenance": {"annotator": "human"}}


def mark_prediction(document: Document, digest: str | None = None) -> Document:
    """Return a copy that records a model as the annotator. `digest` defaults to that of the current labels."""
    return {**document, "provenance": {"annotator": "model", "digest": digest or compute_label_digest(document)}}


def has_scores(document: Document) -> bool:
    """Return whether an entity or a relation has a score."""
    return any("score" in label for label in (*document.get("entities", []), *document.get("relations", [])))


def normalize_label(name: str) -> str:
    """Return `name` as Brat can store it: in annotation.conf, # starts a comment and ! disables a type."""
    return re.sub(r"[\s,|]+|^[#!]", "_", name)


def compute_label_digest(document: Document) -> str:
    """Return a digest of the entities, attributes and relations.

    It ignores ids, order, scores, concepts and whitespace, so a change of format or of line endings preserves it.
    """
    text, entities = document["text"], document.get("entities", [])
    boundaries = sorted({0, *(offset for entity in entities for span in entity["offsets"] for offset in span)})
    lengths = (len("".join(text[start:end].replace("\ufeff", "").split())) for start, end in pairwise(boundaries))
    positions = dict(zip(boundaries, accumulate(lengths, initial=0), strict=True))

    def describe_entity(entity: Entity) -> str:
        starts, ends = ({positions[span[side]] for span in entity["offsets"]} for side in (0, 1))
        return f"{normalize_label(entity['type'])} {sorted(starts ^ ends)}"  # adjacent fragments merge

    keys = {entity["id"]: describe_entity(entity) for entity in entities}
    lines = {*keys.values()}
    for entity in entities:
        for attribute in entity.get("attributes", []):
            name, value = normalize_label(attribute["name"]), normalize_label(attribute["value"])
            lines.add(f"{keys[entity['id']]} {name} {value}")
    for relation in document.get("relations", []):
        lines.add(f"{normalize_label(relation['type'])} {keys[relation['head']]} {keys[relation['tail']]}")
    return hashlib.sha256("\n".join(sorted(lines)).encode(errors="replace")).hexdigest()[:_DIGEST_LENGTH]

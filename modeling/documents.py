"""The document types of gold and predicted data. Offsets are code point indices into the unmodified text."""

from collections.abc import Iterable, Sequence
from typing import Any, NotRequired, TypedDict

MAX_DOCUMENT_CHARACTERS = 10_000_000

Span = tuple[int, int]
EntityKey = tuple[str, tuple[Span, ...]]


class ClinrelError(ValueError):
    """Invalid input or settings. The message gives the location, cause and remedy, and never a document's text.

    Example:
        >>> issubclass(ClinrelError, ValueError)
        True
    """


class Attribute(TypedDict):
    name: str
    value: str


class Concept(TypedDict):
    id: str  # the identifier in the vocabulary
    name: str
    score: NotRequired[float]


class Entity(TypedDict):
    id: str
    type: str
    offsets: list[list[int]]  # [start, end] of each fragment, in text order
    text: str
    attributes: list[Attribute]
    score: NotRequired[float]
    concepts: NotRequired[list[Concept]]  # best first; empty if linking found no match


class Relation(TypedDict):
    type: str
    head: str  # the id of Brat's Arg1
    tail: str
    score: NotRequired[float]


class Finding(TypedDict):
    text: str
    term: NotRequired[str | None]  # the normalised name, set by linking
    symptom: str
    body: str | None
    severity: list[str]
    status: str  # present, absent, uncertain or unknown
    change: NotRequired[str | None]
    section: str | None
    entities: list[str]
    concepts: NotRequired[list[Concept]]  # of a Chinese finding's term, set by linking


class Provenance(TypedDict):
    annotator: str  # "model" or "human"
    digest: NotRequired[str]  # of the labels as the model wrote them


class Document(TypedDict):
    """A text and its annotations. Without the `entities` key it is unlabelled; an empty list means no entities."""

    id: str
    text: str
    entities: NotRequired[list[Entity]]
    relations: NotRequired[list[Relation]]
    findings: NotRequired[list[Finding]]
    meta: NotRequired[dict[str, Any]]
    provenance: NotRequired[Provenance]


def make_entity(entity_id: str, entity_type: str, offsets: Iterable[Sequence[int]], text: str) -> Entity:
    """Build the entity at `offsets` of a document's `text`. As in Brat, a space joins its fragments."""
    fragments = sorted([[start, end] for start, end in offsets])
    quoted = " ".join([text[start:end] for start, end in fragments])
    return {"id": entity_id, "type": entity_type, "offsets": fragments, "text": quoted, "attributes": []}


def get_entity_key(entity: Entity) -> EntityKey:
    """Return the identity of an entity within its document: the type and all offsets."""
    return entity["type"], tuple(sorted((start, end) for start, end in entity["offsets"]))


def get_extent(*entities: Entity) -> Span:
    """Return the smallest span that covers all fragments of `entities`."""
    fragments = [fragment for entity in entities for fragment in entity["offsets"]]
    return min(start for start, _ in fragments), max(end for _, end in fragments)

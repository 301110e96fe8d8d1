"""The report's list of errors: one viewer record per missed or spurious annotation."""

from collections.abc import Iterator, Sequence
from itertools import chain

from clinrel.evaluation.analysis import PredictionError
from clinrel.modeling.documents import Document, Entity, EntityKey, Finding, Relation, Span, get_entity_key
from clinrel.modeling.sentences import find_sentence_index, split_sentences
from clinrel.outputs.evidence import quote_evidence
from clinrel.outputs.passages import Record, make_passage
from clinrel.scoring import Key, get_annotation_keys

_WRONG_ATTRIBUTE = "wrong attribute"


def get_error_filters(kind: str, label: str | None = None) -> dict[str, str]:
    """Return the viewer filters that select the errors of a row of the score table."""
    if kind == "attribute_on_found":
        return get_error_filters("attribute", label) | {"Cause": _WRONG_ATTRIBUTE}
    return {"Kind": kind} if label is None else {"Kind": kind, kind.capitalize(): label}


def iter_error_records(
    gold: Sequence[Document],
    predicted: Sequence[Document],
    relation_errors: Sequence[Sequence[PredictionError]],
    include_findings: bool,
) -> Iterator[Record]:
    """Yield the relation errors of all documents, then their entity, attribute and finding errors."""
    for document, errors in zip(gold, relation_errors, strict=True):
        sentences = split_sentences(document["text"]) if errors else []
        yield from (_make_relation_record(document, sentences, error) for error in errors)
    for pair in zip(gold, predicted, strict=True):
        sentences = split_sentences(pair[0]["text"])
        expected, actual = _Annotations(pair[0], sentences, "gold"), _Annotations(pair[1], sentences, "model")
        for source, other in ((expected, actual), (actual, expected)):
            yield from chain(source.iter_entity_errors(other), source.iter_attribute_errors(other))
            if include_findings:
                yield from source.iter_finding_errors(other)


class _Annotations:
    """The gold or the predicted annotations of a document. Its errors are those that `other` does not have."""

    def __init__(self, document: Document, sentences: Sequence[Span], name: str) -> None:
        self.document, self.sentences, self.name = document, sentences, name
        self.is_gold = name == "gold"
        self.keys = get_annotation_keys(document)
        self.entities_by_id = {entity["id"]: entity for entity in document.get("entities") or []}
        self.entities = {get_entity_key(entity): entity for entity in self.entities_by_id.values()}
        self.keys_by_sentence: dict[int, list[EntityKey]] = {}
        for key in self.entities:
            self.keys_by_sentence.setdefault(find_sentence_index(sentences, key[1][0][0]), []).append(key)
        self.findings = {self._get_finding_key(finding): finding for finding in document.get("findings") or []}
        self.statuses = {key[1:]: key[0] for key in self.findings}

    def iter_entity_errors(self, other: _Annotations) -> Iterator[Record]:
        for key, entity in self.entities.items():
            if key not in other.entities:
                cause, note, entities = self._explain_entity(entity, other)
                yield self._make_record("entity", entity["type"], cause, note, entities)

    def iter_attribute_errors(self, other: _Annotations) -> Iterator[Record]:
        for label, key in sorted(self.keys["attribute"] - other.keys["attribute"], key=lambda item: item[1][1]):
            entity = self.entities[key]
            if key in other.entities:
                note = f"The {other.name} has “{entity['text']}” without {label}."
                yield self._make_record("attribute", label, _WRONG_ATTRIBUTE, note, [entity])
            else:
                yield self._make_record("attribute", label, *self._explain_entity(entity, other))

    def iter_finding_errors(self, other: _Annotations) -> Iterator[Record]:
        for key, finding in self.findings.items():
            if key not in other.findings:
                status = other.statuses.get(key[1:])
                cause = "wrong status" if status else "finding missed" if self.is_gold else "spurious finding"
                note = f"The {other.name} has " + (f"it as {status}." if status else "no such finding.")
                entities = [self.entities_by_id[entity_id] for entity_id in finding["entities"]]
                yield self._make_record("finding", finding["status"], cause, note, entities, [finding])

    def _get_finding_key(self, finding: Finding) -> Key:
        entity_ids = finding["entities"][: 1 if finding["body"] is None else 2]
        return finding["status"], *(get_entity_key(self.entities_by_id[entity_id])[1] for entity_id in entity_ids)

    def _explain_entity(self, entity: Entity, other: _Annotations) -> tuple[str, str, list[Entity]]:
        entity_type, offsets = get_entity_key(entity)
        overlapping = [
            key
            for key in other.keys_by_sentence.get(find_sentence_index(self.sentences, offsets[0][0]), [])
            if key[1][0][0] < offsets[-1][1] and offsets[0][0] < key[1][-1][1]
        ]
        if not overlapping:
            cause = "entity missed" if self.is_gold else "spurious entity"
            return cause, f"The {other.name} has no entity at “{entity['text']}”.", [entity]
        key = max(overlapping, key=lambda key: (key[1] == offsets, key[0] == entity_type))
        conflicting = other.entities[key]
        cause = "wrong entity type" if key[1] == offsets else "wrong bounds"
        note = f"The {other.name} has “{conflicting['text']}” as {conflicting['type']}."
        return cause, note, [entity, _mark_source(conflicting, other.name)]

    def _make_record(
        self, kind: str, label: str, cause: str, note: str, entities: list[Entity], findings: Sequence[Finding] = ()
    ) -> Record:
        passage = make_passage(
            *quote_evidence(self.document["text"], self.sentences, *entities), entities, (), findings
        )
        return _make_record(self.document, kind, label, self.is_gold, cause, note) | {"passages": [passage]}


def _make_relation_record(document: Document, sentences: Sequence[Span], error: PredictionError) -> Record:
    entities: list[Entity] = [{**error.head, "id": "head"}, {**error.tail, "id": "tail"}]
    conflicting = {entity["id"]: entity for entity in error.conflicting_entities}
    entities += [_mark_source(entity, "model" if error.missed else "gold") for entity in conflicting.values()]
    relation: Relation = {"type": error.type, "head": "head", "tail": "tail"}
    if error.score is not None:
        relation["score"] = error.score
    passage = make_passage(*quote_evidence(document["text"], sentences, *entities), entities, [relation])
    record = _make_record(document, "relation", error.type, error.missed, error.cause, error.explanation)
    return record | {"passages": [passage]}


def _make_record(document: Document, kind: str, label: str, is_missed: bool, cause: str, note: str) -> Record:
    verdict = "missed" if is_missed else "spurious"
    labels = {"Error": verdict, "Cause": cause, **get_error_filters(kind, label)}
    return {"id": document["id"], "verdict": verdict, "details": [kind, cause], "note": note, "labels": labels}


def _mark_source(entity: Entity, source: str) -> Entity:
    return {**entity, "id": f"{source} {entity['id']}", "attributes": [{"name": source, "value": "true"}]}

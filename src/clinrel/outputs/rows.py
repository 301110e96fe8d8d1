"""Entities, relations and findings as table rows, shared by the CSV writers and `to_dataframe`."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

from clinrel.modeling.documents import ClinrelError, Document, Entity
from clinrel.modeling.sentences import split_sentences
from clinrel.outputs.evidence import quote_evidence
from clinrel.scoring import get_attribute_labels

type RowKind = Literal["entities", "relations", "findings"]
type Row = dict[str, Any]

COLUMNS = {
    "entities": ("document_id", "entity", "type", "attributes", "score", "evidence", "entity_id", "offsets"),
    "relations": (
        *("document_id", "relation", "head", "head_type", "head_attributes", "tail", "tail_type", "tail_attributes"),
        *("score", "evidence", "head_id", "head_offsets", "tail_id", "tail_offsets"),
    ),
    "findings": (
        *("document_id", "finding", "status", "symptom", "body", "severity", "section", "evidence"),
        *("entity_ids", "symptom_offsets", "body_offsets", "term", "change"),
    ),
}


class Table:
    """Converts documents to rows. Any document can add a concept or `meta` column, so the header is known last."""

    def __init__(self, kind: RowKind, include_text: bool = True) -> None:
        if kind not in COLUMNS:
            raise ClinrelError(f"`kind` is {kind!r}; it must be one of {', '.join(COLUMNS)}")
        self._iter_rows = _ROW_ITERATORS[kind]
        self._include_text = include_text
        self._columns = dict.fromkeys(name for name in COLUMNS[kind] if include_text or name != "evidence")
        self._meta_columns: dict[str, None] = {}

    def iter_rows(self, document: Document) -> Iterator[tuple[Row, Row]]:
        """Yield the fields and the `meta` of each row of `document`."""
        meta = document.get("meta") or {}
        self._meta_columns |= dict.fromkeys(meta)
        sentences = None
        entities = {entity["id"]: entity for entity in document.get("entities") or []}
        for row, sources in self._iter_rows(document, entities):
            row["document_id"] = document["id"]
            if self._include_text:
                sentences = sentences or split_sentences(document["text"])
                row["evidence"] = quote_evidence(document["text"], sentences, *sources)[1]
            self._columns |= dict.fromkeys(row)
            yield row, meta

    def get_header(self) -> list[str]:
        """Return the column names. A `meta` name that is already in use gets the prefix `meta_`."""
        header = list(self._columns)
        for name in self._meta_columns:
            while name in header:
                name = f"meta_{name}"
            header.append(name)
        return header

    def get_cells(self, row: Row, meta: Row) -> list[Any]:
        """Return the cells of a row in the order of `get_header`."""
        return [*map(row.get, self._columns), *map(meta.get, self._meta_columns)]


type _SourcedRows = Iterator[tuple[Row, list[Entity]]]


def _iter_entity_rows(document: Document, entities: dict[str, Entity]) -> _SourcedRows:
    for entity in entities.values():
        row = {
            "entity": entity["text"],
            "type": entity["type"],
            "attributes": "; ".join(get_attribute_labels(entity)),
            "score": _round_score(entity.get("score")),
            "entity_id": entity["id"],
            "offsets": entity["offsets"],
        }
        yield row | _get_concept_fields(entity, ""), [entity]


def _iter_relation_rows(document: Document, entities: dict[str, Entity]) -> _SourcedRows:
    for relation in document.get("relations") or []:
        arguments = {"head": entities[relation["head"]], "tail": entities[relation["tail"]]}
        row: Row = {"relation": relation["type"], "score": _round_score(relation.get("score"))}
        for name, entity in arguments.items():
            row |= {
                name: entity["text"],
                f"{name}_type": entity["type"],
                f"{name}_attributes": "; ".join(get_attribute_labels(entity)),
                f"{name}_id": entity["id"],
                f"{name}_offsets": entity["offsets"],
            } | _get_concept_fields(entity, f"{name}_")
        yield row, list(arguments.values())


def _iter_finding_rows(document: Document, entities: dict[str, Entity]) -> _SourcedRows:
    for finding in document.get("findings") or []:
        sources = [entities[entity_id] for entity_id in finding["entities"]]
        row = {
            "finding": finding["text"],
            **{name: finding.get(name) for name in ("status", "symptom", "body", "section", "term", "change")},
            "severity": "; ".join(finding["severity"]),
            "entity_ids": "; ".join(finding["entities"]),
            "symptom_offsets": sources[0]["offsets"],
            "body_offsets": None if finding["body"] is None else sources[1]["offsets"],
        }
        yield row | _get_concept_fields(sources[0], "symptom_"), sources


def _get_concept_fields(entity: Entity, prefix: str) -> Row:
    """Return the columns of the best concept, or no columns if `entity` was never linked."""
    if "concepts" not in entity:
        return {}
    best: Row = dict(entity["concepts"][0]) if entity["concepts"] else {}
    return {
        f"{prefix}concept_id": best.get("id"),
        f"{prefix}concept_name": best.get("name"),
        f"{prefix}concept_score": _round_score(best.get("score")),
    }


def _round_score(score: float | None) -> float | None:
    return None if score is None else round(score, 4)


_ROW_ITERATORS: dict[str, Callable[[Document, dict[str, Entity]], _SourcedRows]] = {
    "entities": _iter_entity_rows,
    "relations": _iter_relation_rows,
    "findings": _iter_finding_rows,
}

"""A document as aligned tables for a terminal."""

from clinrel.modeling.documents import Document, Entity, Finding, Relation
from clinrel.scoring import get_attribute_labels
from clinrel.utils.text_tables import escape_unprintable, format_table


def format_document(document: Document) -> str:
    """Return the document's id, then its relations, its findings, and the entities that are in neither."""
    entities = {entity["id"]: entity for entity in document.get("entities") or []}
    relations, findings = document.get("relations") or [], document.get("findings") or []
    listed_ids = {entity_id for relation in relations for entity_id in (relation["head"], relation["tail"])}
    listed_ids.update(entity_id for finding in findings for entity_id in finding["entities"])
    tables: dict[tuple[str, ...], list[list[str]]] = {
        ("RELATION", "HEAD", "TAIL", "SCORE"): [
            [row["type"], *(_format_entity(entities[key]) for key in (row["head"], row["tail"])), _format_score(row)]
            for row in relations
        ],
        ("FINDING", "TERM", "STATUS", "CHANGE", "SEVERITY", "SECTION"): list(map(_format_finding, findings)),
        ("OTHER ENTITY", "TYPE", "SCORE"): [
            [_format_entity(row), row["type"], _format_score(row)]
            for row in entities.values()
            if row["id"] not in listed_ids
        ],
    }
    blocks = [_format_nonempty_columns(header, rows) for header, rows in tables.items() if rows]
    return escape_unprintable(document["id"]) + "\n" + ("\n\n".join(blocks) or "  nothing found")


def _format_nonempty_columns(header: tuple[str, ...], rows: list[list[str]]) -> str:
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    return format_table(list(zip(*columns, strict=True)), indent="  ")


def _format_finding(finding: Finding) -> list[str]:
    status = finding["status"].replace("absent", "ABSENT")
    cells = finding["text"], finding.get("term"), status, finding.get("change"), ", ".join(finding["severity"])
    return [cell or "" for cell in (*cells, finding["section"])]


def _format_entity(entity: Entity) -> str:
    labels = [*get_attribute_labels(entity), *(concept["id"] for concept in entity.get("concepts", [])[:1])]
    return " ".join([entity["text"], *(f"[{label}]" for label in labels)])


def _format_score(annotation: Entity | Relation) -> str:
    return "" if annotation.get("score") is None else f"{annotation['score']:.2f}"

"""Scores of entity linking on gold mentions, and of the links of predicted entities."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any, TypedDict

from clinrel.linking.identifiers import get_local_id
from clinrel.linking.linker import EntityLinker
from clinrel.modeling.documents import ClinrelError, Concept, Document, Entity, get_entity_key
from clinrel.utils.text_tables import format_table


class LinkScores(TypedDict):
    """Rates are percentages."""

    accuracy: float  # of the first candidate, whatever its score
    precision: float  # of the links that reach the threshold
    recall: float  # the mentions with a right link that reaches the threshold
    mentions: int
    links: int


def score_links(gold: Iterable[Document], linker: EntityLinker) -> dict[str, LinkScores]:
    """Link the gold mentions that have an identifier, and score the links.

    A link is right if its id or one of its xrefs is among the mention's gold ids. Prefixes are ignored.

    Args:
        gold: Documents whose entities have `concepts`.
        linker: The linker to score.

    Returns:
        The scores of each entity type, and of all types under `"overall"`.

    Raises:
        ClinrelError: If no gold mention has an identifier.

    Example:
        >>> from pathlib import Path
        >>> from clinrel import EntityLinker
        >>> _ = Path("fever.csv").write_text("id,name,synonyms\\nMESH:D005334,Fever,pyrexia\\n")
        >>> concepts = [{"id": "D005334", "name": "Fever"}]
        >>> entity = {"id": "T1", "type": "Disease", "offsets": [[0, 7]], "text": "Pyrexia", "concepts": concepts}
        >>> gold = [{"id": "1", "text": "Pyrexia", "entities": [entity]}]
        >>> score_links(gold, EntityLinker("fever.csv"))["overall"]["accuracy"]
        100.0
    """
    documents = [document for document in gold if "entities" in document]
    unthresholded = copy(linker)
    unthresholded.threshold = 0

    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for versions in zip(
        documents, linker.link_documents(documents), unthresholded.link_documents(documents), strict=True
    ):
        for entity, linked, best in zip(*(document["entities"] for document in versions), strict=True):
            if gold_ids := _get_ids(entity):
                outcomes = [_is_right(concept, gold_ids, linker) for concept in linked["concepts"]]
                counts[entity["type"]].update(
                    mentions=1,
                    links=len(outcomes),
                    right_links=sum(outcomes),
                    recalled=int(any(outcomes)),
                    right_first=sum(_is_right(concept, gold_ids, linker) for concept in best["concepts"][:1]),
                )
    if not counts:
        raise ClinrelError("no gold mention has an identifier; use PubTator, Brat with N lines, or JSONL with concepts")
    rows = [*sorted(counts.items()), ("overall", sum(counts.values(), Counter[str]()))]
    return {
        name: {
            "accuracy": 100 * count["right_first"] / count["mentions"],
            "precision": 100 * count["right_links"] / max(count["links"], 1),
            "recall": 100 * count["recalled"] / count["mentions"],
            "mentions": count["mentions"],
            "links": count["links"],
        }
        for name, count in rows
    }


def evaluate_links(
    gold: Sequence[Document], predictions: Sequence[Document] | None = None, linker: EntityLinker | None = None
) -> dict[str, Any]:
    """Return the link scores that apply: `links` for `linker` on gold mentions, `predicted_links` for `predictions`.

    Predictions are paired with `gold`. If they have no links, `linker` adds them.
    """
    scores: dict[str, Any] = {"links": score_links(gold, linker)} if linker else {}
    if predictions is not None and _has_links(gold) and (linker or _has_links(predictions)):
        if linker and not _has_links(predictions):
            predictions = list(linker.link_documents(predictions))
        scores["predicted_links"] = _score_predicted_links(gold, predictions, linker)
    return scores


def format_link_scores(scores: dict[str, Any]) -> str:
    """Return the result of `evaluate_links` as text for a terminal."""
    sections = []
    if by_type := scores.get("links"):
        rates = ("accuracy", "precision", "recall")
        rows = [
            [name, *(f"{row[rate]:.1f}" for rate in rates), f"{row['mentions']:,}"] for name, row in by_type.items()
        ]
        sections.append(format_table([["links of gold mentions", *rates, "mentions"], *rows], range(1, 5)))
    if predicted := scores.get("predicted_links"):
        values = ", ".join(f"{name} {predicted[name]:.1f}" for name in ("precision", "recall", "f1"))
        sections.append(f"Links of predicted entities, by offsets and identifier: {values}")
    return "\n\n".join(sections)


def _score_predicted_links(
    gold: Sequence[Document], predictions: Sequence[Document], linker: EntityLinker | None
) -> dict[str, float]:
    mention_count = link_count = right_count = recalled_count = 0
    for document, prediction in zip(gold, predictions, strict=True):
        gold_ids = {get_entity_key(entity)[1]: _get_ids(entity) for entity in document["entities"]}
        recalled = set()
        for entity in prediction["entities"]:
            offsets = get_entity_key(entity)[1]
            for concept in entity.get("concepts", []):
                link_count += 1
                if _is_right(concept, gold_ids.get(offsets, set()), linker):
                    right_count += 1
                    recalled.add(offsets)
        mention_count += sum(map(bool, gold_ids.values()))
        recalled_count += len(recalled)
    precision, recall = 100 * right_count / max(link_count, 1), 100 * recalled_count / max(mention_count, 1)
    f1 = 2 * precision * recall / (precision + recall) if right_count else 0.0
    return {"precision": precision, "recall": recall, "f1": f1, "mentions": mention_count, "links": link_count}


def _get_ids(entity: Entity) -> set[str]:
    return {get_local_id(concept["id"]) for concept in entity.get("concepts", [])}


def _has_links(documents: Iterable[Document]) -> bool:
    return any(entity.get("concepts") for document in documents for entity in document.get("entities", []))


def _is_right(concept: Concept, gold_ids: set[str], linker: EntityLinker | None) -> bool:
    xrefs = linker.get_xrefs(concept["id"]) if linker else []
    return not gold_ids.isdisjoint(map(get_local_id, (concept["id"], *xrefs)))

"""Merging of window results into a document, and filtering by score."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from .documents import Document, Entity, EntityKey, make_entity
from .schema import Schema
from .tagging import Mention
from .windows import Window

SCORE_DIGITS = 4


@dataclass
class WindowResult:
    mentions: list[Mention]
    scores: dict[Mention, float]  # empty for given entities
    # Indices into `mentions` and the schema: (head, tail, type, score) and (mention, attribute, value).
    relations: list[tuple[int, int, int, float]] = field(default_factory=list)
    attributes: list[tuple[int, int, int]] = field(default_factory=list)


def merge_windows(
    document: Document,
    results: Iterable[tuple[Window, WindowResult]],
    schema: Schema,
    given_entities: bool,
) -> Document:
    """Take each entity from the window that owns its start, and each relation from its highest-scoring window.

    A relation is correct only if its entities are, so its score is multiplied by those of predicted entities.
    """
    results = list(results)
    entities: list[Entity]
    entities_by_window: list[list[Entity | None]]  # per window, the document's entity for each mention
    if given_entities:
        entities = [{**entity, "attributes": list(entity["attributes"])} for entity in document["entities"]]
        by_id = {entity["id"]: entity for entity in entities}
        entities_by_window = [[by_id[entity["id"]] for entity in window.entities] for window, _ in results]
    else:
        entities, entities_by_window = _collect_entities(document["text"], results, schema)

    relation_types, attribute_names = schema.relation_types, schema.attribute_names
    scores: dict[tuple[str, str, str], float] = {}
    for (window, result), window_entities in zip(results, entities_by_window, strict=True):
        for head_index, tail_index, label, score in result.relations:
            if (head := window_entities[head_index]) and (tail := window_entities[tail_index]):
                key = (head["id"], tail["id"], relation_types[label])
                entity_score = 1.0 if given_entities else head["score"] * tail["score"]
                scores[key] = max(round(score * entity_score, SCORE_DIGITS), scores.get(key, 0.0))
        for index, attribute, value in result.attributes:
            entity, name = window_entities[index], attribute_names[attribute]
            # A given attribute takes precedence.
            if (
                entity
                and _is_owned(window, result.mentions[index])
                and all(a["name"] != name for a in entity["attributes"])
            ):
                entity["attributes"].append({"name": name, "value": schema.attributes[name]["values"][value]})

    merged: Document = {"id": document["id"], "text": document["text"], "entities": entities}
    merged["relations"] = [
        {"type": name, "head": head_id, "tail": tail_id, "score": score}
        for (head_id, tail_id, name), score in scores.items()
    ]
    if "meta" in document:
        merged["meta"] = document["meta"]
    return merged


def filter_by_score(document: Document, threshold: float, entity_threshold: float) -> Document:
    """Return a filtered copy. No relation's score exceeds its entities' scores, so no kept relation loses an entity."""
    minimum_score = min(entity_threshold, threshold)
    return {
        **document,
        "entities": [entity for entity in document["entities"] if entity.get("score", 1.0) >= minimum_score],
        "relations": [relation for relation in document["relations"] if relation["score"] >= threshold],
    }


def _collect_entities(
    text: str, results: list[tuple[Window, WindowResult]], schema: Schema
) -> tuple[list[Entity], list[list[Entity | None]]]:
    """Return the predicted entities, and per window the entity of each mention, or None if its owner lacks it."""
    entities: dict[EntityKey, Entity] = {}
    keys = [
        [(schema.entity_types[mention.type], window.get_offsets(mention)) for mention in result.mentions]
        for window, result in results
    ]
    for (window, result), window_keys in zip(results, keys, strict=True):
        for mention, key in zip(result.mentions, window_keys, strict=True):
            if _is_owned(window, mention):
                entity = entities[key] = make_entity(f"T{len(entities) + 1}", *key, text)
                entity["score"] = round(result.scores[mention], SCORE_DIGITS)
    return list(entities.values()), [list(map(entities.get, window_keys)) for window_keys in keys]


def _is_owned(window: Window, mention: Mention) -> bool:
    return window.owned[0] <= mention.fragments[0][0] < window.owned[1]

"""The compact JSON form of annotated text that `assets/viewer.js` searches and renders.

A record is one item of the viewer's list: a document, or an error in the evaluation report. It has an `id` and a list
of `passages`. A passage is a bounded range of text with its annotations.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import Any

from clinrel.modeling.documents import Document, Entity, Finding, Relation, get_extent
from clinrel.modeling.sentences import split_sentences
from clinrel.outputs.colors import get_type_hue
from clinrel.scoring import get_attribute_labels

PART_LENGTH = 2000  # a long document is split into passages of one to two times this many characters
CHUNK_SIZE = 200  # records per script element; the browser parses only the chunks that it renders or searches

type Passage = dict[str, Any]
type Record = dict[str, Any]


class Viewer:
    """The context of `viewer.jinja`. `get_summary` is valid only after `iter_chunks` is exhausted."""

    def __init__(self, records: Iterable[Record]) -> None:
        """A record with `labels` (filter name -> value) is filtered by those, and any other by its annotations."""
        self._records = records
        self._filter_values: dict[str, set[str]] = defaultdict(set)
        self._entity_types: Counter[str] = Counter()
        self._record_count = 0

    def iter_chunks(self) -> Iterator[tuple[Record, ...]]:
        return batched(map(self._index_record, self._records), CHUNK_SIZE, strict=False)

    def get_summary(self) -> dict[str, Any]:
        return {
            "recordCount": self._record_count,
            "chunkSize": CHUNK_SIZE,
            "hues": [[name, get_type_hue(name)] for name, _ in self._entity_types.most_common()],
            "filters": [[name, sorted(values)] for name, values in self._filter_values.items() if values],
        }

    def _index_record(self, record: Record) -> Record:
        self._record_count += 1
        for name, value in record.get("labels", {}).items():
            self._filter_values[name].add(value)
        for passage in record["passages"]:
            self._entity_types.update(entity[0] for entity in passage["entities"])
            if "labels" not in record:
                for name, values in _get_filter_values(passage).items():
                    self._filter_values[name].update(values)
        return record


def make_passage(
    start: int,
    text: str,
    entities: Sequence[Entity],
    relations: Iterable[Relation] = (),
    findings: Sequence[Finding] = (),
) -> Passage:
    """Build the passage of `text`, which begins at offset `start` of its document. Entities may lie outside it."""
    indices = {entity["id"]: index for index, entity in enumerate(entities)}
    passage: Passage = {
        "text": text,
        "entities": [_pack_entity(entity, start, len(text)) for entity in entities],
        "relations": [[row["type"], indices[row["head"]], indices[row["tail"]], _get_score(row)] for row in relations],
    }
    if findings:
        passage["findings"] = [
            [
                *(row["text"], row["status"], row["severity"], row["section"]),
                *([indices[entity_id] for entity_id in row["entities"]], row.get("term"), row.get("change")),
            ]
            for row in findings
        ]
    return passage


def split_document(document: Document) -> Iterator[Passage]:
    """Split `document` into passages. A relation is in its head's passage, and a finding in its symptom's."""
    text, entities = document["text"], {entity["id"]: entity for entity in document.get("entities") or []}
    starts = _find_passage_starts(document, entities)
    members: list[dict[str, Entity]] = [{} for _ in starts]
    for entity in entities.values():
        for first, last in entity["offsets"]:
            for index in range(bisect_right(starts, first) - 1, max(bisect_left(starts, last), 1)):
                members[index][entity["id"]] = entity

    def assign_passage(*entity_ids: str) -> int:
        index = bisect_right(starts, entities[entity_ids[0]]["offsets"][0][0]) - 1
        members[index].update((entity_id, entities[entity_id]) for entity_id in entity_ids)
        return index

    relations, findings = defaultdict(list), defaultdict(list)
    for relation in document.get("relations") or []:
        relations[assign_passage(relation["head"], relation["tail"])].append(relation)
    for finding in document.get("findings") or []:
        findings[assign_passage(*finding["entities"])].append(finding)
    for index, (start, end) in enumerate(zip(starts, [*starts[1:], len(text)], strict=True)):
        yield make_passage(start, text[start:end], list(members[index].values()), relations[index], findings[index])


def _pack_entity(entity: Entity, start: int, length: int) -> list[Any]:
    """Return [type, offsets, attributes, score], then the text if it is not all in the passage, then the concept."""
    shifted = [[first - start, last - start] for first, last in entity["offsets"]]
    clipped = [[max(first, 0), min(last, length)] for first, last in shifted if last > 0 and first < length]
    row = [entity["type"], clipped, get_attribute_labels(entity), _get_score(entity)]
    text = None if clipped == shifted else entity["text"]
    if concepts := entity.get("concepts"):
        return [*row, text, f"{concepts[0]['name']} ({concepts[0]['id']})"]
    return row if text is None else [*row, text]


def _get_filter_values(passage: Passage) -> dict[str, list[str]]:
    findings = passage.get("findings", [])
    return {
        "Entity": [entity[0] for entity in passage["entities"]],
        "Relation": [relation[0] for relation in passage["relations"]],
        "Attribute": [label for entity in passage["entities"] for label in entity[2]],
        "Finding": [finding[1] for finding in findings],
        "Change": [finding[6] for finding in findings if finding[6]],
    }


def _find_passage_starts(document: Document, entities: dict[str, Entity]) -> list[int]:
    starts, length = [0], len(document["text"])
    if length > 2 * PART_LENGTH:
        spans = [get_extent(entity) for entity in entities.values()]
        spans += [get_extent(entities[row["head"]], entities[row["tail"]]) for row in document.get("relations") or []]
        boundaries = [start for start, _ in split_sentences(document["text"], spans)] + [length]
        while (max_start := starts[-1] + 2 * PART_LENGTH) < length:
            starts.append(min(boundaries[bisect_left(boundaries, starts[-1] + PART_LENGTH)], max_start))
    return starts


def _get_score(annotation: Entity | Relation) -> float | None:
    return None if annotation.get("score") is None else round(annotation["score"], 2)

"""Labels stored without their text. Each JSON line has a record id, a hash of the text, and offsets.

    {"id": "NCT00000001", "sha256": "…", "entities": [[0, 4, "Drug"], [9, 14, "Symptom", {"Negated": "true"}]],
     "relations": [[1, 0, "Symptom_Drug"]]}

`sha256` is the first 16 hexadecimal digits of the digest of the text without trailing whitespace. A relation holds the
indices of its head and tail. The id of a book passage is `TITLE:START-END`, with offsets into the book.
"""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from clinrel.modeling.documents import Document, make_entity
from clinrel.utils.hashing import compute_digest

_PASSAGE_ID = re.compile(r"(.+):(\d+)-(\d+)")
_LINE_WRAP = re.compile(r" *\r?\n")


def join_labels(paths: Iterable[Path], texts: Mapping[str, str]) -> tuple[list[Document], list[str]]:
    """Return the labelled documents, and the ids whose text is not in `texts` or has another hash."""
    documents, unmatched_ids = [], []
    for record in (json.loads(line) for path in paths for line in path.read_bytes().splitlines()):
        text = _find_text(record["id"], texts).rstrip()
        if compute_digest([text]).startswith(record["sha256"]):
            documents.append(_make_document(record, text))
        else:
            unmatched_ids.append(record["id"])
    return documents, unmatched_ids


def _find_text(record_id: str, texts: Mapping[str, str]) -> str:
    if passage := _PASSAGE_ID.fullmatch(record_id):
        return _LINE_WRAP.sub("", texts.get(passage[1], "")[int(passage[2]) : int(passage[3])])
    return texts.get(record_id, "")


def _make_document(record: dict[str, Any], text: str) -> Document:
    entities = []
    for index, (start, end, entity_type, *attributes) in enumerate(record["entities"]):
        entity = make_entity(f"T{index + 1}", entity_type, [(start, end)], text)
        entity["attributes"] = [{"name": name, "value": value} for name, value in dict(*attributes).items()]
        entities.append(entity)
    return {
        "id": record["id"],
        "text": text,
        "entities": entities,
        "relations": [
            {"type": name, "head": entities[head]["id"], "tail": entities[tail]["id"]}
            for head, tail, name in record["relations"]
        ],
    }

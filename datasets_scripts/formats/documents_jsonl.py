"""Writer for document JSONL."""

import json
import re
from collections.abc import Iterable
from typing import IO

from clinrel.modeling.documents import Document
from clinrel.modeling.provenance import is_prediction, mark_prediction

_ESCAPED_CHARACTER = re.compile("[\x85\u2028\u2029\ud800-\udfff]")


def serialize_json(value: object) -> str:
    """Return one line of JSON that is valid UTF-8, and in which `str.splitlines` finds no line break."""
    return _ESCAPED_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", json.dumps(value, ensure_ascii=False))


def serialize_document(document: Document) -> str:
    """Return `document` as one line of JSON. A prediction gets its provenance."""
    return serialize_json(mark_prediction(document) if is_prediction(document) else document)


def write_jsonl(documents: Iterable[Document], stream: IO[bytes]) -> None:
    for document in documents:
        stream.write(f"{serialize_document(document)}\n".encode())

"""Parsing of request bodies. No error message quotes the body, which is why pydantic does not validate it."""

import json
import math
from typing import Any

from fastapi import HTTPException

from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.parsing import parse_document, replace_surrogates

MAX_REQUEST_DOCUMENTS = 2_000

_INPUT_SCHEMAS = [
    {"type": "string"},
    {
        "type": "object",
        "description": "A document. A server with --given-entities requires its `entities`.",
        "required": ["text"],
        "properties": {
            "id": {"type": "string"},
            "text": {"type": "string"},
            "entities": {"type": "array", "items": {"type": "object"}},
            "meta": {"type": "object"},
        },
    },
]
_LIST_SCHEMA = {"type": "array", "maxItems": MAX_REQUEST_DOCUMENTS, "items": {"anyOf": _INPUT_SCHEMAS}}
REQUEST_SCHEMA = {
    "type": "object",
    "required": ["inputs"],
    "properties": {"inputs": {"anyOf": [*_INPUT_SCHEMAS, _LIST_SCHEMA]}},
    "examples": [{"inputs": "Remdesivir in severe COVID-19"}],
}


def parse_request(body: bytes, given_entities: bool) -> tuple[list[Document], bool]:
    """Return the documents in `body`, and whether its "inputs" is a list."""
    try:
        payload = json.loads(body, parse_float=_parse_finite_float, parse_constant=_parse_finite_float)
    except json.JSONDecodeError as error:
        raise HTTPException(400, f"the body is not valid JSON: {error}") from None  # the position, without the text
    except UnicodeDecodeError:
        raise HTTPException(400, "the body is not valid UTF-8") from None
    except ValueError, RecursionError:
        raise HTTPException(400, "the body has a number that is out of range, or is nested too deeply") from None
    if not isinstance(payload, dict) or "inputs" not in payload:
        raise HTTPException(422, 'the body must be a JSON object with "inputs": a text, or a list of texts')
    if payload.get("parameters"):
        raise HTTPException(422, '"parameters" is not supported; the model options are set when the server starts')
    is_list = isinstance(payload["inputs"], list)
    items = payload["inputs"] if is_list else [payload["inputs"]]
    if len(items) > MAX_REQUEST_DOCUMENTS:
        raise HTTPException(413, f'"inputs" has {len(items):,} items; the limit is {MAX_REQUEST_DOCUMENTS:,}')
    return [_parse_input(item, number, given_entities) for number, item in enumerate(items, 1)], is_list


def _parse_input(item: Any, number: int, given_entities: bool) -> Document:
    record = item if isinstance(item, dict) else {"text": item}
    if not isinstance(record.get("text"), str):
        raise HTTPException(422, f'input {number} must be a string, or an object with a string under "text"')
    document_id = f"text{number}" if record.get("id") is None else record["id"]
    if type(document_id) not in (str, int):
        raise HTTPException(422, f'the "id" of input {number} must be a string or an integer')
    fields = {"text": replace_surrogates(record["text"]), "meta": record.get("meta")}
    if given_entities:
        fields["entities"] = record.get("entities")
    try:
        return parse_document(fields, str(document_id))
    except ClinrelError as error:
        raise HTTPException(422, f"input {number}: {error}") from None


def _parse_finite_float(literal: str) -> float:
    """Refuse NaN and infinity, which "meta" would carry into a response that is not valid JSON."""
    if not math.isfinite(value := float(literal)):
        raise ValueError
    return value

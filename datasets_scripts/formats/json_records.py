"""Streaming parser for JSON and JSONL files."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from clinrel.datasets_scripts.formats.columns import is_prose, normalize_column_name
from clinrel.datasets_scripts.formats.decoding import (
    BOM,
    CHUNK_CHARACTERS,
    ENCODING_ERROR,
    MAX_RECORD_CHARACTERS,
    SURROGATE,
    iter_lines,
)
from clinrel.datasets_scripts.formats.label_studio import normalize_task
from clinrel.datasets_scripts.formats.records import NumberedRecord, read_records
from clinrel.datasets_scripts.formats.sources import MAX_NESTING, ReadContext, ReadResults, Source, UnreadableError
from clinrel.datasets_scripts.reading import ReadOptions, ValidationIssue

_TOO_DEEP = f"nested more than {MAX_NESTING} levels deep"
_DECODER = json.JSONDecoder(strict=False)  # a literal tab or line break in a string is unambiguous
_SEPARATOR = re.compile(r"[\s,\ufeff]*")
_PAGE_FIELDS = ("studies", "documents", "records", "rows", "notes", "data")

type _ParsedValues = Iterator[tuple[int, str, Any]]  # line number, source text, value or exception


def read_json(source: Source, start: str, chunks: Iterator[str], context: ReadContext) -> ReadResults:
    """Yield the documents of a JSON or JSONL file whose text begins with `start`."""
    return read_records(source, _iter_records(source, start, chunks, context), context)


def _iter_records(
    source: Source, start: str, chunks: Iterator[str], context: ReadContext
) -> Iterator[NumberedRecord | ValidationIssue]:
    # Parsing by line is preferred, because one invalid record then does not hide the rest.
    first_line = re.split("[\r\n]", start)[0].strip()
    is_jsonl = first_line.endswith("}") if source.suffix == ".json" else first_line != "{"
    values = _parse_lines(chunks) if is_jsonl and not start.startswith("[") else _parse_stream(chunks)
    for line, raw, value in values:
        if message := _validate_value(raw, value, context.options.encoding):
            yield source.create_issue(line, message)
            continue
        if isinstance(value, dict) and ("nextPageToken" in value or isinstance(value.get("studies"), list)):
            context.page_tokens.append((source.location, value.get("nextPageToken")))
        for record in _unwrap_page(value, context.options):
            if isinstance(record, dict):
                yield line, normalize_task(record)
            elif isinstance(record, str):
                yield line, {"text": record}
            else:
                yield source.create_issue(line, 'the record is not a JSON object, such as {"id": "1", "text": "..."}')


def _unwrap_page(value: Any, options: ReadOptions) -> list[Any]:
    """Return the records of a page such as {"studies": [...]}, or else the value itself."""
    text_keys = set(map(normalize_column_name, options.text_columns or ["text"]))
    if not isinstance(value, dict) or not text_keys.isdisjoint(map(normalize_column_name, value)):
        return [value]
    if any(map(is_prose, value.values())):  # it can be a record with a list of results, or an empty list
        lists = [value[name] for name in _PAGE_FIELDS if isinstance(value.get(name), list) and value[name]]
    else:
        names = (*_PAGE_FIELDS, "items", "results", "tasks")
        lists = [value[name] for name in names if isinstance(value.get(name), list)]
    return lists[0] if len(lists) == 1 and all(isinstance(item, dict) for item in lists[0]) else [value]


def _validate_value(raw: str, value: Any, encoding: str) -> str | None:
    if SURROGATE.search(raw):
        return ENCODING_ERROR.format(encoding)
    if isinstance(value, Exception):
        return _describe_error(value)
    if raw.count("[") + raw.count("{") > MAX_NESTING:
        level = [value] if isinstance(value, dict | list) else []
        for _ in range(MAX_NESTING):
            children = chain.from_iterable(item.values() if isinstance(item, dict) else item for item in level)
            level = [item for item in children if isinstance(item, dict | list)]
        if level:
            return _TOO_DEEP
    return None


def _describe_error(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return _TOO_DEEP
    reason = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else "a number is too long"
    return f"not valid JSON ({reason})"


def _parse_lines(chunks: Iterable[str]) -> _ParsedValues:
    for number, line in enumerate(iter_lines(chunks), 1):
        if raw := line.strip().removeprefix(BOM).removesuffix(","):
            try:
                yield number, raw, _DECODER.decode(raw)
            except (ValueError, RecursionError) as error:
                yield number, raw, error


def _parse_stream(chunks: Iterator[str]) -> _ParsedValues:
    """Yield concatenated values, and the items of top-level lists, one at a time."""
    buffer, position, line, in_list = "", 0, 1, False

    def extend_buffer() -> bool:
        nonlocal buffer, position
        rest = buffer[position:]
        if len(rest) > MAX_RECORD_CHARACTERS:
            raise UnreadableError(f"a record is longer than {MAX_RECORD_CHARACTERS:,} characters; split it", line)
        # Doubling keeps the repeated attempts to parse a long value linear.
        remaining = max(min(len(rest), MAX_RECORD_CHARACTERS - len(rest)), CHUNK_CHARACTERS)
        parts = [rest]
        while remaining > 0 and (chunk := next(chunks, None)) is not None:
            parts.append(chunk)
            remaining -= len(chunk)
        buffer, position = "".join(parts), 0
        return len(parts) > 1

    while position < len(buffer) or extend_buffer():
        if (separator := _SEPARATOR.match(buffer, position)) and separator[0]:
            position, line = separator.end(), line + separator[0].count("\n")
        elif buffer[position : position + 1] == ("]" if in_list else "["):
            position, in_list = position + 1, not in_list
        elif position < len(buffer):
            try:
                value, end = _DECODER.raw_decode(buffer, position)
            except (ValueError, RecursionError) as error:
                error_line = line
                if isinstance(error, json.JSONDecodeError):
                    error_line += buffer.count("\n", position, error.pos)
                    is_incomplete = error.pos > len(buffer) - 20 or error.msg.startswith("Unterminated")
                    if is_incomplete and extend_buffer():
                        continue
                message = f"{_describe_error(error)}, so the rest of the file is not read"
                raise UnreadableError(message, error_line) from None
            raw = buffer[position:end]
            yield line, raw, value
            position, line = end, line + raw.count("\n")
    if in_list:
        raise UnreadableError("the list has no closing ], so the file is truncated; download or export it again", line)

"""Conversion of JSON and Parquet records to documents: plain records, registry studies and annotation exports."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from clinrel.datasets_scripts.formats import doccano, label_studio, registry
from clinrel.datasets_scripts.formats.columns import (
    Columns,
    Row,
    is_conventional_name,
    is_key_name,
    normalize_column_name,
    select_columns,
)
from clinrel.datasets_scripts.formats.sources import ReadContext, ReadResults, Source, UnreadableError
from clinrel.datasets_scripts.reading import ValidationIssue
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.parsing import parse_document

_SAMPLE_RECORDS = 50

type Record = dict[str, Any]
type NumberedRecord = tuple[int, Record]  # with the line or row on which it starts


def read_records(
    source: Source, records: Iterator[NumberedRecord | ValidationIssue], context: ReadContext
) -> ReadResults:
    sample: list[NumberedRecord | ValidationIssue] = []
    try:
        for entry in islice(records, _SAMPLE_RECORDS):
            sample.append(entry)
    except UnreadableError as error:  # the preceding records are valid
        sample.append(source.create_issue(error.line, str(error)))
    columns = None
    for number, entry in enumerate(chain(sample, records), 1):
        if isinstance(entry, ValidationIssue):
            yield entry
            continue
        line, record = entry
        if columns is None:
            valid_records = [other[1] for other in sample if not isinstance(other, ValidationIssue)]
            columns = _select_fields(valid_records or [record], context)
        try:
            yield _build_document(record, columns, f"{source.id}:{number}", context)
        except ClinrelError as error:
            yield source.create_issue(line, str(error))


def _select_fields(records: list[Record], context: ReadContext) -> Columns:
    rows = [_convert_to_row(record) for record in records]
    # Records can spell one name differently, but two spellings within a record are two fields.
    names = dict.fromkeys(rows[0])
    for row in rows[1:]:
        known_keys = set(map(normalize_column_name, names))
        names |= dict.fromkeys(name for name in row if normalize_column_name(name) not in known_keys)
    # A key that occurs once can be data, as in an object that maps patients' names to notes.
    occurrences = Counter(name for row in rows for name in row)
    has_id = any(is_key_name(name) for name in names if "." not in name)
    quotable = {
        name
        for name in names
        if occurrences[name] > 1
        or is_conventional_name(name)
        or re.fullmatch(r"[a-z][A-Za-z_.]*", name)
        or (has_id and "." not in name)
    }
    is_registry = any("protocolSection" in record for record in records)
    options = registry.apply_defaults(context.options) if is_registry else context.options
    return select_columns(list(names), rows, options, context.report.counts, quotable)


def _convert_to_row(record: Record) -> Row:
    if "protocolSection" in record:
        return registry.parse_api_study(record)
    if label_studio.is_task(record):
        return _flatten_record({"id": record.get("id")} | record["data"])
    return _flatten_record(record)


def _flatten_record(record: Row, prefix: str = "") -> Record:
    row = {prefix + name: value for name, value in record.items()}
    for name, value in record.items():
        if isinstance(value, dict):
            row = _flatten_record(value, f"{prefix}{name}.") | row
    return row


def _build_document(record: Record, columns: Columns, default_id: str, context: ReadContext) -> Document:
    row = _convert_to_row(record)
    if "protocolSection" in record:
        return registry.build_document(columns, row, default_id, context.report.counts)
    if not all(name in row for name in columns.names):
        by_key = {normalize_column_name(name): value for name, value in row.items()}
        keys = {name: normalize_column_name(name) for name in columns.names}
        row = {name: by_key[key] for name, key in keys.items() if key in by_key} | dict(row)
    document = columns.build_document(row, default_id)
    for meta in (row.get("meta"), record.get("meta")):  # a Label Studio task can have both
        if isinstance(meta, dict) and meta:
            document["meta"] = meta | document.get("meta", {})
    if not context.options.labels:
        return document
    fields = {normalize_column_name(name): value for name, value in record.items()}
    labels = _parse_labels(fields, document["text"], context)
    if not labels:
        return document
    if len(columns.text) > 1:
        raise ClinrelError("the record has labels, whose offsets refer to one text; pass one name in `text_columns`")
    return parse_document({**document, **labels}, document["id"])


def _parse_labels(record: Record, text: str, context: ReadContext) -> Record:
    """Return the label fields that `parse_document` validates. They are empty for an unlabelled record."""
    try:
        if label_studio.is_task(record):
            return label_studio.parse_task(record, text, context.report.counts)
        labels = doccano.parse_record(record, text, context.report)
        if labels is None:
            labels = label_studio.parse_minimal_task(record, text, context.report.counts)
    except ClinrelError:
        raise
    except AttributeError, LookupError, TypeError, ValueError:
        raise ClinrelError("its labels are not as doccano or Label Studio writes them; export them again") from None
    if labels is None:
        labels = {name: record[name] for name in ("entities", "relations", "findings") if record.get(name) is not None}
    return labels and {"provenance": record.get("provenance")} | labels

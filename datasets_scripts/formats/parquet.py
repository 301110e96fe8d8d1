"""The Arrow schema of documents, and streaming Parquet I/O. pyarrow is slow to import, so import it lazily."""

import datetime
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from clinrel.datasets_scripts.formats.documents_jsonl import serialize_document, serialize_json
from clinrel.datasets_scripts.formats.records import NumberedRecord, read_records
from clinrel.datasets_scripts.formats.sources import ReadContext, ReadResults, Source, UnreadableError, open_seekable
from clinrel.modeling.documents import Document
from clinrel.modeling.parsing import replace_surrogates

_READ_BATCH_ROWS = 256
_ROW_GROUP_CHARACTERS = 4_000_000
_ROW_GROUP_DOCUMENTS = 2_000

_STRING, _SCORE = pa.string(), pa.float64()
_ENTITY = {
    "id": _STRING,
    "type": _STRING,
    "offsets": pa.list_(pa.list_(pa.int32())),
    "text": _STRING,
    "attributes": pa.list_(pa.struct({"name": _STRING, "value": _STRING})),
    "score": _SCORE,
    "concepts": pa.list_(pa.struct({"id": _STRING, "name": _STRING, "score": _SCORE})),
}
_FINDING = {
    "text": _STRING,
    "term": _STRING,
    "symptom": _STRING,
    "body": _STRING,
    "severity": pa.list_(_STRING),
    "status": _STRING,
    "change": _STRING,
    "section": _STRING,
    "entities": pa.list_(_STRING),
    "concepts": _ENTITY["concepts"],
}
DOCUMENT_SCHEMA = pa.schema(
    {
        "id": _STRING,
        "text": _STRING,
        "entities": pa.list_(pa.struct(_ENTITY)),
        "relations": pa.list_(pa.struct({"type": _STRING, "head": _STRING, "tail": _STRING, "score": _SCORE})),
        "findings": pa.list_(pa.struct(_FINDING)),
        "meta": pa.json_(),
        "provenance": pa.struct({"annotator": _STRING, "digest": _STRING}),
    }
)
_STORAGE_SCHEMA = DOCUMENT_SCHEMA.set(DOCUMENT_SCHEMA.get_field_index("meta"), pa.field("meta", _STRING))


def build_arrow_table(documents: Iterable[Document]) -> pa.Table:
    """Return `documents` as a table with `DOCUMENT_SCHEMA`. An absent field is null."""
    rows = []
    for document in documents:
        line = serialize_document(document)
        if "\\ud" in line:  # Arrow strings cannot hold a lone surrogate
            line = replace_surrogates(json.dumps(json.loads(line), ensure_ascii=False))
        row = json.loads(line)
        rows.append(row | {"meta": None if row.get("meta") is None else serialize_json(row["meta"])})
    return pa.Table.from_pylist(rows, _STORAGE_SCHEMA).cast(DOCUMENT_SCHEMA)


def write_parquet(documents: Iterable[Document], stream: IO[bytes]) -> None:
    with pq.ParquetWriter(stream, DOCUMENT_SCHEMA, compression="zstd") as writer:
        group: list[Document] = []
        character_count = 0
        for document in documents:
            group.append(document)
            character_count += len(document["text"])
            if character_count >= _ROW_GROUP_CHARACTERS or len(group) >= _ROW_GROUP_DOCUMENTS:
                writer.write_table(build_arrow_table(group))
                group, character_count = [], 0
        if group:
            writer.write_table(build_arrow_table(group))


def read_parquet(source: Source, context: ReadContext) -> ReadResults:
    """Yield the documents of a file with `DOCUMENT_SCHEMA`, or of any table with a text column."""
    with open_seekable(source) as stream:
        yield from read_records(source, _iter_records(stream), context)


def _iter_records(stream: IO[bytes]) -> Iterator[NumberedRecord]:
    try:
        file = pq.ParquetFile(stream, buffer_size=1 << 20, pre_buffer=False)
        fields = [field for field in file.schema_arrow if "binary" not in str(field.type).partition("<")[0]]
        json_names = [field.name for field in fields if isinstance(field.type, pa.JsonType) or field.name == "meta"]
        batches = file.iter_batches(_READ_BATCH_ROWS, columns=[field.name for field in fields], use_threads=False)
        for number, row in enumerate((row for batch in batches for row in batch.to_pylist()), 1):
            yield number, _restore_record(row, json_names)
    except OverflowError:
        raise UnreadableError("a date or time is outside the years 1 to 9999; correct it, or drop its column") from None
    except pa.ArrowException, OSError, ValueError:
        raise UnreadableError("not a Parquet file, or one that is corrupt or encrypted; export it again") from None


def _restore_record(row: dict[str, Any], json_names: list[str]) -> dict[str, Any]:
    record = _convert_to_json_value(row)
    for name in json_names:
        if isinstance(record[name], str) and record[name].startswith("{"):
            with suppress(ValueError, RecursionError):  # a user's own column can hold any text
                record[name] = json.loads(record[name])
    for finding in record["findings"] if isinstance(record.get("findings"), list) else ():
        if isinstance(finding, dict) and finding.get("term") is None:  # only linking adds it
            finding.pop("term", None)
    return record


def _convert_to_json_value(value: Any) -> Any:
    match value:
        case None | str() | int() | float():
            return value
        case dict():
            return {key: _convert_to_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return [_convert_to_json_value(item) for item in value]
        case datetime.datetime():
            return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(value)

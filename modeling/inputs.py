"""The inputs of `extract` as documents. pandas objects are recognised by their attributes, without importing pandas."""

from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from .documents import ClinrelError, Document
from .parsing import parse_document


def is_single_input(inputs: object) -> bool:
    """Return whether `inputs` is one text or document. A torch dataset is `Sized` without being `Iterable`."""
    return isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable | Sized)


def iter_documents(inputs: Any, text_column: str | None, given_entities: bool) -> Iterator[Document]:
    """Yield a document for each item of a collection, a Series or a DataFrame. A missing text is empty."""
    records: Iterable[Mapping[str, Any]]
    if hasattr(inputs, "isna") and hasattr(inputs, "index"):
        records = _iter_pandas_records(inputs, text_column)
    else:
        records = (item if isinstance(item, Mapping) else {"text": item} for item in inputs)
    for index, record in enumerate(records):
        yield parse_input(record, index, text_column or "text", given_entities)


def parse_input(record: Mapping[str, Any], index: int, text_key: str, given_entities: bool) -> Document:
    """Validate the input at `index`. Its entities are read only with `given_entities`."""
    if text_key not in record or not (isinstance(text := record[text_key], str) or _is_missing(text)):
        raise ClinrelError(f'input {index} is neither a string nor a document with a string under "{text_key}"')
    fields = {"text": text if isinstance(text, str) else ""}
    if given_entities and not _is_missing(record.get("entities")):
        fields["entities"] = _convert_arrays(record["entities"])
    try:
        document = parse_document(fields, str(index if _is_missing(record.get("id")) else record["id"]))
    except ClinrelError as error:
        raise ClinrelError(f"input {index}: {error}") from None
    # A dataset row holds its `meta` as JSON text, which is passed on unchanged.
    if not _is_missing(record.get("meta")) and record["meta"]:
        document["meta"] = record["meta"]
    return document


def _iter_pandas_records(table: Any, text_column: str | None) -> Iterator[dict[str, Any]]:
    text_key = text_column or "text"
    if table.ndim == 1:
        columns = {text_key: table}
    elif text_column is None and table.shape[1] == 1:
        columns = {text_key: table.iloc[:, 0]}
    elif list(table.columns).count(text_key) == 1:
        columns = {name: table[name] for name in (text_key, "entities", "meta") if name in table.columns}
    else:
        raise ClinrelError(
            f'the DataFrame needs one column named "{text_key}"; name its text column with `text_column`'
        )
    for label, *values in zip(table.index, *columns.values(), strict=True):
        document_id = "/".join(map(str, label)) if isinstance(label, tuple) else str(label)
        yield {"id": document_id, **dict(zip(columns, values, strict=True))}


def _is_missing(value: object) -> bool:
    is_nan = isinstance(value, float | np.floating) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def _convert_arrays(value: Any) -> Any:
    """pandas reads the lists of a Parquet file as NumPy arrays."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list):
        return list(map(_convert_arrays, value))
    return {key: _convert_arrays(item) for key, item in value.items()} if isinstance(value, dict) else value

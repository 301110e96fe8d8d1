"""A picklable batch callable for `datasets.map` and Ray Data's `map_batches`."""

import json
import logging
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any
from uuid import uuid4

import pyarrow as pa

from clinrel.datasets_scripts.formats.parquet import build_arrow_table
from clinrel.inference.options import ModelOptions, check_model_name
from clinrel.inference.postprocessing import PostprocessingOptions
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.parsing import parse_document, replace_surrogates
from clinrel.utils.hashing import compute_digest
from clinrel.utils.paths import StrPath

if TYPE_CHECKING:
    import pandas as pd

    from clinrel.inference.worker import Worker

logger = logging.getLogger(__name__)


class BatchExtractor:
    """Maps a batch of rows to an Arrow table of predicted documents, with the schema of clinrel's Parquet files.

    A pickled copy holds only these arguments. Each process loads the model once, on its first batch.

    Args:
        model: A checkpoint directory, the name of a bundled model, or a Hub repository id.
        text_column: The column with the text.
        id_column: The column with the id. Defaults to `id`; a row without one gets a digest of its text.
        keep_columns: Columns to copy into `meta`. A `meta` column is always kept.
        skip_invalid: Log and omit an invalid row, such as one with a null text, instead of raising.
        model_options: The threshold, device, precision and backend. `given_entities` reads the `entities` column.
        postprocessing: What to add to the model's output.

    Raises:
        ClinrelError: If `model` is a path without a checkpoint.

    Example:
        >>> from datasets import Dataset
        >>> notes = Dataset.from_dict({"id": ["n1"], "text": ["Ferritin in mild viral pneumonia"]})
        >>> predictions = notes.map(BatchExtractor("my-model"), batched=True)
        >>> [entity["text"] for entity in predictions[0]["entities"]]
        ['Ferritin', 'mild', 'viral pneumonia']
    """

    def __init__(
        self,
        model: StrPath,
        *,
        text_column: str = "text",
        id_column: str | None = None,
        keep_columns: Sequence[str] = (),
        skip_invalid: bool = False,
        model_options: ModelOptions | None = None,
        postprocessing: PostprocessingOptions | None = None,
    ) -> None:
        check_model_name(model)
        self.model = str(Path(model).resolve() if Path(model).is_dir() else model)
        self.text_column, self.id_column, self.skip_invalid = text_column, id_column, skip_invalid
        self.keep_columns = [keep_columns] if isinstance(keep_columns, str) else list(keep_columns)
        self.model_options = model_options or ModelOptions()
        self.postprocessing = postprocessing or PostprocessingOptions()
        # Identifies the copies of this instance. `datasets` keys its cache by the pickle, so this also keeps it from
        # returning the predictions of an earlier model at the same path.
        self._instance_id = uuid4().hex

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BatchExtractor) and self._instance_id == other._instance_id

    def __hash__(self) -> int:
        return hash(self._instance_id)

    def __call__(self, batch: Mapping[str, Any] | pa.Table | pd.DataFrame) -> pa.Table:
        """Extract one batch.

        Args:
            batch: Columns by name, as lists or arrays, an Arrow table, or a DataFrame.

        Returns:
            One row for each valid row of `batch`, in order.

        Raises:
            ClinrelError: If a column is missing, the model cannot be loaded, or a row is invalid.
        """
        documents, rejects = [], []
        for index, row in enumerate(self._read_rows(batch)):
            try:
                documents.append(self._parse_row(row))
            except ClinrelError as error:
                row_id = row.get(self.id_column or "id")
                rejects.append((f"row {index} of the batch" if row_id is None else f"document {row_id}", str(error)))
        result = _load_worker(self).extract_chunk(documents)
        for location, message in [*rejects, *result["rejects"]]:
            if not self.skip_invalid:
                raise ClinrelError(f"{location}: {message}; to omit such rows, set `skip_invalid=True`")
            logger.warning("Rejected %s: %s", location, message)
        return build_arrow_table(result["documents"])

    def _read_rows(self, batch: Any) -> list[dict[str, Any]]:
        names = batch.column_names if isinstance(batch, pa.Table) else list(batch.keys())
        required = [self.text_column, *filter(None, [self.id_column]), *self.keep_columns]
        if missing := [name for name in required if name not in names]:
            raise ClinrelError(f"the batch has no column {missing[0]!r}; its columns are {', '.join(map(str, names))}")
        optional = ["id", "meta", *["entities"] * self.model_options.given_entities]
        columns = {name: _convert_to_python(batch[name]) for name in (*required, *optional) if name in names}
        if isinstance(columns[self.text_column], str):
            raise ClinrelError("the batch is a single row; call `map` with `batched=True`, or use `map_batches`")
        return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]

    def _parse_row(self, row: dict[str, Any]) -> Document:
        text, meta, row_id = row[self.text_column], row.get("meta"), row.get(self.id_column or "id")
        if isinstance(row_id, float) and row_id.is_integer():  # pandas stores integers with a null as floats
            row_id = int(row_id)
        if not isinstance(text, str):
            raise ClinrelError(f"its {self.text_column!r} is null or not a string")
        if isinstance(meta, str):
            with suppress(ValueError):  # `parse_document` reports it
                meta = json.loads(meta)
        text = replace_surrogates(text)
        record = {"text": text, "entities": row.get("entities"), "meta": meta}
        document = parse_document(record, compute_digest([text])[:16] if row_id is None else str(row_id))
        if self.keep_columns:
            document["meta"] = document.get("meta", {}) | {name: row[name] for name in self.keep_columns}
        return document


@lru_cache(maxsize=4)
def _load_worker(extractor: BatchExtractor) -> Worker:
    from clinrel.inference.worker import Worker

    return Worker(extractor.model, extractor.model_options, extractor.postprocessing)


def _convert_to_python(value: Any) -> Any:
    """Convert Arrow, NumPy and pandas values to those of JSON. A missing value becomes None."""
    import pandas as pd

    if isinstance(value, pa.Array | pa.ChunkedArray):
        value = value.to_pylist()
    elif hasattr(value, "tolist"):
        # NumPy's `tolist` returns integers for nanosecond timestamps.
        value = (value.astype("datetime64[us]") if value.dtype == "datetime64[ns]" else value).tolist()
    if isinstance(value, Mapping):
        return {key: _convert_to_python(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_convert_to_python, value))
    if pd.isna(value):
        return None
    return value if isinstance(value, str | int | float) and value not in (math.inf, -math.inf) else str(value)

"""Documents as pandas DataFrames."""

from collections.abc import Iterable, Mapping
from typing import cast

import pandas as pd

from clinrel.modeling.documents import Document
from clinrel.outputs.rows import RowKind, Table


def to_dataframe(documents: Document | Iterable[Document], kind: RowKind = "entities") -> pd.DataFrame:
    """Convert documents to a table with one entity, relation or finding per row.

    Args:
        documents: One document or several, predicted or gold.
        kind: "entities", "relations" or "findings".

    Returns:
        A DataFrame with the columns of the CSV output, then concept columns if the entities are linked, then the
        `meta` columns. Offsets are lists. Without rows, it still has its columns.

    Raises:
        ClinrelError: If `kind` is not one of the three values.

    Example:
        >>> entity = {"id": "T1", "type": "Drug", "offsets": [[0, 7]], "text": "Aspirin", "attributes": []}
        >>> frame = to_dataframe([{"id": "n1", "text": "Aspirin daily.", "entities": [entity]}], "entities")
        >>> frame[["document_id", "entity", "type", "evidence"]]
          document_id   entity  type        evidence
        0          n1  Aspirin  Drug  Aspirin daily.
    """
    table = Table(kind)
    if isinstance(documents, Mapping):
        documents = [cast(Document, documents)]
    rows = [row for document in documents for row in table.iter_rows(document)]
    frame = pd.DataFrame([table.get_cells(*row) for row in rows], columns=table.get_header())
    return frame if kind == "findings" else frame.astype({"score": float})

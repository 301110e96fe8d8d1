"""The results page: annotated documents as one offline HTML file."""

from collections import Counter
from collections.abc import Iterable, Iterator

from clinrel.modeling.documents import Document
from clinrel.outputs.pages import write_page
from clinrel.outputs.passages import Record, Viewer, split_document
from clinrel.utils.paths import StrPath


def write_results_page(documents: Iterable[Document], path: StrPath) -> None:
    """Write a searchable HTML page of `documents`, in constant memory. The page contains their whole text.

    Args:
        documents: Predicted or gold documents.
        path: The HTML file, which is replaced atomically.

    Raises:
        OSError: If `path` cannot be written. An existing file keeps its content.

    Example:
        >>> write_results_page([{"id": "n1", "text": "No fever.", "entities": []}], "results.html")
        >>> "No fever." in open("results.html", encoding="utf-8").read()
        True
    """
    totals: Counter[str] = Counter()

    def iter_records() -> Iterator[Record]:
        for document in documents:
            totals.update(
                documents=1,
                entities=len(document.get("entities") or []),
                relations=len(document.get("relations") or []),
                findings=len(document.get("findings") or []),
            )
            meta = document.get("meta") or {}
            details = [f"{name}: {value}" for name, value in meta.items() if value not in ("", None)]
            yield {"id": document["id"], "details": details, "passages": list(split_document(document))}

    write_page(path, "clinrel.outputs", "results", viewer=Viewer(iter_records()), totals=totals)

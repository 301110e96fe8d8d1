"""The input of the deployment benchmarks."""

from collections.abc import Sequence

from clinrel.datasets_scripts.reader import read_documents
from clinrel.modeling.documents import Document


def read_texts(paths: Sequence[str], character_count: int) -> list[Document]:
    """Return the first distinct texts in `paths`, up to about `character_count` characters, as unlabelled documents."""
    documents: dict[str, Document] = {}
    for document in read_documents(paths):
        if character_count <= 0:
            break
        if (text := document["text"]) not in documents:
            documents[text] = {"id": str(len(documents)), "text": text}
            character_count -= len(text)
    return list(documents.values())

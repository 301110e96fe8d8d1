"""Duplicate detection, and the hashes of training documents that are stored beside a checkpoint and never pushed."""

import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from clinrel.datasets_scripts.corpora.splits import find_near_duplicates
from clinrel.modeling.documents import Document
from clinrel.utils.atomic import open_atomic
from clinrel.utils.hashing import compute_digest
from clinrel.utils.paths import StrPath

TRAINING_HASHES_FILE = ".training-documents.sha256"


def hash_text(text: str) -> str:
    """Return a digest of `text` that ignores case, whitespace, a BOM and Unicode compatibility forms."""
    return compute_digest(["".join(unicodedata.normalize("NFKC", text).casefold().replace("\ufeff", "").split())])


def find_similar_indices(left: Sequence[Document], right: Sequence[Document]) -> list[tuple[int, int]]:
    """Return the index pairs of near-duplicates. Unlike ids, indices are unique across sources."""
    sides: list[list[Document]] = [
        [{"id": str(index), "text": document["text"]} for index, document in enumerate(side)] for side in (left, right)
    ]
    return [(int(first), int(second)) for first, second in find_near_duplicates(*sides)]


def read_training_hashes(model_directory: StrPath) -> set[str]:
    """Return the `hash_text` digests that `model_directory` records, or an empty set."""
    path = Path(model_directory, TRAINING_HASHES_FILE)
    return set(path.read_text("ascii").split()) if path.is_file() else set()


def write_training_hashes(model_directory: StrPath, hashes: Iterable[str]) -> None:
    with open_atomic(Path(model_directory, TRAINING_HASHES_FILE)) as file:
        file.writelines(f"{digest}\n" for digest in sorted(hashes))

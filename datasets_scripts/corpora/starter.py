"""The two synthetic corpora that ship with the package."""

from pathlib import Path

from clinrel.datasets_scripts.corpora.splits import compute_seeded_rank
from clinrel.datasets_scripts.formats.markup import read_markup
from clinrel.modeling.documents import ClinrelError, Document

STARTER_DIRECTORY = Path(__file__).parents[1] / "starter"
STARTER_CORPORA = ("trials", "tcm")
STARTER_SPLITS = ("train", "dev")
_DEV_MODULUS = 8


def load_starter(name: str, split: str) -> list[Document]:
    """Return one split. A document's split depends on its id alone, so adding documents moves none."""
    if name not in STARTER_CORPORA:
        raise ClinrelError(f"there is no starter corpus {name!r}; choose {' or '.join(STARTER_CORPORA)}")
    if split not in STARTER_SPLITS:
        raise ClinrelError(f"a starter corpus has no split {split!r}; choose {' or '.join(STARTER_SPLITS)}")
    documents = (
        document for path in sorted((STARTER_DIRECTORY / name).glob("*.txt")) for document in read_markup(path)
    )
    return [
        document
        for document in documents
        if (compute_seeded_rank(document["id"], 0) % _DEV_MODULUS == 0) == (split == "dev")
    ]

"""Loading and selection of the documents that a score may treat as gold."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from clinrel.datasets_scripts.corpora.specifiers import CorpusSpecifier
from clinrel.datasets_scripts.reading import DEFAULT_READ_OPTIONS, ReadOptions
from clinrel.modeling.documents import Document
from clinrel.modeling.provenance import is_prediction
from clinrel.utils.paths import StrPath

logger = logging.getLogger(__name__)

# A path or corpus specifier, or the documents themselves.
type LabeledSource = StrPath | Sequence[Document]


@dataclass(frozen=True, kw_only=True)
class GoldOptions:
    """How gold documents are read and selected.

    Args:
        corpus: The public corpus that the path contains, or that `download` refers to.
        split: The split of a corpus with splits. Defaults to test if there is one, else dev.
        entity_types: Score only these types, and the relations between them.
        skip_invalid: Skip and log invalid annotations and documents, instead of raising.
        empty_documents: `"skip"` excludes documents without annotations, and `"learn"` scores them.
        read_options: The encoding and the columns of the files.

    Example:
        >>> GoldOptions(split="dev").split
        'dev'
    """

    corpus: str | None = None
    split: str | None = None
    entity_types: Sequence[str] = ()
    skip_invalid: bool = False
    empty_documents: Literal["ask", "skip", "learn"] = "ask"
    read_options: ReadOptions = DEFAULT_READ_OPTIONS


class GoldCorpus(NamedTuple):
    documents: list[Document]
    split: str | None
    corpus_id: str | None
    is_predicted: bool


def load_gold(source: LabeledSource, options: GoldOptions) -> GoldCorpus:
    """Load `source` without its unchanged predictions, unless it contains nothing else."""
    if not isinstance(source, str | os.PathLike):
        documents, is_predicted = select_gold([source], "Gold data")
        return GoldCorpus(documents, None, None, is_predicted)
    corpus = CorpusSpecifier.parse(source, options.corpus)
    split = corpus.select_evaluation_split(options.split)
    loaded = corpus.load(split, options.read_options, skip_invalid=options.skip_invalid, empty=options.empty_documents)
    documents, is_predicted = select_gold([loaded], corpus.source)
    return GoldCorpus(documents, split, corpus.corpus_id, is_predicted)


def partition_by_provenance(documents: Sequence[Document]) -> tuple[list[Document], list[Document]]:
    """Return the human-labelled documents of one source, and its unchanged predictions."""
    flags = list(map(is_prediction, documents))
    # An empty prediction has no score, so a file without a provenance record identifies it only by its other documents.
    if any(flags) and all(flag or not document["entities"] for document, flag in zip(documents, flags, strict=True)):
        return [], list(documents)
    return (
        [document for document, flag in zip(documents, flags, strict=True) if not flag],
        [document for document, flag in zip(documents, flags, strict=True) if flag],
    )


def select_gold(sources: Sequence[Sequence[Document]], name: str) -> tuple[list[Document], bool]:
    """Return the documents to score against, and whether they are predictions, so that a score is only agreement."""
    partitions = list(map(partition_by_provenance, sources))
    gold = [document for labeled, _ in partitions for document in labeled]
    predictions = [document for _, predicted in partitions for document in predicted]
    if gold and predictions:
        logger.warning(
            "%s: excluded %d documents with unchanged predictions; if a person checked them, "
            "record that with `clinrel convert --reviewed`",
            name,
            len(predictions),
        )
    return gold or predictions, bool(predictions) and not gold

"""Corpora as Hugging Face `datasets`."""

from collections.abc import Iterator, Mapping
from itertools import batched, chain
from pathlib import Path

import pyarrow as pa
from datasets import ArrowBasedBuilder, BuilderConfig, DatasetDict, DatasetInfo, Features, SplitGenerator
from datasets.builder import Key

from clinrel.datasets_scripts.corpora.loading import EmptyDocumentPolicy
from clinrel.datasets_scripts.corpora.specifiers import CorpusSpecifier
from clinrel.datasets_scripts.formats.documents_jsonl import serialize_document
from clinrel.datasets_scripts.formats.parquet import DOCUMENT_SCHEMA, build_arrow_table
from clinrel.datasets_scripts.reading import DEFAULT_READ_OPTIONS, ReadOptions
from clinrel.modeling.documents import Document
from clinrel.utils.cache import get_cache_directory
from clinrel.utils.hashing import compute_digest
from clinrel.utils.paths import StrPath

FEATURES = Features.from_arrow_schema(DOCUMENT_SCHEMA)
_BATCH_DOCUMENTS = 1_000


class DocumentsBuilder(ArrowBasedBuilder):
    """Builds splits of documents. The cache key is a digest of the rows, so the cache is never stale."""

    def __init__(self, splits: Mapping[str, list[Document]], cache_dir: StrPath | None = None) -> None:
        self._splits = {split: documents for split, documents in splits.items() if documents}  # none can be empty
        rows = (chain([split], map(serialize_document, documents)) for split, documents in self._splits.items())
        self.BUILDER_CONFIGS = [BuilderConfig(name=compute_digest(chain([repr(FEATURES)], *rows))[:24])]
        super().__init__(cache_dir=str(get_cache_directory("datasets", Path(cache_dir) if cache_dir else None)))

    def _info(self) -> DatasetInfo:
        return DatasetInfo(features=FEATURES)

    def _split_generators(self, dl_manager: object) -> list[SplitGenerator]:
        return [SplitGenerator(name=split, gen_kwargs={"split": split}) for split in self._splits]

    def _generate_tables(self, split: str) -> Iterator[tuple[Key, pa.Table]]:
        for index, documents in enumerate(batched(self._splits[split], _BATCH_DOCUMENTS, strict=False)):
            yield Key(0, index), build_arrow_table(documents)


class CorpusBuilder(DocumentsBuilder):
    """A `datasets` builder for labelled files.

    Args:
        path: A file or directory. Entries named train, dev and test are splits; otherwise all is train.
        options: The encoding and the columns to read.
        skip_invalid: Whether to log and skip invalid input.
        empty: What to do with documents that have no annotation, as in `load_corpus`.
        cache_dir: The root of the cache. Defaults to `HF_HOME`.

    Raises:
        ClinrelError: If the input is invalid or has no labels.

    Example:
        >>> "entities" in CorpusBuilder("my-corpus", cache_dir="cache").info.features
        True
    """

    def __init__(
        self,
        path: StrPath,
        options: ReadOptions = DEFAULT_READ_OPTIONS,
        *,
        skip_invalid: bool = False,
        empty: EmptyDocumentPolicy = "learn",
        cache_dir: StrPath | None = None,
    ) -> None:
        super().__init__(_load_splits(CorpusSpecifier.parse(path), options, skip_invalid, empty), cache_dir)


class PublicCorpusBuilder(DocumentsBuilder):
    """A `datasets` builder for a public corpus.

    Args:
        name: "chia", "ade", "conll04" or "cdee".
        local_copy: The corpus's files. By default they are downloaded.
        cache_dir: The root of the cache. Defaults to `HF_HOME`.

    Raises:
        ClinrelError: If the name is unknown, or the files are missing or invalid.

    Example:
        >>> PublicCorpusBuilder("ade", local_copy="missing")
        Traceback (most recent call last):
        clinrel.modeling.documents.ClinrelError: missing: no such file or directory; pass a local copy of ade
    """

    def __init__(self, name: str, local_copy: StrPath | None = None, cache_dir: StrPath | None = None) -> None:
        super().__init__(_load_splits(CorpusSpecifier.parse(f"public:{name}", local_copy=local_copy)), cache_dir)


class StarterCorpusBuilder(DocumentsBuilder):
    """A `datasets` builder for a corpus that ships with the package.

    Args:
        name: Its name, such as "trials" or "tcm".
        cache_dir: The root of the cache. Defaults to `HF_HOME`.

    Raises:
        ClinrelError: If the name is unknown.

    Example:
        >>> "entities" in StarterCorpusBuilder("tcm", cache_dir="cache").info.features
        True
    """

    def __init__(self, name: str, cache_dir: StrPath | None = None) -> None:
        super().__init__(_load_splits(CorpusSpecifier.parse(f"starter:{name}")), cache_dir)


def load_corpus_dataset(
    source: StrPath | CorpusSpecifier,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    skip_invalid: bool = False,
    empty: EmptyDocumentPolicy = "learn",
    local_copy: StrPath | None = None,
    cache_dir: StrPath | None = None,
) -> DatasetDict:
    """Load the labelled documents of a corpus as Hugging Face datasets.

    Args:
        source: A file, a directory, "starter:NAME" or "public:NAME".
        options: The encoding and the columns to read.
        skip_invalid: Whether to log and skip invalid input.
        empty: What to do with documents that have no annotation, as in `load_corpus`.
        local_copy: The files of a public corpus. By default they are downloaded.
        cache_dir: The root of the cache, which holds the corpus's text. Defaults to `HF_HOME`.

    Returns:
        A dataset for each split. A row is a document, with None for each absent field.

    Raises:
        ClinrelError: If the corpus is missing or invalid, or has no labels.

    Example:
        >>> "train" in load_corpus_dataset("my-corpus", cache_dir="cache")
        True
    """
    corpus = source if isinstance(source, CorpusSpecifier) else CorpusSpecifier.parse(source, local_copy=local_copy)
    builder = DocumentsBuilder(_load_splits(corpus, options, skip_invalid, empty), cache_dir)
    builder.download_and_prepare()
    return builder.as_dataset()


def _load_splits(
    corpus: CorpusSpecifier,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    skip_invalid: bool = False,
    empty: EmptyDocumentPolicy = "learn",
) -> dict[str, list[Document]]:
    splits = corpus.list_splits() or ["train"]
    return {split: corpus.load(split, options, skip_invalid=skip_invalid, empty=empty) for split in splits}

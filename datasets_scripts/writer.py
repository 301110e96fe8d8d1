"""Writing of documents in every supported format."""

import logging
import shutil
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from clinrel.datasets_scripts.formats.brat_writer import BratWriter
from clinrel.datasets_scripts.formats.doccano import write_doccano
from clinrel.datasets_scripts.formats.documents_jsonl import write_jsonl
from clinrel.datasets_scripts.formats.label_inventory import LabelInventory
from clinrel.datasets_scripts.formats.label_studio_writer import format_label_config, write_label_studio
from clinrel.datasets_scripts.formats.pubtator import write_pubtator
from clinrel.datasets_scripts.formats.sources import LABEL_CONFIG_SUFFIX
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.provenance import has_scores
from clinrel.modeling.schema import Schema
from clinrel.utils.atomic import TEMPORARY_PREFIX, open_atomic
from clinrel.utils.hashing import compute_digest
from clinrel.utils.locks import acquire_lock
from clinrel.utils.paths import StrPath

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DocumentFormat:
    """An output format.

    Attributes:
        suffixes: The suffixes that select it. The empty suffix means a directory.
        write_stream: Writes documents to a binary stream. None for a format that is a directory.
        unsupported: What it cannot store, as keys of `_FEATURE_TESTS`.
    """

    suffixes: tuple[str, ...]
    write_stream: Callable[[Iterable[Document], IO[bytes]], None] | None
    unsupported: tuple[str, ...] = ()


def _write_parquet(documents: Iterable[Document], stream: IO[bytes]) -> None:
    from clinrel.datasets_scripts.formats.parquet import write_parquet

    write_parquet(documents, stream)


_FEATURE_TESTS: dict[str, Callable[[Document], object]] = {
    "scores": has_scores,
    "findings": lambda document: document.get("findings"),
    "meta": lambda document: document.get("meta", {}).keys() - {"concept_relations"},
    "relations": lambda document: document.get("relations"),
    "concepts": lambda document: any(entity.get("concepts") for entity in document.get("entities", [])),
    "attributes": lambda document: any(entity["attributes"] for entity in document.get("entities", [])),
    "entity gaps": lambda document: any(len(entity["offsets"]) > 1 for entity in document.get("entities", [])),
}
DOCUMENT_FORMATS = {
    "jsonl": DocumentFormat((".jsonl", ".ndjson"), write_jsonl),
    "brat": DocumentFormat(("",), None, ("scores", "findings", "meta")),
    "parquet": DocumentFormat((".parquet",), _write_parquet),
    "pubtator": DocumentFormat(
        (".pubtator",), write_pubtator, ("scores", "findings", "meta", "relations", "attributes", "entity gaps")
    ),
    "label-studio": DocumentFormat((), write_label_studio, ("findings", "concepts")),
    "doccano": DocumentFormat((), write_doccano, ("scores", "findings", "concepts")),
}


def infer_format(output: StrPath) -> str | None:
    """Return the format that the suffix of `output` selects, if any."""
    suffix = "" if Path(output).is_dir() else Path(output).suffix.lower()
    return next((name for name, details in DOCUMENT_FORMATS.items() if suffix in details.suffixes), None)


def list_output_paths(output: StrPath, format: str) -> list[Path]:
    """Return `output` and any other path that `write_documents` writes."""
    path = Path(output)
    return [path, path.with_name(path.stem + LABEL_CONFIG_SUFFIX)] if format == "label-studio" else [path]


def write_documents(
    documents: Iterable[Document],
    output: StrPath,
    format: str | None = None,
    *,
    overwrite: bool = False,
    schema: Schema | None = None,
) -> int:
    """Stream documents to a file or a Brat directory. After an error, `output` is unchanged.

    Args:
        documents: Labelled, predicted or unlabelled documents.
        output: A path, or "-" for standard output. Label Studio also gets NAME.label-config.xml beside it.
        format: "jsonl", "brat", "parquet", "pubtator", "label-studio" or "doccano". By default the suffix selects it.
        overwrite: Whether to replace an earlier result. Brat files that people wrote or edited are never replaced.
        schema: A model's labels, which the configuration for Brat or Label Studio offers besides those that occur.

    Returns:
        The number of documents.

    Raises:
        ClinrelError: If the format is unknown or does not suit `output`, `output` exists, or another run writes it.

    Example:
        >>> write_documents([{"id": "n1", "text": "No cough."}], "notes.parquet", overwrite=True)
        1
    """
    path = Path(output)
    is_stdout = str(path) == "-"
    format = format or ("jsonl" if is_stdout else infer_format(path))
    if format not in DOCUMENT_FORMATS:
        raise ClinrelError(f"{path}: set `format` to one of {', '.join(DOCUMENT_FORMATS)}")
    write_stream, counts = DOCUMENT_FORMATS[format].write_stream, Counter[str]()
    documents = _count_features(documents, DOCUMENT_FORMATS[format].unsupported, counts)
    is_stream = is_stdout or (path.exists() and not path.is_file() and not path.is_dir())
    if write_stream is None:
        if is_stream or path.is_file():
            raise ClinrelError("Brat is a directory of files; set `output` to a directory")
        with BratWriter(path, overwrite, schema) as writer:
            for document in documents:
                writer.write(document)
    elif path.is_dir():
        raise ClinrelError(f"{path} is a directory, and {format} is one file; set `output` to a file name")
    elif not is_stream:
        _write_files(documents, write_stream, list_output_paths(path, format), overwrite, LabelInventory(schema))
    elif format == "label-studio":
        raise ClinrelError("Label Studio needs a file of tasks and a configuration file; set `output` to a file name")
    else:
        with TemporaryFile() as spool:  # a stream cannot be rolled back after an error
            write_stream(documents, spool)
            spool.seek(0)
            with nullcontext(sys.stdout.buffer) if is_stdout else path.open("wb") as stream:
                shutil.copyfileobj(spool, stream)
                stream.flush()
    if lost := [f"{name} ({counts[name]} documents)" for name in _FEATURE_TESTS if counts[name]]:
        logger.warning("The %s format does not store %s; JSONL and Parquet do", format, ", ".join(lost))
    return counts["documents"]


def _count_features(documents: Iterable[Document], names: Iterable[str], counts: Counter[str]) -> Iterator[Document]:
    for document in documents:
        counts.update(["documents", *(name for name in names if _FEATURE_TESTS[name](document))])
        yield document


def _write_files(
    documents: Iterable[Document],
    write_stream: Callable[[Iterable[Document], IO[bytes]], None],
    paths: list[Path],
    overwrite: bool,
    labels: LabelInventory,
) -> None:
    def collect_labels() -> Iterator[Document]:
        for document in documents:
            labels.add_document(document)
            yield document

    output, *config_paths = paths
    resolved = output.resolve()
    resolved.parent.mkdir(parents=True, exist_ok=True)
    lock_file = resolved.with_name(f"{TEMPORARY_PREFIX}{compute_digest([resolved.name])[:16]}.lock")
    with acquire_lock(lock_file, output), ExitStack() as stack:
        for path in paths:
            if not overwrite and path.is_file() and path.stat().st_size:
                raise ClinrelError(f"{path} already exists; pass `overwrite=True` to replace it")
        write_stream(collect_labels() if config_paths else documents, stack.enter_context(open_atomic(output, "wb")))
        for path in config_paths:
            stack.enter_context(open_atomic(path)).write(format_label_config(labels))

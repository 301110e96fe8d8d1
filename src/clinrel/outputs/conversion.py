"""Conversion of documents between file formats."""

import logging
from collections.abc import Iterator
from pathlib import Path

from clinrel.datasets_scripts.corpora.loading import handle_validation_issues
from clinrel.datasets_scripts.corpora.specifiers import read_sources
from clinrel.datasets_scripts.formats.label_studio import UNSUBMITTED_NOTE
from clinrel.datasets_scripts.reading import DEFAULT_READ_OPTIONS, ReadOptions, ReadReport
from clinrel.datasets_scripts.writer import infer_format, list_output_paths, write_documents
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.provenance import mark_reviewed
from clinrel.outputs.validation import check_output
from clinrel.utils.paths import StrPath, StrPaths, list_paths

logger = logging.getLogger(__name__)


def convert_documents(
    inputs: StrPaths,
    output: StrPath,
    format: str | None = None,
    *,
    read_options: ReadOptions = DEFAULT_READ_OPTIONS,
    overwrite: bool = False,
    reviewed: bool = False,
    skip_invalid: bool = False,
) -> int:
    """Rewrite documents in another format. After an error, `output` is unchanged.

    Args:
        inputs: One or several files, directories or names such as "starter:trials".
        output: A file, a directory for Brat, or "-" for standard output.
        format: A format of `write_documents`. By default "jsonl", unless `output` ends in .parquet or .pubtator.
        read_options: The encoding and the columns to read.
        overwrite: Whether to replace an earlier result.
        reviewed: Whether to record that a person checked the labels, so that predictions count as gold.
        skip_invalid: Whether to log and skip invalid input.

    Returns:
        The number of documents written.

    Raises:
        ClinrelError: If the input is invalid or empty, or writing `output` would lose data.

    Example:
        >>> convert_documents("my-corpus", "my-corpus.parquet", overwrite=True) > 0
        True
    """
    sources = list_paths(inputs)
    if format is None:
        format = inferred if (inferred := infer_format(output)) and inferred != "brat" else "jsonl"
    for path in list_output_paths(output, format) if Path(output) != Path("-") else ():
        check_output(path, sources, overwrite)

    def iter_documents() -> Iterator[Document]:
        report, is_empty = ReadReport(strict=False), True
        for document in read_sources(sources, read_options, report):
            is_empty = False
            yield mark_reviewed(document) if reviewed and "entities" in document else document
        # Raising after the last document names every issue, and makes the writer discard its output.
        handle_validation_issues(report, skip_invalid)
        if is_empty:
            raise ClinrelError(f"{', '.join(sources)} has no usable document, so nothing was written")
        if reviewed and (count := report.counts[UNSUBMITTED_NOTE]):
            raise ClinrelError(
                f"{', '.join(sources)}: nobody submitted {count} of the Label Studio tasks, so `reviewed` would turn "
                "unchecked predictions into gold; submit them, or export only the annotated tasks"
            )
        if report.unconfirmed_empty_count and not reviewed:
            message = "%d documents have no annotation and may be unfinished; they are written as having no entities"
            logger.warning(message, report.unconfirmed_empty_count)

    return write_documents(iter_documents(), output, format, overwrite=overwrite)

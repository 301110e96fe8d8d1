"""The input documents of an extraction, and its statistics."""

import hashlib
import json
import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from clinrel.datasets_scripts.formats.documents_jsonl import serialize_document
from clinrel.datasets_scripts.reader import STANDARD_INPUT, read_documents
from clinrel.datasets_scripts.reading import ReadOptions, ReadReport
from clinrel.inference.journal import ChunkResult
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.parsing import replace_surrogates
from clinrel.utils.messages import format_message

logger = logging.getLogger(__name__)


class ExtractionStatistics:
    """Counts and rejects. The rejects are buffered in the temporary file `spool`, so that memory stays flat."""

    def __init__(self, spool: IO[str] | None = None) -> None:
        self.counts: Counter[str] = Counter()
        self.reader_counts: Counter[str] = Counter()
        self.first_reject: str | None = None
        self._spool = spool

    def add_reject(self, location: str, message: str, whole_document: bool = True) -> None:
        self.counts["rejected" if whole_document else "rejected annotations"] += 1
        self.first_reject = self.first_reject or f"{location}: {message}"
        if self._spool:
            print(json.dumps([location, format_message(message)]), file=self._spool)

    def add_chunk(self, chunk: ChunkResult) -> None:
        for location, message in chunk["rejects"]:
            self.add_reject(location, message)
        self.counts.update(extracted=len(chunk["documents"]), out_of_vocabulary=chunk["foreign"])
        for document in chunk["documents"]:
            self.counts.update(entities=len(document["entities"]), relations=len(document["relations"]))
            if "findings" in document:
                self.counts["findings"] += len(document["findings"])

    def iter_rejects(self) -> Iterator[tuple[str, str]]:
        if self._spool:
            self._spool.seek(0)
            yield from map(json.loads, self._spool)

    def create_error(self) -> ClinrelError:
        """Return the error that explains why no document was extracted."""
        other_count = self.counts["rejected"] - 1
        message = self.first_reject or "the input contains no document; pass a file or directory with text"
        suffix = f" ({other_count:,} more rejected; nothing was extracted)" if other_count > 0 else ""
        return ClinrelError(message + suffix)

    def log_summary(self, rejects_path: Path | None) -> None:
        counts = self.counts
        if reader_counts := sorted(self.reader_counts.items()):
            logger.info("In the input: %s", "; ".join(f"{kind}: {count:,}" for kind, count in reader_counts))
        found = ", ".join(
            f"{kind} {counts[kind]:,}" for kind in ("entities", "relations", "findings") if kind in counts
        )
        total = counts["extracted"] + counts["rejected"]
        logger.info(f"Documents: {total:,} read, {counts['extracted']:,} extracted, {counts['rejected']:,} rejected")
        logger.info("Found: %s", found)
        if counts["rejected annotations"]:
            logger.warning("Invalid annotations omitted from extracted documents: %d", counts["rejected annotations"])
        if self.first_reject and rejects_path:
            logger.warning("The rejects are listed in %s. The first: %s", rejects_path, self.first_reject)
        else:
            for location, message in self.iter_rejects():
                logger.warning("Rejected %s: %s", location, message)
        warn_about_out_of_vocabulary_text(counts["out_of_vocabulary"], counts["extracted"])


def warn_about_out_of_vocabulary_text(count: int, total: int) -> None:
    if count:
        logger.warning("Much of the text is unknown to the model's tokenizer in %d of %d documents", count, total)


class InputSummary(NamedTuple):
    document_count: int
    digest: str


@dataclass
class ExtractionInput:
    paths: Sequence[str]
    texts: Sequence[str]
    options: ReadOptions

    def read_documents(self, statistics: ExtractionStatistics) -> Iterator[Document]:
        """A missing path raises at once. Unreadable documents are added to `statistics` as rejects."""
        if self.texts:
            return ({"id": f"text{n}", "text": replace_surrogates(text)} for n, text in enumerate(self.texts, 1))
        report = ReadReport(strict=False, counts=statistics.reader_counts)
        return _collect_rejects(read_documents(self.paths, self.options, report), report, statistics)

    def summarize(self) -> InputSummary | None:
        """Read the files an extra time, which is cheap compared with extraction. Return None for a pipe."""
        if any(name == STANDARD_INPUT or not (Path(name).is_file() or Path(name).is_dir()) for name in self.paths):
            return None
        statistics = ExtractionStatistics()
        summary = summarize_documents(self.read_documents(statistics))
        if not summary.document_count:
            raise statistics.create_error()
        return summary


def summarize_documents(documents: Iterable[Document]) -> InputSummary:
    count, digest = 0, hashlib.sha256()
    for document in documents:
        count += 1
        digest.update(serialize_document(document).encode())
    return InputSummary(count, digest.hexdigest())


def _collect_rejects(
    documents: Iterator[Document], report: ReadReport, statistics: ExtractionStatistics
) -> Iterator[Document]:
    while True:
        document = next(documents, None)
        for path, line, message, whole_document in report.issues:
            statistics.add_reject(path if line is None else f"{path}:{line}", message, whole_document)
        report.issues.clear()
        if document is None:
            return
        yield document

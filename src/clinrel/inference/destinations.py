"""The destination and format of an extraction's result. Files are written atomically."""

import io
import logging
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TextIO

from tqdm import tqdm

from clinrel.datasets_scripts.writer import DOCUMENT_FORMATS, infer_format, list_output_paths, write_documents
from clinrel.inference.journal import Journal
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.parsing import replace_surrogates
from clinrel.modeling.schema import Schema
from clinrel.outputs.results_page import write_results_page
from clinrel.outputs.spreadsheet import create_csv_writer
from clinrel.outputs.tables import write_findings_csv, write_relations_csv
from clinrel.outputs.terminal import format_document
from clinrel.outputs.validation import check_output
from clinrel.utils.atomic import replace_path

logger = logging.getLogger(__name__)

# The formats that cannot be read back as documents. `DOCUMENT_FORMATS` has the others.
_REPORT_SUFFIXES = {".csv": "csv", ".html": "html", ".htm": "html"}
FORMATS = (*DOCUMENT_FORMATS, *dict.fromkeys(_REPORT_SUFFIXES.values()))
_CSV_WRITERS = {"relations": write_relations_csv, "findings": write_findings_csv}


@dataclass(frozen=True)
class OutputOptions:
    """The output parameters of `extract_files`. A `path` of None is standard output."""

    path: Path | None
    format: str | None
    rows: str | None
    overwrite: bool
    resume: bool
    include_text: bool = True


def select_output(options: OutputOptions, inputs: Sequence[str]) -> FileOutput | StreamOutput:
    """Raise if `options` conflict, or if writing would endanger `inputs` or an earlier result."""
    path = options.path
    if options.format not in (None, *FORMATS):
        raise ClinrelError(f"`format` is {options.format}; it must be one of {', '.join(FORMATS)}")
    if options.rows not in (None, *_CSV_WRITERS):
        raise ClinrelError(f"`rows` is {options.rows}; it must be one of {', '.join(_CSV_WRITERS)}")
    if path is None or (path.exists() and not path.is_file() and not path.is_dir()):  # a pipe or a device
        output: FileOutput | StreamOutput = StreamOutput(options)
    else:
        output = FileOutput(path, options, inputs)
    if options.rows and output.format != "csv":
        raise ClinrelError('`rows` selects the rows of a CSV file; set `format="csv"`, or omit it')
    if not options.include_text and output.format != "csv":
        raise ClinrelError(f'{output.format} output always holds the text; to leave it out, set `format="csv"`')
    return output


class StreamOutput:
    """Standard output, a pipe or a device. Documents are written as they are extracted."""

    def __init__(self, options: OutputOptions) -> None:
        self._options, self._stdout = options, sys.stdout  # the Ray engine redirects `sys.stdout`
        is_terminal = options.path is None and sys.stdout.isatty()
        is_csv = options.rows or not options.include_text
        self.format = options.format or ("csv" if is_csv else "table" if is_terminal else "jsonl")
        if self.format in ("brat", "html", "label-studio") or (self.format == "parquet" and is_terminal):
            raise ClinrelError(f'`format="{self.format}"` needs `output`, the path of a directory or file')

    def write(self, documents: Iterable[Document]) -> None:
        if self.format == "table":
            for document in documents:
                tqdm.write(f"{format_document(document)}\n", self._stdout)
            return
        # Bytes, because standard output on Windows is seldom UTF-8.
        with self._options.path.open("wb") if self._options.path else nullcontext(self._stdout.buffer) as stream:
            if details := DOCUMENT_FORMATS.get(self.format):
                assert details.write_stream
                if details.unsupported:
                    logger.warning("The %s format does not store %s", self.format, ", ".join(details.unsupported))
                details.write_stream(documents, stream)
            else:
                text = io.TextIOWrapper(stream, "utf-8-sig", newline="")
                try:
                    _write_csv(documents, text, self._options)
                finally:
                    text.detach()
            stream.flush()


class FileOutput:
    """A file or a Brat directory, which is written from the journal after the last chunk."""

    def __init__(self, path: Path, options: OutputOptions, inputs: Sequence[str]) -> None:
        format_name = options.format or infer_format(path) or _REPORT_SUFFIXES.get(path.suffix.lower())
        if format_name is None:
            raise ClinrelError(f"{path}: its suffix names no format; set `format` to one of {', '.join(FORMATS)}")
        if format_name == "brat" and path.is_file():
            raise ClinrelError(f"{path} is a file, and Brat is a directory of files; set `output` to a directory")
        if format_name != "brat" and path.is_dir():
            raise ClinrelError(f"{path} is a directory, and {format_name} is one file; set `output` to a file")
        self.path, self.format = path.resolve(), format_name
        self.rejects_path = self.path.with_name(f"{self.path.name}.rejects.csv")
        self.journal = Journal(self.path)
        self._options, self._inputs = options, inputs
        self._paths = list_output_paths(self.path, format_name)
        self._findings_path: Path | None = None
        self.check_paths()

    def add_findings_table(self) -> None:
        """A model that makes findings has two tables, and a CSV file holds one."""
        if self.format == "csv" and not self._options.rows:
            self._findings_path = self.path.with_name(f"{self.path.stem}.findings.csv")
            self._paths.append(self._findings_path)

    def check_paths(self) -> None:
        for path in (*self._paths, self.rejects_path):
            check_output(path, self._inputs, self._options.overwrite or self.journal.publishing_marker.exists())

    def publish(self, schema: Schema, rejects: Iterator[tuple[str, str]] | None) -> None:
        """Convert the journal to the result. Annotation tools are configured with the labels of `schema`."""
        journal = self.journal
        with journal.translate_write_errors():
            shutil.rmtree(journal.staging, ignore_errors=True)
            journal.staging.mkdir()
            # An existing directory cannot be replaced atomically, so its writer replaces it file by file.
            is_in_place = self.path.is_dir()
            staged_paths = [] if is_in_place else list(self._paths)
            if not is_in_place:
                self._write_result(journal.staging, schema)
            if rejects:
                _write_rejects(rejects, journal.staging / self.rejects_path.name)
                staged_paths.append(self.rejects_path)
            self.check_paths()  # the run may have been long
            journal.publishing_marker.touch(mode=0o600)
            if not rejects:
                self.rejects_path.unlink(missing_ok=True)
            for path in reversed(staged_paths):  # the main result comes last
                replace_path(journal.staging / path.name, path)
            if is_in_place:
                self._write_result(self.path.parent, schema)
        journal.clear()
        logger.info("Wrote the result to %s", " and ".join(map(str, self._paths)))

    def _write_result(self, directory: Path, schema: Schema) -> None:
        path, iter_documents = directory / self.path.name, self.journal.iter_documents
        if self.format in DOCUMENT_FORMATS:
            write_documents(iter_documents(), path, self.format, overwrite=True, schema=schema)
        elif self.format == "html":
            write_results_page(iter_documents(), path)
        else:
            _write_csv(iter_documents(), path, self._options)
        if self._findings_path:
            _write_csv(iter_documents(), directory / self._findings_path.name, replace(self._options, rows="findings"))


def _write_csv(documents: Iterable[Document], output: Path | TextIO, options: OutputOptions) -> None:
    _CSV_WRITERS[options.rows or "relations"](documents, output, include_text=options.include_text)


def _write_rejects(rejects: Iterable[tuple[str, str]], path: Path) -> None:
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = create_csv_writer(file)
        writer.writerow(["location", "cause"])
        writer.writerows(map(replace_surrogates, reject) for reject in rejects)

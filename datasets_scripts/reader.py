"""Reading of documents from files, directories, zip archives and standard input."""

import hashlib
import re
import sqlite3
import sys
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple
from zipfile import BadZipFile

from clinrel.datasets_scripts.formats.brat import find_sibling_file, parse_brat
from clinrel.datasets_scripts.formats.brat_manifest import (
    MANIFEST,
    ManifestEntry,
    ManifestIndex,
    parse_manifest,
    read_manifest,
)
from clinrel.datasets_scripts.formats.columns import ColumnError
from clinrel.datasets_scripts.formats.decoding import ENCODING_ERROR, iter_text_chunks, peek_lines, read_text, strip_bom
from clinrel.datasets_scripts.formats.delimited import read_csv
from clinrel.datasets_scripts.formats.json_records import read_json
from clinrel.datasets_scripts.formats.pubtator import is_pubtator, read_pubtator
from clinrel.datasets_scripts.formats.registry import report_missing_pages
from clinrel.datasets_scripts.formats.registry_xml import read_xml
from clinrel.datasets_scripts.formats.sources import (
    SUFFIXES,
    ReadContext,
    ReadResults,
    Source,
    UnreadableError,
    check_suffix,
    get_file_id,
    is_ignored_file,
    list_zip_members,
    open_zip,
    walk_directory,
)
from clinrel.datasets_scripts.formats.tables import MissingFirstPageError
from clinrel.datasets_scripts.reading import DEFAULT_READ_OPTIONS, ReadOptions, ReadReport, ValidationIssue
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.parsing import replace_surrogates
from clinrel.utils.paths import StrPath, StrPaths, list_paths

STANDARD_INPUT = "-"
_SUFFIX_LIST = ", ".join(SUFFIXES)


def read_documents(
    paths: StrPaths, options: ReadOptions = DEFAULT_READ_OPTIONS, report: ReadReport | None = None
) -> Iterator[Document]:
    """Stream the documents of files in any supported format.

    Args:
        paths: One or several files, directories or zip archives, or "-" for standard input.
        options: The encoding and the columns to read.
        report: Receives validation issues and counts. Without a report, the first issue raises.

    Returns:
        Documents with unique ids, in the order of `paths`, and by name within a directory or archive.

    Raises:
        ClinrelError: If a path, a column or the encoding does not exist, or a strict report receives an issue.

    Example:
        >>> document = next(read_documents("my-corpus"))
        >>> sorted(document)
        ['entities', 'id', 'relations', 'text']
    """
    try:
        "".encode(options.encoding)
    except LookupError:
        raise ClinrelError(f"unknown `encoding` {options.encoding}; try utf-8, gb18030, utf-16 or cp1252") from None
    return _Reader(ReadContext(options, report or ReadReport()), _validate_paths(paths)).read_documents()


def list_input_files(paths: StrPaths) -> list[Path]:
    """Return every file that `read_documents` would open, including `.ann` files."""
    files: dict[Path, Path] = {}
    for root in _validate_paths(paths):
        for file in _iter_files(root, Counter()) if str(root) != STANDARD_INPUT else ():
            files.setdefault(file.canonical_path, file.path)
            if file.path.suffix.lower() == ".txt" and (standoff := find_sibling_file(file.path, "ann")):
                files.setdefault(file.canonical_path.with_name(standoff.name), standoff)
    return list(files.values())


def is_exchange_format(path: StrPath) -> bool:
    """Return whether `path` has a format of clinrel and the annotation tools, which fixes its encoding and fields."""
    return Path(path).suffix.lower() in (".json", ".jsonl", ".parquet") or Path(path, MANIFEST).is_file()


def _validate_paths(paths: StrPaths) -> list[Path]:
    """Raise for an invalid path before a long run starts."""
    roots = []
    for root in map(Path, list_paths(paths)):
        if str(root) == STANDARD_INPUT:
            roots.append(root)
        elif not root.exists():
            raise ClinrelError(f"{root}: no such file or directory")
        elif root.is_dir():
            if next(_iter_files(root, Counter()), None) is None:
                raise ClinrelError(f"{root}: the directory contains no supported file ({_SUFFIX_LIST})")
            roots.append(root)
        elif not root.is_file() or root.suffix.lower() in ("", *SUFFIXES):  # a pipe can have any name
            roots.append(root)
        elif not is_ignored_file(root.name):  # the glob `corpus/*` matches annotation.conf
            raise ClinrelError(f"{root}: cannot read {root.suffix} files; save it as one of {_SUFFIX_LIST}")
    return roots


class _InputFile(NamedTuple):
    path: Path
    id: str
    canonical_path: Path


def _iter_files(root: Path, counts: Counter[str]) -> Iterator[_InputFile]:
    if root.is_dir():
        resolved = root.resolve()
        for path in walk_directory(root):
            if check_suffix(path, counts):
                yield _InputFile(path, get_file_id(path.relative_to(root)), resolved / path.relative_to(root))
    else:
        if root.suffix.lower() == ".ann":
            root = find_sibling_file(root, "txt") or root
        yield _InputFile(root, get_file_id(Path(root.name)), root.parent.resolve() / root.name)


class _DiskCounter:
    """Counts names in constant memory: their hashes spill to an anonymous temporary database."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.execute("CREATE TABLE counts (name BLOB PRIMARY KEY, count INTEGER) WITHOUT ROWID")

    def increment_count(self, name: str) -> int:
        key = hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=16).digest()
        (count,) = self._database.execute("SELECT count FROM counts WHERE name = ?", (key,)).fetchone() or (0,)
        self._database.execute("REPLACE INTO counts VALUES (?, ?)", (key, count + 1))
        return int(count) + 1

    def close(self) -> None:
        self._database.close()


class _Reader:
    def __init__(self, context: ReadContext, roots: list[Path]) -> None:
        self._context, self._roots = context, roots
        self._options, self._counts = context.options, context.report.counts
        self._manifests = ManifestIndex(read_manifest)
        self._deferred_pages: list[tuple[Source, bool]] | None = []
        # Excel saves a tab-separated table as .txt. Without another input, `text_columns` can mean nothing else.
        self._text_files_are_tables = bool(self._options.text_columns) and all(
            root.suffix.lower() in ("", ".txt") and not root.is_dir() for root in roots
        )

    def read_documents(self) -> Iterator[Document]:
        with closing(_DiskCounter()) as id_counts, closing(_DiskCounter()) as file_counts:
            results = chain.from_iterable(self._read_root(root, file_counts) for root in self._roots)
            for result in chain(results, self._read_deferred_pages(0)):
                if isinstance(result, ValidationIssue):
                    self._context.report.add(result)
                    continue
                if (text := replace_surrogates(result["text"])) != result["text"]:
                    self._counts["texts in which U+FFFD replaced a lone surrogate"] += 1
                if not text.strip():
                    self._counts["documents with an empty text"] += 1
                original_id = unique_id = replace_surrogates(result["id"])
                while (count := id_counts.increment_count(unique_id)) > 1:
                    unique_id = f"{unique_id}~{count}"
                if unique_id != original_id:
                    self._counts["repeated ids, made unique with ~2, ~3, ..."] += 1
                result["id"], result["text"] = unique_id, text
                yield result
        report_missing_pages(self._context)

    def _read_root(self, root: Path, file_counts: _DiskCounter) -> ReadResults:
        if str(root) == STANDARD_INPUT:
            yield from self._read_source(Source("standard input", "stdin", "", lambda: sys.stdin.buffer), True)
            return
        is_explicit = not root.is_dir()
        for path, file_id, canonical_path in _iter_files(root, self._counts):
            if file_counts.increment_count(str(canonical_path)) > 1:  # a glob matches both NAME.ann and NAME.txt
                continue
            source = _create_source(path, file_id)
            if source.suffix == ".ann":
                if find_sibling_file(path, "txt") is None:
                    yield _create_missing_text_issue(source)
            elif source.suffix != ".txt" or self._text_files_are_tables:
                yield from self._read_source(source, is_explicit)
            elif standoff := find_sibling_file(path, "ann"):
                entry = self._manifests.find_entry(canonical_path.with_name(standoff.name))
                yield from self._read_brat(source, _create_source(standoff, file_id), entry)
            else:
                yield from self._read_source(source, is_explicit)

    def _read_source(self, source: Source, is_explicit: bool) -> ReadResults:
        """Yield a file's documents, then any issue that ends them. An explicit file was named by the user."""
        options = self._options
        try:
            result = None
            for result in self._dispatch_format(source, is_explicit):
                yield result
            if result is None:
                self._counts["files with no records"] += 1
        except ColumnError as error:
            if isinstance(error, MissingFirstPageError) and self._deferred_pages is not None and source.suffix:
                self._deferred_pages.append((source, is_explicit))
            elif is_explicit or options.text_columns or options.id_column or options.keep_columns:
                raise ClinrelError(f"{source.location}: {error}") from None
            else:
                yield source.create_issue(None, str(error))
        except _READ_ERRORS as error:
            yield self._convert_error(source, error)

    def _read_deferred_pages(self, start: int) -> ReadResults:
        """Read the registry pages that came before the page with their header, from index `start`."""
        pages, self._deferred_pages = self._deferred_pages or [], None
        for source, is_explicit in pages[start:]:
            yield from self._read_source(source, is_explicit)
        self._deferred_pages = pages[:start]

    def _convert_error(self, source: Source, error: Exception) -> ValidationIssue:
        match error:
            case UnreadableError():
                return source.create_issue(error.line, str(error))
            case UnicodeError():
                return source.create_issue(None, ENCODING_ERROR.format(self._options.encoding))
            case OSError():
                return source.create_issue(None, f"cannot be read: {error.strerror or error}")
        return source.create_issue(None, "a corrupt or unsupported zip archive; download it again, or extract it")

    def _dispatch_format(self, source: Source, is_explicit: bool) -> ReadResults:
        context = self._context
        if source.suffix == ".zip":
            yield from self._read_zip(source, "" if is_explicit else f"{source.id}/")
        elif source.suffix == ".xml":
            yield from read_xml(source, context)
        elif source.suffix in (".xlsx", ".xlsm"):
            from clinrel.datasets_scripts.formats.workbooks import read_workbook

            yield from read_workbook(source, context)
        elif source.suffix == ".parquet":
            from clinrel.datasets_scripts.formats.parquet import read_parquet

            yield from read_parquet(source, context)
        else:
            start, chunks = peek_lines(iter_text_chunks(source, self._options.encoding))
            if "json" in source.suffix or (not source.suffix and re.match(r'(\[\s*)?\{\s*"', start)):
                yield from read_json(source, start, strip_bom(chunks), context)
            elif source.suffix == ".pubtator" or (source.suffix in ("", ".txt") and is_pubtator(start)):
                yield from read_pubtator(source, strip_bom(chunks), context)
            elif source.suffix not in ("", ".txt") or self._text_files_are_tables:
                yield from read_csv(source, strip_bom(chunks), context)
            else:  # a .txt file keeps its BOM, as in Brat
                text = read_text(chunks if source.suffix else strip_bom(chunks), self._options.encoding)
                yield {"id": source.id, "text": text}

    def _read_brat(self, text: Source, standoff: Source, entry: ManifestEntry | None) -> ReadResults:
        contents, encoding = [], self._options.encoding
        for source in (text, standoff) if self._options.labels else (text,):
            try:
                contents.append(read_text(iter_text_chunks(source, encoding), encoding))
            except _READ_ERRORS as error:
                yield self._convert_error(source, error)
                return
        if self._options.labels:
            yield from parse_brat(standoff._replace(id=text.id), contents[1], contents[0], entry, self._context.report)
        else:
            yield {"id": text.id, "text": contents[0]}

    def _read_zip(self, source: Source, id_prefix: str) -> ReadResults:
        with source.open() as stream, open_zip(stream, self._options.encoding) as archive:
            members = list_zip_members(archive, source.location, id_prefix, self._counts)
            if not members:
                raise UnreadableError(f"the zip contains no supported file ({_SUFFIX_LIST})")
            names = {PurePosixPath(name.replace("\\", "/")): name for name in archive.namelist() if MANIFEST in name}

            def read_entries(directory: PurePosixPath) -> Iterator[ManifestEntry]:
                if name := names.get(directory / MANIFEST):
                    with archive.open(name) as lines:
                        yield from parse_manifest(lines)

            manifests, deferred_count = ManifestIndex(read_entries), len(self._deferred_pages or [])
            standoffs = {path.with_suffix(""): path for path in members if path.suffix.lower() == ".ann"}
            text_stems = {path.with_suffix("") for path in members if path.suffix.lower() == ".txt"}
            for path, member in ((path, member) for path, sources in members.items() for member in sources):
                if member.suffix == ".txt" and (standoff := standoffs.get(path.with_suffix(""))):
                    yield from self._read_brat(member, members[standoff][-1], manifests.find_entry(standoff))
                elif member.suffix == ".zip":
                    yield member.create_issue(None, "a nested zip is not read; extract the outer archive")
                elif member.suffix != ".ann":
                    yield from self._read_source(member, is_explicit=False)
                elif path.with_suffix("") not in text_stems:
                    yield _create_missing_text_issue(member)
            yield from self._read_deferred_pages(deferred_count)


_READ_ERRORS = (UnreadableError, UnicodeError, OSError, BadZipFile, EOFError, NotImplementedError, zlib.error)


def _create_source(path: Path, file_id: str) -> Source:
    return Source(str(path), file_id, path.suffix.lower(), partial(_open_binary, path))


def _open_binary(path: Path) -> IO[bytes]:
    return path.open("rb")


def _create_missing_text_issue(standoff: Source) -> ValidationIssue:
    name = f"{Path(standoff.location).stem}.txt"
    return standoff.create_issue(None, f"its text, {name}, is missing; put it in the same directory")

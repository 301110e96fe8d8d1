"""Input files in directories and zip archives, and the state that their readers share."""

import io
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path, PurePath, PurePosixPath
from tempfile import TemporaryFile
from typing import IO, NamedTuple
from zipfile import ZipFile

from clinrel.datasets_scripts.reading import ReadOptions, ReadReport, ValidationIssue
from clinrel.modeling.documents import Document

SUFFIXES = (
    *(".txt", ".ann", ".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".xlsx", ".xlsm"),
    *(".parquet", ".pubtator", ".xml", ".zip"),
)
LABEL_CONFIG_SUFFIX = ".label-config.xml"
MAX_NESTING = 100
MAX_ZIP_RATIO = 200  # text compresses 3 to 20 times
ZIP_BYTES_AT_ANY_RATIO = 100_000_000

type ReadResults = Iterator[Document | ValidationIssue]


class UnreadableError(Exception):
    """The rest of a file cannot be read."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class Source(NamedTuple):
    """A file on disk, a member of a zip, or standard input."""

    location: str  # for messages
    id: str
    suffix: str  # in lower case
    open: Callable[[], IO[bytes]]

    def create_issue(self, line: int | None, message: str) -> ValidationIssue:
        return ValidationIssue(self.location, line, message)


@dataclass
class ReadContext:
    """The state of one `read_documents` call."""

    options: ReadOptions
    report: ReadReport
    # Only the first page of a ClinicalTrials.gov CSV download has a header.
    registry_header: list[str] = field(default_factory=list)
    # The location and `nextPageToken` of each API page. The last page of a download has no token.
    page_tokens: list[tuple[str, str | None]] = field(default_factory=list)


def get_file_id(relative_path: PurePath) -> str:
    return relative_path.with_suffix("").as_posix().encode(errors="backslashreplace").decode()


def is_ignored_file(name: str) -> bool:
    """Return whether `name` is hidden, a lock file, system metadata, or an annotation tool's configuration."""
    return (
        (name.startswith((".", "~$")) and name != "..")
        or name.lower().endswith((".conf", LABEL_CONFIG_SUFFIX))
        or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")
    )


def check_suffix(path: PurePath, counts: Counter[str]) -> bool:
    """Return whether the file type is supported. Count the file if it is not."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        counts[f"files of an unsupported type ({suffix if re.fullmatch('[.][a-z0-9]{1,7}', suffix) else 'other'})"] += 1
    return suffix in SUFFIXES


def walk_directory(directory: Path, ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Yield the files below `directory`, sorted by name. Symbolic links are followed, except in cycles."""
    if (resolved := directory.resolve()) in ancestors:
        return
    for name in sorted(path.name for path in directory.iterdir() if not is_ignored_file(path.name)):
        path = directory / name
        yield from walk_directory(path, (*ancestors, resolved)) if path.is_dir() else [path]


@contextmanager
def open_seekable(source: Source) -> Iterator[IO[bytes]]:
    """Open `source` for random access. A zip member, which every seek would decompress again, is spooled."""
    with source.open() as stream:
        if isinstance(stream, io.BufferedReader) and stream.seekable():
            yield stream
        else:
            with TemporaryFile() as spool:
                shutil.copyfileobj(stream, spool)
                spool.seek(0)
                yield spool


def open_zip(stream: IO[bytes], encoding: str = "utf-8") -> ZipFile:
    """Open an archive. `encoding` applies to the member names that are not flagged as UTF-8."""
    name_encoding = encoding if "a".encode(encoding) == b"a" else "utf-8"  # no archiver writes UTF-16 names
    try:
        archive = ZipFile(stream, metadata_encoding=name_encoding)
    except UnicodeError:
        message = f"its file names are not {name_encoding}; set `encoding`, or extract it and pass the directory"
        raise UnreadableError(message) from None
    # `zipfile` never returns more than a member's declared size.
    total_size = sum(member.file_size for member in archive.infolist())
    if total_size > max(ZIP_BYTES_AT_ANY_RATIO, MAX_ZIP_RATIO * stream.seek(0, io.SEEK_END)):
        raise UnreadableError(f"expands more than {MAX_ZIP_RATIO} times, to {total_size:,} bytes; extract it first")
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise UnreadableError("is encrypted; extract it and pass the directory")
    return archive


def list_zip_members(
    archive: ZipFile, location: str, id_prefix: str, counts: Counter[str]
) -> dict[PurePosixPath, list[Source]]:
    """Return the supported members by path, in the order of the extracted directory. A zip can repeat a path."""
    members: dict[PurePosixPath, list[Source]] = {}
    for member in sorted(archive.infolist(), key=lambda member: re.sub(r"[/\\]", "\0", member.filename)):
        name = member.filename.replace("\\", "/")
        path = PurePosixPath(name.lstrip("/"))
        if not name.endswith("/") and not any(map(is_ignored_file, path.parts)) and check_suffix(path, counts):
            opener = partial(archive.open, member)
            source = Source(f"{location}/{path}", id_prefix + get_file_id(path), path.suffix.lower(), opener)
            members.setdefault(path, []).append(source)
    return members

"""Decoding of bytes to text, in chunks of bounded size."""

import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice, tee

from clinrel.datasets_scripts.formats.sources import Source, UnreadableError
from clinrel.modeling.documents import MAX_DOCUMENT_CHARACTERS

BOM = "\ufeff"
CHUNK_CHARACTERS = 1 << 16
MAX_RECORD_CHARACTERS = 100_000_000  # of a line, a JSON value or an XML file
ENCODING_ERROR = "not {} text; save it as UTF-8, or set `encoding` (gb18030, utf-16, cp1252, ...)"
# An undecodable byte becomes a surrogate, so that it invalidates only its own record.
SURROGATE = re.compile("[\ud800-\udfff]")


def iter_text_chunks(source: Source, encoding: str) -> Iterator[str]:
    """Yield the lines of `source`, long ones in several chunks."""
    with io.TextIOWrapper(source.open(), encoding, errors="surrogateescape", newline="") as stream:
        first = stream.readline(CHUNK_CHARACTERS)
        if "\0" in first[:4] or SURROGATE.match(first):  # the ASCII range of UTF-16 is valid UTF-8
            raise UnreadableError(ENCODING_ERROR.format(encoding))
        yield first
        yield from iter(partial(stream.readline, CHUNK_CHARACTERS), "")


def strip_bom(chunks: Iterator[str]) -> Iterator[str]:
    return chain([next(chunks, "").removeprefix(BOM)], chunks)


def peek_lines(chunks: Iterator[str]) -> tuple[str, Iterator[str]]:
    """Return the first three non-blank lines, which identify a format, and an iterator over all chunks."""
    lookahead, all_chunks = tee(chunks)
    return "".join(islice(filter(str.strip, islice(strip_bom(lookahead), 1000)), 3)).lstrip(), all_chunks


def iter_lines(chunks: Iterable[str]) -> Iterator[str]:
    parts: list[str] = []
    length, line_number = 0, 1
    for chunk in chunks:
        parts.append(chunk)
        length += len(chunk)
        if length > MAX_RECORD_CHARACTERS:
            raise UnreadableError(f"a line is longer than {MAX_RECORD_CHARACTERS:,} characters; split it", line_number)
        if chunk.endswith(("\n", "\r")):
            yield "".join(parts)
            parts, length, line_number = [], 0, line_number + 1
    if length:
        yield "".join(parts)


def read_text(chunks: Iterable[str], encoding: str) -> str:
    """Return the chunks as one document's text."""
    text = io.StringIO(newline="")
    for chunk in chunks:
        if SURROGATE.search(chunk):
            raise UnreadableError(ENCODING_ERROR.format(encoding))
        text.write(chunk)
        if text.tell() > MAX_DOCUMENT_CHARACTERS:
            raise UnreadableError(f"longer than the limit of {MAX_DOCUMENT_CHARACTERS:,} characters; split it")
    return text.getvalue()

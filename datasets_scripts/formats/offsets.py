"""Conversion of annotation offsets to code points. The quoted texts select one convention for a whole document."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from clinrel.datasets_scripts.formats.decoding import BOM
from clinrel.modeling.documents import Span
from clinrel.modeling.parsing import is_equal_ignoring_whitespace

ASTRAL_CHARACTER = "[\U00010000-\U0010ffff]"


class Quote(NamedTuple):
    fragments: list[Span]
    text: str


class OffsetMap:
    """An offset convention: a carriage return that matches `patterns` has length 0, and any other match length 2."""

    def __init__(self, text: str, patterns: Sequence[str], first_offset: int = 0) -> None:
        self.first_offset = first_offset
        self._breakpoints: list[int] = []
        self._shifts = [first_offset]
        for match in re.finditer("|".join(patterns), text) if patterns else ():
            is_doubled = match[0] != "\r"
            self._breakpoints.append(match.start() + self._shifts[-1] + is_doubled)
            self._shifts.append(self._shifts[-1] + (1 if is_doubled else -1))

    def convert_span(self, start: int, end: int) -> Span:
        return self._convert_offset(start), self._convert_offset(end - 1) + 1

    def _convert_offset(self, offset: int) -> int:
        return offset - self._shifts[bisect_right(self._breakpoints, offset)]


def locate_quotes(text: str, quotes: Sequence[Quote]) -> list[list[Span] | str]:
    """Return the fragments of each quote, or an error message, under the convention that matches most quotes."""
    best: list[list[Span] | str] = []
    fewest_errors = len(quotes) + 1
    for offset_map in _iter_offset_maps(text):
        results = [_locate_quote(text, quote, offset_map) for quote in quotes]
        error_count = sum(isinstance(result, str) for result in results)
        if error_count < fewest_errors:
            best, fewest_errors = results, error_count
        if not error_count:
            break
    return best


def trim_span(start: int, end: int, covered_text: str) -> Span:
    """Return the span without the leading and trailing whitespace of `covered_text`."""
    length = len(covered_text)
    return start + length - len(covered_text.lstrip()), end - length + len(covered_text.rstrip())


def _iter_offset_maps(text: str) -> Iterator[OffsetMap]:
    """Yield the identity, then the maps for an added or removed BOM or carriage returns, and for UTF-16 units."""
    line_endings = ["", *(pattern for pattern in (r"\r(?=\n)", r"(?<!\r)\n") if re.search(pattern, text))]
    units = ["", ASTRAL_CHARACTER] if re.search(ASTRAL_CHARACTER, text) else [""]
    for unit, line_ending, first_offset in product(units, line_endings, (0, -1 if text.startswith(BOM) else 1)):
        yield OffsetMap(text, [pattern for pattern in (unit, line_ending) if pattern], first_offset)


def _locate_quote(text: str, quote: Quote, offset_map: OffsetMap) -> list[Span] | str:
    fragments = [offset_map.convert_span(start, end) for start, end in quote.fragments]
    if any(start < 0 or end > len(text) for start, end in fragments):
        return "its offsets lie outside the text"
    # Lengths are compared first, so that a huge span is not copied.
    if sum(end - start for start, end in fragments) <= 2 * len(quote.text) + 100:
        # Brat splits a span at "\n" only, so a fragment can end in the carriage return of a CRLF.
        suffixes = [*["\r\n"] * (len(fragments) - 1), "\r"]
        fragments = [
            (start, start + length)
            for (start, end), suffix in zip(fragments, suffixes, strict=True)
            if (length := len(text[start:end].rstrip(suffix)))
        ]
        for ordered in (fragments, sorted(fragments)):
            actual = " ".join(text[start:end] for start, end in ordered)
            # An end offset that is too large by one is no evidence of a BOM.
            is_shifted = offset_map.first_offset and actual[:1].isspace() and not quote.text[:1].isspace()
            if is_equal_ignoring_whitespace(quote.text, actual) and not is_shifted:
                has_line_break = actual != actual.strip("\r\n")
                return "its offsets include a line break that it does not quote" if has_line_break else fragments
    return "the text at its offsets is not the text that it quotes"


def parse_offset(value: object) -> int:
    """Parse 21, "21" or 21.0, which pandas and spreadsheets produce."""
    return int(str(value).removesuffix(".0"))

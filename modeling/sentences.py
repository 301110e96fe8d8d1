"""Sentence boundaries in English and Chinese, as offsets into the unmodified text."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import pairwise

from .documents import Span

PARAGRAPH_SEPARATOR = "\u2029"  # unlike a newline, never a line wrap

_CLOSERS = r"[\"'”’)\]）】」』]*"
_SENTENCE_END = re.compile(
    rf"[。！？]+{_CLOSERS}"
    rf"|(?P<stop>[.!?]){_CLOSERS}(?=\s+(?:[^\sa-z]|[a-z]+[A-Z]))"
    r"|(?<=[\u3400-\u9fff])[.!?](?!\d)"
)
_LINE = re.compile(r"([^\n\r\u2028\u2029\x0c\x85]*)(?:\r\n|[\n\r\u2028\u2029\x0c\x85]|\Z)")
_UNFINISHED_LINE = re.compile(r"(?:[,，、(（]|\b(?:an|and|as|at|by|for|from|in|of|on|or|the|to|versus|with)|\sa)\Z")
_LOWER_CASE_START = re.compile(r"[a-z]+\b")
_ITEM_START = re.compile(r"[-*•·#【]|\(?(?:\d{1,2}|[a-z]|[ivx]+)[.)、](?!\d)|[^\W\d]{2,12}[:：]")
_FIRST_WORD = re.compile(r"[!-~]*")
_WRAP_WIDTHS = range(20, 133)
_MIN_SUMMARY_LENGTH = 40
_ABBREVIATION = re.compile(
    r"(?:\b(?i:e\.g|i\.e|vs|al|approx|ca|cf|dr|drs|prof|mr|mrs|st|fig|inc|ltd|jr|sr|gov|sen|rep|gen|lt|col|mt|ft"
    r"|jan|feb|aug|sept|oct|nov|dec)|\bNo|\bMs|\bCo|\b[a-zA-Z]\.[a-zA-Z]|(?<![^\n])[ \t]*\d{1,2}"
    r"|(?<![^\s(])(?<!itamin )(?<!epatitis )(?<!roup )(?<!ype )(?<!hase )(?<!rm )[A-Z])\Z"
)
_MAX_ABBREVIATION_LENGTH = 8


def split_sentences(text: str, keep_whole: Iterable[Span] = ()) -> list[Span]:
    """Return the sentence spans of `text`, without surrounding whitespace. No span of `keep_whole` is split.

    >>> split_sentences("Fever, e.g. 39.5. No cough.\\n头痛。")
    [(0, 17), (18, 27), (28, 31)]
    """
    stops = {match.end() for match in _SENTENCE_END.finditer(text) if not _is_abbreviation_period(text, match)}
    boundaries = sorted(stops.union(find_hard_line_breaks(text)))
    forbidden = {
        boundary
        for start, end in keep_whole
        for boundary in boundaries[bisect_right(boundaries, start) : bisect_left(boundaries, end)]
    }
    boundaries = [boundary for boundary in boundaries if boundary not in forbidden]
    sentences = []
    for start, end in zip([0, *boundaries], [*boundaries, len(text)], strict=True):
        segment = text[start:end]
        if stripped := segment.strip():
            start += len(segment) - len(segment.lstrip())
            sentences.append((start, start + len(stripped)))
    return sentences


def find_sentence_index(sentences: Sequence[Span], offset: int) -> int:
    """Return the index of the sentence that contains `offset`, or else of the preceding sentence."""
    return max(bisect_right(sentences, offset, key=lambda sentence: sentence[0]) - 1, 0)


def expand_to_sentences(sentences: Sequence[Span], span: Span) -> Span:
    """Extend `span` to sentence boundaries."""
    if not sentences:
        return span
    first, last = (
        sentences[find_sentence_index(sentences, span[0])],
        sentences[find_sentence_index(sentences, span[1] - 1)],
    )
    return min(first[0], span[0]), max(last[1], span[1])


def find_hard_line_breaks(text: str) -> list[int]:
    """Return the line breaks that end a title, a list item or a paragraph, as opposed to wrapping a sentence."""
    lines = [(match[1].rstrip(), match.end()) for match in _LINE.finditer(text)]
    width = max(len(line) for line, _ in lines)
    hard: list[int] = []
    full: list[int] = []
    for (line, end), (following, _) in pairwise(lines):
        following = following.lstrip()
        is_title = end == lines[0][1] and _is_title(line, following)
        if (
            not line
            or not following
            or is_title
            or text[end - 1] == PARAGRAPH_SEPARATOR
            or _ITEM_START.match(following)
        ):
            hard.append(end)
        elif not (_LOWER_CASE_START.match(following) or _UNFINISHED_LINE.search(line[-10:])):
            # A line is full if the next word would hardly have fitted on it.
            is_full = len(line) + len(_FIRST_WORD.findall(following[:width])[0]) >= 0.9 * width
            (full if is_full else hard).append(end)
    soft = len(lines) - 1 - len(hard)
    is_wrapped = width in _WRAP_WIDTHS and soft >= max(2, sum(bool(line) for line, _ in lines) / 3)
    return hard if is_wrapped else hard + full


def _is_abbreviation_period(text: str, match: re.Match[str]) -> bool:
    stop = match.start()
    return match["stop"] == "." and bool(_ABBREVIATION.search(text, max(stop - _MAX_ABBREVIATION_LENGTH, 0), stop))


def _is_title(line: str, following: str) -> bool:
    """Return whether the first line is a title: by its case, or because the next line shows that it is not wrapped."""
    if len(following) > _WRAP_WIDTHS[-1] or len(line) > _WRAP_WIDTHS[-1]:
        return True
    if _UNFINISHED_LINE.search(line[-10:]):
        return False
    had_room = len(line) + len(_FIRST_WORD.findall(following)[0]) < 0.75 * len(following)
    return (had_room and len(following) >= _MIN_SUMMARY_LENGTH) or (
        _is_title_case(line) and not _is_title_case(following)
    )


def _is_title_case(line: str) -> bool:
    words = re.findall(r"(?<!\S)[A-Za-z]{4,}", line)
    return len(words) > 1 and sum(word[0].isupper() for word in words) > 0.75 * len(words)

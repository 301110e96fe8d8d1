"""Word segmentation. The models tag words, which do not depend on the tokenizer, so no entity ends in a subword."""

import re
from enum import IntEnum, auto
from functools import lru_cache

from .documents import Span

# Scripts that put no space between words: Thai, kana, Han and Hangul. Each of their characters is a word.
UNSPACED = r"\u0e00-\u0e7f\u3005-\u3007\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff\U00020000-\U0003ffff"
_MARKS = r"\u0300-\u036f\u1ab0-\u1aff\u1dc0-\u1dff\u20d0-\u20ff\ufe00-\ufe0f\U000e0100-\U000e01ef"
_INVISIBLE = r"\x00-\x08\x0e-\x1f\x7f-\x9f\xad\u200b-\u200f\u202a-\u202e\u2060-\u2064\ufeff"
_LETTER = rf"[^\W_{UNSPACED}]"
# The length is capped so that any word fits a window.
_WORD = re.compile(
    rf"{_LETTER}(?:{_LETTER}|[{_MARKS}]|[{_INVISIBLE}](?={_LETTER})){{0,47}}|[^\s{_INVISIBLE}][{_MARKS}]{{0,8}}"
)


class Shape(IntEnum):
    """Orthographic word classes. An uncased encoder loses them, and they distinguish drug names and acronyms."""

    LOWER = 0
    TITLE = auto()
    UPPER = auto()
    MIXED_CASE = auto()
    DIGITS = auto()
    LETTERS_AND_DIGITS = auto()
    CASELESS = auto()
    CLAUSE_BREAK = auto()
    OTHER = auto()


def split_words(text: str, sentence: Span) -> list[Span]:
    return [match.span() for match in _WORD.finditer(text, *sentence)]


def compute_word_shapes(text: str, words: list[Span]) -> list[int]:
    """Return each word's `Shape`, plus `len(Shape)` if no whitespace precedes the word."""
    previous_ends, offset = [-1] + [end for _, end in words], len(Shape)
    return [
        _classify_shape(text[start:end]) + (offset if start == previous_end else 0)
        for (start, end), previous_end in zip(words, previous_ends, strict=False)
    ]


@lru_cache(maxsize=8192)
def _classify_shape(word: str) -> int:
    if word.isdigit():
        return Shape.DIGITS
    if not word[0].isalnum():
        return Shape.CLAUSE_BREAK if word in ",;:，；：" else Shape.OTHER
    if any(character.isdigit() for character in word):
        return Shape.LETTERS_AND_DIGITS
    if word.islower():
        return Shape.LOWER
    if word.isupper():
        return Shape.UPPER
    if word.istitle():
        return Shape.TITLE
    return Shape.CASELESS if word.lower() == word else Shape.MIXED_CASE

"""The signs, numbers, negations and antonyms that similarity must never bridge."""

import re
from collections.abc import Sequence
from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from clinrel.linking.names import normalize_word

_ANTONYM_GROUPS = (
    "acute chronic; left right; upper lower; high low; early late; primary secondary; benign malignant; "
    "anterior posterior; superior inferior; proximal distal; medial lateral; internal external; central peripheral; "
    "male female; men women; dominant recessive; systolic diastolic; reduced preserved; increased decreased; "
    "elevated lowered; gain loss; agonist antagonist; sensitive resistant; major minor; large small; open closed; "
    "wet dry; congenital acquired; unilateral bilateral; afferent efferent; abduction adduction; "
    "active latent; autologous allogeneic; alpha beta gamma delta kappa lambda; with without"
)
_ANTONYM_GROUP = {
    normalize_word(word): index for index, group in enumerate(_ANTONYM_GROUPS.split("; ")) for word in group.split()
}
# These are often implied, so one name may omit them. Each is the only one of its group, which keeps opposites apart.
_NEUTRAL_WHEN_UNMATCHED = frozenset(map(normalize_word, ["with", "loss", "malignant", "acquired", "acute"]))
_CHINESE_ANTONYMS = re.findall("..", "高低上下左右前后内外急慢阴阳良恶亢减增减多少寒热虚实溏秘")
_CHINESE_NEGATIONS = [{character} for character in "不无非"]
_NEGATIONS = frozenset({"no", "non", "not", "anti", "pre", "post"})
_SIGNS = frozenset("+−<>≤≥±")
_OPPOSITE_PREFIX = re.compile(
    r"(hyper|hypo|micro|macro|intra|extra|inter|tachy|brady|endo|exo|pre|post|supra|infra|sub|poly|olig|mono|over|under"
    r"|non|un|anti|dys|an?|i[nmr]|de|dis|pseudo)"
)
_POLAR_PREFIX = re.compile(r"(?:hyper|hypo|non(?!e)|un(?!i|der)|tachy|brady)(?=.{4})")
_MIN_ROOT_LENGTH = 4


class Contrast(IntEnum):
    NONE = 0
    ONE_SIDED = 1  # one name has a sign, number, negation or antonym that the other lacks
    OPPOSITE = 2


class _Markers(NamedTuple):
    signs: frozenset[tuple[str, str]]  # with the preceding token
    numbers: frozenset[str]  # and single letters, as in hepatitis B
    antonyms: tuple[str, ...]
    negations: frozenset[str]


def compare_contrasts(first: tuple[str, ...], second: tuple[str, ...]) -> Contrast:
    """Compare two names, given as tokens that `normalize_word` has normalised.

    >>> compare_contrasts(("type", "1", "diabet"), ("type", "2", "diabet")).name
    'OPPOSITE'
    """
    left, right = _find_markers(first), _find_markers(second)
    only_first, only_second = set(first).difference(second), set(second).difference(first)
    other_roots = {root for word in only_second for root in _get_roots(word)}
    if any(not other_roots.isdisjoint(_get_roots(word)) for word in only_first):
        return Contrast.OPPOSITE
    if any(_are_chinese_opposites(word, other) for word in only_first if not word.isascii() for other in only_second):
        return Contrast.OPPOSITE
    if left == right:
        return Contrast.NONE
    if (
        (left.signs - right.signs and right.signs - left.signs)
        or (left.numbers - right.numbers and right.numbers - left.numbers)
        or {"hyper", "hypo"} <= left.negations ^ right.negations
        or _is_reversed(left.antonyms, right.antonyms)
    ):
        return Contrast.OPPOSITE
    if left.negations != right.negations and set(first) - left.negations == set(second) - right.negations:
        return Contrast.OPPOSITE
    has_unmatched_antonym = (set(left.antonyms) ^ set(right.antonyms)) - _NEUTRAL_WHEN_UNMATCHED
    is_one_sided = (left.signs, left.numbers, left.negations) != (right.signs, right.numbers, right.negations)
    return Contrast.ONE_SIDED if is_one_sided or has_unmatched_antonym else Contrast.NONE


def _are_chinese_opposites(word: str, other: str) -> bool:
    difference = set(word) ^ set(other)
    return any(set(pair) <= difference for pair in _CHINESE_ANTONYMS) or difference in _CHINESE_NEGATIONS


@lru_cache(maxsize=1 << 16)
def _get_roots(word: str) -> tuple[str, ...]:
    """Return keys that two different words share only if they are antonyms, or one root under opposite prefixes."""
    suffixes = (word[end:] for end in range(1, 7) if _OPPOSITE_PREFIX.fullmatch(word, 0, end))
    group = [f"<{_ANTONYM_GROUP[word]}>"] if word in _ANTONYM_GROUP else []
    return word, *(suffix for suffix in suffixes if len(suffix) >= _MIN_ROOT_LENGTH), *group


@lru_cache(maxsize=1 << 16)
def _find_markers(tokens: tuple[str, ...]) -> _Markers:
    prefixes = (match[0] for token in tokens if (match := _POLAR_PREFIX.match(token)))
    return _Markers(
        frozenset(pair for pair in zip(("", *tokens), tokens, strict=False) if pair[1] in _SIGNS),
        frozenset(token for token in tokens if token[0].isdigit() or (len(token) == 1 and "a" <= token <= "z")),
        tuple(token for token in tokens if token in _ANTONYM_GROUP),
        frozenset((*_NEGATIONS.intersection(tokens), *prefixes)),
    )


def _is_reversed(first: Sequence[str], second: Sequence[str]) -> bool:
    """Detect "left-to-right shunt" against "right-to-left shunt"."""
    return len(set(first)) == 2 and first == second[::-1] and len({_ANTONYM_GROUP[word] for word in first}) == 1

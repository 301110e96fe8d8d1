"""Abbreviation definitions in a text: "hydroxychloroquine (HCQ)" and "HCQ (hydroxychloroquine)"."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from clinrel.linking.names import CHINESE_CHARACTER, STOP_WORDS, get_spelling_key, normalize_name, tokenize_name
from clinrel.modeling.documents import Entity, get_extent

_BRACKET = re.compile(
    r"[™®]?\s{0,3}[(（\[]\s{0,3}(?:(?:以下)?简称[:：]?)?[\"“]?"
    r"(?P<inside>[^()（）\[\];；,，\"“”]{2,100}?)[\"”]?\s{0,3}[)）\];；,，]"
)
_MAX_SHORT_FORM_LENGTH = 12
_MAX_LONG_FORM_LENGTH = 150


class Definition(NamedTuple):
    type: str
    short: str
    long: str
    start: int


class DefinitionTable:
    """The definitions of one document, by short form."""

    def __init__(self, definitions: Iterable[Definition]) -> None:
        self._definitions: dict[str, list[Definition]] = defaultdict(list)
        for definition in sorted(definitions, key=lambda definition: definition.start):
            self._definitions[get_spelling_key(definition.short)].append(definition)

    def get_long_form(self, short: str, offset: int) -> str | None:
        """Return the last definition of `short` before `offset`, or else the first: a title precedes definitions."""
        if not (definitions := self._definitions.get(get_spelling_key(short))):
            return None
        index = bisect_right(definitions, offset, key=lambda definition: definition.start)
        return definitions[max(index - 1, 0)].long


def find_definitions(text: str, entities: Sequence[Entity]) -> Iterator[Definition]:
    """Yield the definitions whose short form or long form is an entity, in text order."""
    by_span = {get_extent(entity): entity for entity in entities}
    by_end = {span[1]: by_span[span] for span in sorted(by_span, reverse=True)}  # the longest entity is kept
    for bracket in _BRACKET.finditer(text):
        outer = by_end.get(bracket.start()) or by_end.get(bracket.start() + 1)
        inner = by_span.get(bracket.span("inside"))
        if enclosing := by_end.get(bracket.end()):  # one entity that contains both forms
            before = normalize_name(text[get_extent(enclosing)[0] : bracket.start()])
        else:
            before = normalize_name(outer["text"]) if outer else ""
        if not (entity := enclosing or outer or inner):
            continue
        inside = normalize_name(bracket["inside"])
        same_type = bool(outer and inner and outer["type"] == inner["type"])
        preceding_words = _get_preceding_words(text, bracket.start())
        start = min(get_extent(entity)[0], bracket.start())
        if is_abbreviation(inside, before, same_type):
            yield Definition(entity["type"], inside, before, start)
        elif (inner or enclosing or _match_initials(before, inside.split()) == inside) and is_abbreviation(
            short := before or "".join(preceding_words[-1:]), inside, same_type
        ):
            yield Definition(entity["type"], short, inside, start)
        elif inner and (long := _match_initials(inside, preceding_words)):
            yield Definition(inner["type"], inside, long, start)


def find_unlabelled_definitions(text: str) -> Iterator[Definition]:
    """Yield the definitions that `text` gives regardless of entities, by the rule of Schwartz and Hearst."""
    for bracket in _BRACKET.finditer(text):
        short = normalize_name(bracket["inside"])
        if not is_short_form(short) and (len(short) > 4 or short.islower()):
            continue
        preceding_words = _get_preceding_words(text, bracket.start())
        for count in range(1, min(len(short) + 5, 2 * len(short)) + 1):
            long = " ".join(preceding_words[-count:])
            if (part := find_abbreviated_suffix(short, long)) and is_abbreviation(short, part, same_type=True):
                yield Definition("", short, part, bracket.start() - len(long) - 1)
                break


def find_abbreviated_suffix(short: str, long: str) -> str | None:
    """Return the longest suffix of `long` that starts with the first letter of `short` and has the others in order.

    >>> find_abbreviated_suffix("NO", "inhaled nitric oxide")
    'nitric oxide'
    """
    return next(_iter_abbreviated_suffixes(short, long), None)


def find_general_meaning(short: str, long: str) -> str | None:
    """Return the part of `long` that `short` can mean in other documents: each of its words contributes a letter.

    >>> find_general_meaning("MBC", "HER2-positive metastatic breast cancer")
    'metastatic breast cancer'
    >>> find_general_meaning("HF", "heart failure with reduced ejection fraction")
    """
    if CHINESE_CHARACTER.search(long):
        return long
    letters = Counter(get_spelling_key(short))
    for suffix in _iter_abbreviated_suffixes(short, long):
        # The numbers that are skipped are years and parts of names, as in COVID-19.
        tokens = [t for t in tokenize_name(suffix) if t not in STOP_WORDS and not (t.isdigit() and len(t) > 1)]
        if Counter(token[0] for token in tokens if token != "type") <= letters:
            return long if long.removesuffix(suffix).lower() == "type " else suffix
    return None


def is_abbreviation(short: str, long: str, same_type: bool) -> bool:
    """Return whether `short` abbreviates `long`. `same_type` says that both are entities of one type."""
    if not 2 <= len(short) <= _MAX_SHORT_FORM_LENGTH or len(long) > _MAX_LONG_FORM_LENGTH:
        return False
    if CHINESE_CHARACTER.search(long):  # there are no letters to compare with "COPD", so the types must agree
        if CHINESE_CHARACTER.search(short):
            return same_type and short not in long and bool(find_abbreviated_suffix(short, long))
        return same_type and is_short_form(short)
    # "severe ARDS (ARDS)" is no definition.
    is_repeated = f" {' '.join(tokenize_name(short))} " in f" {' '.join(tokenize_name(long))} "
    is_shorter = len(get_spelling_key(short)) < len(get_spelling_key(long))
    has_shape = is_short_form(short) or (same_type and len(short) <= 4)
    return has_shape and is_shorter and not is_repeated and bool(find_abbreviated_suffix(short, long))


def is_short_form(name: str) -> bool:
    """Return whether `name` has the shape of an abbreviation."""
    return len(name) <= _MAX_SHORT_FORM_LENGTH and name.count(" ") <= 1 and sum(map(str.isupper, name)) >= 2


def _iter_abbreviated_suffixes(short: str, long: str) -> Iterator[str]:
    letters = "".join(filter(str.isalnum, get_spelling_key(short)))
    for word in re.finditer(r"\w+", long):
        if get_spelling_key(word[0])[:1] == letters[:1]:
            remaining = iter(get_spelling_key(long[word.start() :]))
            if all(letter in remaining for letter in letters):
                yield long[word.start() :]


def _get_preceding_words(text: str, offset: int) -> list[str]:
    return text[max(offset - _MAX_LONG_FORM_LENGTH, 0) : offset].split()


def _match_initials(short: str, preceding_words: Sequence[str]) -> str | None:
    """Return the last `preceding_words` if `short` is their initials, or abbreviates the last word alone."""
    for count in range(1, len(short) + 3):
        long = normalize_name(" ".join(preceding_words[-count:]))
        initials = {
            "".join(token if token.isdigit() else token[:1] for token in tokenize_name(long) if token not in skipped)
            for skipped in ((), STOP_WORDS)
        }
        is_one_word = count == 1 and find_abbreviated_suffix(short, long) == long
        if (is_one_word or get_spelling_key(short) in initials) and is_abbreviation(short, long, same_type=False):
            return long
    return None

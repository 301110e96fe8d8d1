"""The queries for a mention: with its document's abbreviations expanded, and split if it is composite."""

import re
from collections.abc import Sequence
from enum import IntEnum
from itertools import islice, pairwise
from typing import NamedTuple

from clinrel.linking.abbreviations import (
    DefinitionTable,
    find_definitions,
    find_general_meaning,
    find_unlabelled_definitions,
    is_abbreviation,
    is_short_form,
)
from clinrel.linking.names import get_spelling_key, normalize_name
from clinrel.linking.synonyms import SynonymTable
from clinrel.modeling.documents import Entity, get_extent

_BRACKETED = re.compile(r"\s*[(（\[]\s*([^()（）\[\]]+?)\s*(?:[)）\]]|$)")
_WORD = re.compile(r"[^\s,;()]+")
_REPEATED_WORD = re.compile(r"\b([a-z]{5,}) \1$")  # from "HUS syndrome"
_ANION = re.compile(r"(?:(?:di)?sodium )?([a-z]{4,})ate(?: sodium)?", re.IGNORECASE)  # listed under its acid
_CONJUNCTION = re.compile(r",? (?:and ?/ ?or|and|or|plus|&|\+)\s|(?<=[a-z]{3}) ?[/+] ?(?=[a-z]{3})", re.IGNORECASE)
_MAX_PARTS = 6
_MAX_SHARED_WORDS = 4
_MAX_SEARCHED_MENTIONS = 100


class Source(IntEnum):
    """How a variant derives from its mention."""

    MENTION = 0
    GUESSED_LONG_FORM = 1  # what it may stand for, such as another mention of its document
    SHORT_FORM = 2  # the abbreviation itself, although the document defines it
    LAST_RESORT = 3  # the mention, paired with a name that retrieval does not normally return


type Query = tuple[tuple[str, Source], ...]


class DocumentContext:
    """The abbreviations of one document."""

    def __init__(self, text: str, entities: Sequence[Entity], synonyms: SynonymTable) -> None:
        self._synonyms = synonyms
        # "myotonic dystrophy (DM)" defines DM, although the letters do not match.
        self._adjacent_long_forms: dict[str, str] = {}
        for outer, inner in pairwise(sorted(entities, key=get_extent)):
            end, start = get_extent(outer)[1], get_extent(inner)[0]
            if outer["type"] == inner["type"] and 0 < start - end <= 3 and text[end:start].strip() in ("(", "["):
                self._adjacent_long_forms.setdefault(inner["text"], normalize_name(outer["text"]))
        unlabelled = (item for item in find_unlabelled_definitions(text) if item.short not in self._adjacent_long_forms)
        self._tables = [DefinitionTable(find_definitions(text, entities)), DefinitionTable(unlabelled)]
        names = dict.fromkeys(normalize_name(entity["text"]) for entity in entities)
        self._long_mentions = list(islice((name for name in names if not is_short_form(name)), _MAX_SEARCHED_MENTIONS))

    def create_query(self, entity: Entity) -> Query:
        """Return the variants of the entity's text. The first is the most likely meaning."""
        mention, offset = normalize_name(entity["text"]), get_extent(entity)[0]
        variants = {}
        if long_form := self._get_long_form(mention, offset):
            variants[self._expand_words(long_form, offset)] = Source.MENTION
            variants.setdefault(mention, Source.SHORT_FORM)
        else:
            variants[self._expand_words(mention, offset)] = Source.MENTION
            variants.setdefault(mention, Source.SHORT_FORM)
            if is_short_form(mention) or len(mention) <= 4:
                for long_form in self._guess_long_forms(mention):
                    variants.setdefault(long_form, Source.GUESSED_LONG_FORM)
        if anion := _ANION.fullmatch(next(iter(variants))):
            variants.setdefault(f"{anion[1]}ic acid", Source.GUESSED_LONG_FORM)
        variants.setdefault(self._synonyms.rewrite_name(entity["type"], next(iter(variants))), Source.MENTION)
        return tuple(variants.items())

    def _get_long_form(self, short: str, offset: int) -> str | None:
        return next(filter(None, (table.get_long_form(short, offset) for table in self._tables)), None)

    def _expand_words(self, name: str, offset: int) -> str:
        """Remove a bracketed definition from `name`, and expand the defined abbreviations among its words."""

        def remove_definition(match: re.Match[str]) -> str:
            return "" if match.start() and self._get_long_form(match[1], offset) else match[0]

        def expand_word(word: str) -> str:
            if word.islower():
                return word
            if long_form := self._get_long_form(word, offset):
                return word if get_spelling_key(long_form) in get_spelling_key(name) else long_form
            return "-".join(map(expand_word, word.split("-"))) if "-" in word else word

        name = _BRACKETED.sub(remove_definition, name)
        return _REPEATED_WORD.sub(r"\1", _WORD.sub(lambda match: expand_word(match[0]), name))

    def _guess_long_forms(self, short: str) -> list[str]:
        if adjacent := self._adjacent_long_forms.get(short):
            return [] if is_short_form(adjacent) else [adjacent]  # "COVID-19 (BREATHE)" names a trial
        initial = short[:1].lower()
        names = (name for name in self._long_mentions if name[:1].lower() == initial and len(name) > len(short))
        return list(islice((name for name in names if _is_possible_long_form(short, name)), 3))


def _is_possible_long_form(short: str, name: str) -> bool:
    return find_general_meaning(short, name) == name and is_abbreviation(short, name, same_type=True)


class Part(NamedTuple):
    """One conjunct of a composite mention."""

    text: str
    completions: tuple[str, ...]  # with the words that it may share with the first or last conjunct


def split_composite(mention: str) -> list[Part]:
    """Return the conjuncts of `mention`, or an empty list if it has no conjunction.

    >>> split_composite("breast and ovarian cancer")[0]
    Part(text='breast', completions=('breast cancer',))
    """
    if len(conjuncts := _CONJUNCTION.split(mention)) < 2:
        return []
    texts = [text.strip() for conjunct in conjuncts for text in conjunct.split(", ") if text.strip()]
    if not 2 <= len(texts) <= _MAX_PARTS:
        return []
    first_words, last_words = texts[0].split(), texts[-1].split()
    prefixes = [" ".join(first_words[:end]) for end in range(1, len(first_words))][:_MAX_SHARED_WORDS]
    suffixes = [" ".join(last_words[start:]) for start in range(1, len(last_words))][:_MAX_SHARED_WORDS]
    parts = []
    for index, text in enumerate(texts):
        stem = re.sub(r"(?<=[a-z]{3})-$", "", text)  # a suspended hyphen, as in "insulin- and diet-treated diabetes"
        completions = [f"{stem} {suffix}" for suffix in suffixes if index < len(texts) - 1]
        completions += [f"{prefix} {text}" for prefix in prefixes if index > 0]
        parts.append(Part(text, tuple(completions)))
    return parts

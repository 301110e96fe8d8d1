"""Clustering of mentions by name, across a corpus."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from clinrel.linking.abbreviations import (
    Definition,
    DefinitionTable,
    find_abbreviated_suffix,
    find_definitions,
    find_general_meaning,
    is_short_form,
)
from clinrel.linking.contrasts import compare_contrasts
from clinrel.linking.names import (
    are_spelling_variants,
    get_name_variants,
    get_spelling_key,
    get_variant_bucket,
    is_drug_type,
    normalize_name,
    normalize_word,
    tokenize_name,
)
from clinrel.linking.synonyms import SynonymTable
from clinrel.modeling.documents import Entity, get_extent

type NameKey = tuple[str, str]  # an entity type and a spelling key

LOCAL_DEFINITION_RULE = "abbreviation in its document"
GLOBAL_DEFINITION_RULE = "abbreviation in other documents"
FULL_NAME_RULE = "full name in its document"

# A few definitions that disagree with very many are outliers, not a second meaning.
_DEFINITIONS_FOR_FIRST_OUTLIER = 5
_DEFINITIONS_PER_FURTHER_OUTLIER = 10
# Up to this length, a name in the synonym table is an abbreviation that a document may redefine.
_MAX_REDEFINABLE_LENGTH = 4
# If a long form starts with more words than this that its abbreviation skips, they are a span error.
_MAX_SKIPPED_WORDS = 2
_COMBINATION = re.compile(r"[/+,&]| (?:and|or|plus|with) ")


class Mention(NamedTuple):
    type: str
    text: str
    name: str  # `text`, or the long form if `text` contains its own definition
    long_form: str | None  # its definition in its document
    full_name: str | None  # the only drug in its document whose last word it is


def read_mentions(text: str, entities: Sequence[Entity]) -> tuple[dict[str, Mention], set[Definition]]:
    """Return the mentions of a document by entity id, and the abbreviations that it defines."""
    definitions = list(find_definitions(text, entities))
    table = DefinitionTable(definitions)
    self_defining = {
        get_spelling_key(f"{first} {second}"): long
        for _, short, long, _ in definitions
        for first, second in ((short, long), (long, short))
    }
    full_names = _find_full_drug_names(entities)
    mentions = {}
    for entity in entities:
        surface = normalize_name(entity["text"])
        name = self_defining.get(get_spelling_key(surface), surface)
        long_form = table.get_long_form(name, get_extent(entity)[0])
        full_name = full_names.get((entity["type"], name.lower()))
        mentions[entity["id"]] = Mention(normalize_name(entity["type"]), surface, name, long_form, full_name)
    return mentions, {definition._replace(start=0) for definition in definitions}


def _find_full_drug_names(entities: Sequence[Entity]) -> dict[tuple[str, str], str]:
    """Map type and last word to a drug: "plasma" to "convalescent plasma", unless "frozen plasma" occurs too."""
    names_by_last_word: dict[tuple[str, str], set[str]] = defaultdict(set)
    for entity in entities:
        name = normalize_name(entity["text"]).lower()
        if is_drug_type(entity["type"]) and " " in name and not _COMBINATION.search(name):
            names_by_last_word[entity["type"], name.rpartition(" ")[2]].add(name)
    shortest = {key: min(names, key=len) for key, names in names_by_last_word.items()}
    return {
        key: name
        for key, name in shortest.items()
        if all(other.endswith(f" {name}") for other in names_by_last_word[key] - {name})
        and not _has_contrast(name, key[1])
    }


def _has_contrast(first: str, second: str) -> bool:
    return bool(compare_contrasts(*(tuple(map(normalize_word, tokenize_name(name))) for name in (first, second))))


class NameMerger:
    """A forest of names. Each rule gives a name a parent, and a mention's cluster is the root of its name."""

    def __init__(
        self, mention_counts: Mapping[Mention, int], definitions: Counter[Definition], synonyms: SynonymTable
    ) -> None:
        """`definitions` counts the documents that give each definition."""
        self._synonyms = synonyms
        self._get_key = cache(lambda entity_type, name: (entity_type, synonyms.get_key(entity_type, name)))
        self._parents: dict[NameKey, tuple[NameKey, str]] = {}
        self._spelling_keys: set[NameKey] = set()  # the keys that differ from their parent only in spelling
        self.ambiguous_meanings: dict[NameKey, list[str]] = {}

        counts: Counter[tuple[str, str]] = Counter()
        for mention, count in mention_counts.items():
            counts[mention.type, mention.name] += count
            if mention.long_form:  # a definition applies in its document to mentions of any type
                counts[mention.type, mention.long_form] += 0
        long_forms: dict[NameKey, Counter[tuple[str, str]]] = defaultdict(Counter)
        for (entity_type, short, long, _), count in definitions.items():
            suffix = find_abbreviated_suffix(short, long) or long
            counts[entity_type, long] += 0
            counts[entity_type, suffix if long.count(" ") - suffix.count(" ") > _MAX_SKIPPED_WORDS else long] += 0
            if self._is_definable(entity_type, short):
                long_forms[self._get_key(entity_type, short)][short, long] += count
        self._spellings: dict[NameKey, str] = {}
        self._counts: Counter[NameKey] = Counter()
        for entity_type, name in sorted(counts, key=lambda item: (-counts[item], item)):
            self._spellings.setdefault(self._get_key(entity_type, name), name)
            self._counts[self._get_key(entity_type, name)] += counts[entity_type, name]
        self._attested_keys = set(self._spellings)

        for key, name in self._spellings.items():
            for base_form, rule in get_name_variants(key[0], name):
                if (target := self._get_key(key[0], base_form)) in self._spellings or self._is_in_table(target):
                    self._set_parent(key, target, rule, is_spelling=rule == "plural")
        for short_key in sorted(long_forms):
            self._merge_long_forms(short_key[0], long_forms[short_key])
        self._name_keys = self._select_name_keys()
        for short_key in sorted(long_forms):
            self._expand_in_all_documents(short_key, long_forms[short_key])
        self._cluster_counts: Counter[NameKey] = Counter()
        for key, count in self._counts.items():
            self._cluster_counts[self._find_root(key)] += count

    def resolve_mention(self, mention: Mention) -> tuple[NameKey, list[str]]:
        """Return the cluster of `mention`, and the rules that apply."""
        entity_type, name, rules = mention.type, mention.name, []
        if mention.long_form and self._is_definable(entity_type, name):
            name = self._get_local_meaning(entity_type, name, mention.long_form)
            rules.append(LOCAL_DEFINITION_RULE)
        elif mention.full_name and self._is_more_frequent(entity_type, mention.full_name, name):
            name = mention.full_name
            rules.append(FULL_NAME_RULE)
        key = self._get_key(entity_type, name)
        if key[1] != get_spelling_key(name):
            rules.append("synonym table")
        while key in self._parents:
            key, rule = self._parents[key]
            rules.append(rule)
        return key, rules

    def find_cluster(self, entity_type: str, name: str) -> NameKey:
        """Return the cluster of `name` outside any document."""
        return self._find_root(self._get_key(entity_type, name))

    def get_cluster_name(self, key: NameKey) -> str:
        """Return the synonym table's name for a cluster, or else the most frequent spelling of its base form."""
        return self._synonyms.get_preferred_name(*key) or self._spellings[self._name_keys.get(key, key)]

    def _select_name_keys(self) -> dict[NameKey, NameKey]:
        name_keys: dict[NameKey, NameKey] = {}
        for key in sorted(self._spelling_keys):
            root = key
            while root in self._spelling_keys:
                root = self._parents[root][0]
            if self._counts[key] > self._counts[name_keys.get(root, root)]:
                name_keys[root] = key
        return name_keys

    def _is_in_table(self, key: NameKey) -> bool:
        return self._synonyms.get_preferred_name(*key) is not None

    def _is_definable(self, entity_type: str, short: str) -> bool:
        key = get_spelling_key(short)
        return len(key) <= _MAX_REDEFINABLE_LENGTH or not self._is_in_table((entity_type, key))

    def _is_more_frequent(self, entity_type: str, name: str, other: str) -> bool:
        """Distinguish a drug's usual name (convalescent plasma) from an occasional qualifier (oral ivermectin)."""
        first, second = (self._cluster_counts[self.find_cluster(entity_type, text)] for text in (name, other))
        return first > second

    def _find_root(self, key: NameKey) -> NameKey:
        while key in self._parents:
            key = self._parents[key][0]
        return key

    def _set_parent(self, key: NameKey, parent: NameKey, rule: str, is_spelling: bool = False) -> None:
        if key not in self._parents and not self._is_in_table(key) and self._find_root(parent) != key:
            self._parents[key] = parent, rule
            if is_spelling:
                self._spelling_keys.add(key)

    def _get_local_meaning(self, entity_type: str, short: str, long: str) -> str:
        """In "inhaled nitric oxide (NO)", NO is nitric oxide if the corpus has that name and no contrast is lost."""
        suffix = find_abbreviated_suffix(short, long) or long
        is_attested = self._get_key(entity_type, suffix) in self._attested_keys
        return suffix if is_attested and not _has_contrast(long, suffix) else long

    def _merge_long_forms(self, entity_type: str, definitions: Counter[tuple[str, str]]) -> None:
        """Merge long forms of one abbreviation that differ only in spelling, or in a leading name of the table."""
        for short, long in sorted(definitions):
            remainder = entity_type, self._synonyms.get_key_without_prefix(entity_type, long)
            name = self._spellings.get(remainder, "")
            if find_abbreviated_suffix(short, name) and not is_short_form(name):
                self._set_parent(self.find_cluster(entity_type, long), remainder, "same abbreviation")
        clusters = {
            self.find_cluster(entity_type, self._get_local_meaning(entity_type, *definition))
            for definition in definitions
        }
        buckets: dict[tuple[str, ...], list[tuple[NameKey, str]]] = defaultdict(list)
        for key in sorted(clusters, key=lambda key: (-self._counts[key], key)):
            name = self._synonyms.get_preferred_name(*key) or self._spellings[key]
            bucket = buckets[get_variant_bucket(name)]
            if target := next((other for other, spelling in bucket if are_spelling_variants(name, spelling)), None):
                self._set_parent(key, target, "same abbreviation", is_spelling=True)
            else:
                bucket.append((key, name))

    def _expand_in_all_documents(self, short_key: NameKey, definitions: Counter[tuple[str, str]]) -> None:
        entity_type = short_key[0]
        counts: Counter[NameKey] = Counter()
        general_keys = set()
        for (short, long), count in sorted(definitions.items()):
            general_meaning = self._find_general_meaning(entity_type, short, long)
            self._spellings.setdefault(self._get_key(entity_type, general_meaning or long), general_meaning or long)
            counts[key := self.find_cluster(entity_type, general_meaning or long)] += count
            if general_meaning:
                general_keys.add(key)
        meanings = sorted(counts, key=lambda key: (-counts[key], key))
        outlier_count = counts.total() - counts[meanings[0]]
        required_count = _DEFINITIONS_FOR_FIRST_OUTLIER + _DEFINITIONS_PER_FURTHER_OUTLIER * (outlier_count - 1)
        if meanings[0] in general_keys and counts[meanings[0]] >= required_count:
            self._set_parent(short_key, meanings[0], GLOBAL_DEFINITION_RULE)
        else:
            self.ambiguous_meanings[short_key] = [self.get_cluster_name(key) for key in meanings]

    def _find_general_meaning(self, entity_type: str, short: str, long: str) -> str | None:
        """Try the cluster's name first, in which a misspelling or a leading table name no longer occurs."""
        names: Iterable[str] = (self.get_cluster_name(self.find_cluster(entity_type, long)), long)
        return next(filter(None, (find_general_meaning(short, name) for name in names)), None)

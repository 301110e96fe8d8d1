"""Candidate retrieval from a vocabulary and from linked examples."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

from clinrel.linking.contrasts import Contrast, compare_contrasts
from clinrel.linking.match_forms import MatchForm, create_match_form, get_bag_key, get_substance_tokens
from clinrel.linking.name_index import NameIndex
from clinrel.linking.names import CHINESE_CHARACTER
from clinrel.linking.queries import Query, Source, split_composite
from clinrel.linking.vocabulary_index import INEXACT, SYNONYM, VocabularyIndex
from clinrel.linking.word_statistics import WordStatistics

_VOCABULARY_CANDIDATES = 14
_EXAMPLE_CANDIDATES = 8
# A mention is composite if this fraction of its examples is. With a conjunction, a minority suffices.
_MIN_COMPOSITE_FRACTION = 0.6
_MIN_CONJUNCTION_FRACTION = 0.4
_LAST_RESORT_CANDIDATES = 100
_MAX_LAST_RESORT_CHARACTERS = 100
_MAX_EDITED_TOKENS = 8
_MAX_QUERY_TOKENS = 40  # comparison is quadratic, so a longer mention gets only exact matches


class Candidate(NamedTuple):
    """A variant of a mention, paired with a name of a concept."""

    query_form: MatchForm
    source: Source
    name_form: MatchForm
    name_kind: int
    example_count: int  # 0 for a name of the vocabulary
    concept_index: int
    contrast: Contrast
    is_exact: bool


type _Search = tuple[list[Candidate], MatchForm, Source]  # with the list that receives the candidates


class Retriever:
    """Finds the candidates of queries in one vocabulary. Opposites are never candidates."""

    def __init__(
        self, index: VocabularyIndex, words: WordStatistics, examples: Iterable[tuple[str, Sequence[str]]] = ()
    ) -> None:
        """`examples` holds mention texts, each with its concept identifiers."""
        self.index, self._words = index, words
        self.unknown_identifiers: set[str] = set()
        self.concept_example_counts: Counter[int] = Counter()
        links: dict[tuple[str, ...], Counter[tuple[int, ...]]] = defaultdict(Counter)
        forms: dict[tuple[str, ...], MatchForm] = {}
        for text, identifiers in examples:
            matches = {identifier: index.find_concepts(identifier) for identifier in identifiers}
            self.unknown_identifiers.update(identifier for identifier in matches if not matches[identifier])
            if concepts := tuple(dict.fromkeys(found[0] for found in matches.values() if found)):
                form = create_match_form(text)
                links[forms.setdefault(form.tokens, form).tokens][concepts] += 1
                self.concept_example_counts.update(concepts)
        self._composites: dict[tuple[str, ...], tuple[tuple[int, ...], float]] = {}
        for tokens, counts in links.items():
            composites = Counter({concepts: count for concepts, count in counts.items() if len(concepts) > 1})
            if composites:
                self._composites[tokens] = composites.most_common(1)[0][0], composites.total() / counts.total()
        self._examples = [
            (forms[tokens], concepts[0], count)
            for tokens, counts in links.items()
            for concepts, count in counts.items()
            if len(concepts) == 1
        ]
        serialized = [NameIndex.serialize_form(form) for form, _, _ in self._examples]
        self._example_names = (
            NameIndex(NameIndex.build_arrays(serialized, [0, len(serialized)])) if serialized else None
        )

    def get_composite_example(self, text: str) -> tuple[int, ...]:
        """Return the concepts of `text` if the examples often link it to several."""
        concepts, fraction = self._composites.get(create_match_form(text).tokens, ((), 0.0))
        min_fraction = _MIN_CONJUNCTION_FRACTION if concepts and split_composite(text) else _MIN_COMPOSITE_FRACTION
        return concepts if fraction >= min_fraction else ()

    def find_candidates(
        self, queries: Sequence[Query], entity_type: str | None, exhaustive: bool = False
    ) -> list[list[Candidate]]:
        """Return the candidates of each query. Unless `exhaustive`, an exact match makes the search unnecessary."""
        results = [self._find_exact(query, entity_type) for query in queries]
        pending = [
            (result, create_match_form(text), source)
            for query, result in zip(queries, results, strict=True)
            if exhaustive or not is_conclusive(result)
            for text, source in query
            # Chinese names are too short for similarity: one character turns 高血压 into 低血压.
            if source != Source.SHORT_FORM and not CHINESE_CHARACTER.search(text)
        ]
        if pending := [item for item in pending if len(item[1].tokens) <= _MAX_QUERY_TOKENS]:
            self._add_similar(pending, entity_type)
        if pending := [
            (result, create_match_form(query[0][0][:_MAX_LAST_RESORT_CHARACTERS]), Source.LAST_RESORT)
            for query, result in zip(queries, results, strict=True)
            if not result
        ]:
            self._add_last_resort(pending, entity_type)
        return results

    def _add_last_resort(self, pending: Sequence[_Search], entity_type: str | None) -> None:
        """Search further, and then take any name that is not an opposite, so that threshold 0 has a candidate."""
        shards = self.index.select_shards(entity_type)
        names = self.index.names.find_similar([form for _, form, _ in pending], shards, _LAST_RESORT_CANDIDATES)
        default_names = self.index.names.list_names(shards, _LAST_RESORT_CANDIDATES)
        for (result, form, source), name_indices in zip(pending, names, strict=True):
            result += islice(self._create_candidates(form, source, name_indices + default_names, [], entity_type), 2)

    def _add_similar(self, pending: Sequence[_Search], entity_type: str | None) -> None:
        forms = [form for _, form, _ in pending]
        names = self.index.names.find_similar(forms, self.index.select_shards(entity_type), _VOCABULARY_CANDIDATES)
        examples: list[list[int]] = [[] for _ in forms]
        if self._example_names:
            examples = self._example_names.find_similar(forms, [0], _EXAMPLE_CANDIDATES)
        for (result, form, source), name_indices, example_indices in zip(pending, names, examples, strict=True):
            bags = [get_substance_tokens(form), *self._edit_tokens(form.tokens)]
            name_indices += self.index.names.find_token_bags(bags)
            example_indices += self._example_names.find_token_bags(bags) if self._example_names else []
            candidates = self._create_candidates(form, source, name_indices, example_indices, entity_type)
            result += [candidate for candidate in candidates if not candidate.is_exact]

    def _find_exact(self, query: Query, entity_type: str | None) -> list[Candidate]:
        candidates: list[Candidate] = []
        for text, source in query:
            form = create_match_form(text)
            example_indices = self._example_names.find_exact(form) if self._example_names else []
            name_indices = self.index.names.find_exact(form)
            candidates += self._create_candidates(form, source, name_indices, example_indices, entity_type)
        return candidates

    def _edit_tokens(self, tokens: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
        """Yield the bags that n-grams tend to miss: a word replaced by a synonym, a word deleted, or only the head."""
        if len(tokens) <= _MAX_EDITED_TOKENS:
            for index, token in enumerate(tokens):
                others = tokens[:index] + tokens[index + 1 :]
                yield from (others, tokens[index + 1 :])
                for substitute in self._words.list_substitutes(token):
                    yield from ((*others, substitute), (*others[1:], substitute))

    def _create_candidates(
        self,
        form: MatchForm,
        source: Source,
        name_indices: list[int],
        example_indices: list[int],
        entity_type: str | None,
    ) -> Iterator[Candidate]:
        index, bag_key = self.index, get_bag_key(form.tokens)
        names = (
            (index.names.get_form(name_index), index.name_concepts[name_index], 0, index.name_kinds[name_index])
            for name_index in dict.fromkeys(name_indices)
        )
        examples = ((*self._examples[example_index], SYNONYM) for example_index in dict.fromkeys(example_indices))
        seen = set()
        for name_form, concept_index, example_count, kind in chain(examples, names):
            name_bag_key = get_bag_key(name_form.tokens)
            if not index.has_type(concept_index, entity_type) or (concept_index, name_bag_key, example_count) in seen:
                continue
            is_identical = name_form.spelling_key == form.spelling_key
            is_exact = is_identical or name_bag_key == bag_key
            contrast = Contrast.NONE if is_identical else compare_contrasts(form.tokens, name_form.tokens)
            if contrast != Contrast.OPPOSITE and not is_exact:
                # A neutral synonym of "type 1 diabetes" is no match for "type 2 diabetes" either.
                preferred_tokens = index.get_concept(concept_index).preferred_form.tokens
                if contrast and compare_contrasts(form.tokens, preferred_tokens) == Contrast.OPPOSITE:
                    continue
            if contrast != Contrast.OPPOSITE:
                seen.add((concept_index, name_bag_key, example_count))
                yield Candidate(form, source, name_form, kind, example_count, concept_index, contrast, is_exact)


def is_conclusive(candidates: Iterable[Candidate]) -> bool:
    """Return whether the mention itself, not only a guess at its meaning, matches an exact name."""
    return any(item.is_exact and item.source == Source.MENTION and item.name_kind != INEXACT for item in candidates)

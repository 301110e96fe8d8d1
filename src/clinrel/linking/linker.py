"""Entity linking: from documents to documents whose entities have `concepts`."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from math import exp
from statistics import fmean
from typing import NamedTuple, Self

from clinrel.linking.entity_types import KNOWN_TYPES, SIBLING_TYPES, get_canonical_type
from clinrel.linking.examples import find_unlisted_links, list_example_mentions, read_examples
from clinrel.linking.match_forms import create_match_form
from clinrel.linking.names import CHINESE_CHARACTER
from clinrel.linking.options import DEFAULT_THRESHOLD
from clinrel.linking.queries import DocumentContext, Query, Source, split_composite
from clinrel.linking.ranking import RankedConcept, load_ranker
from clinrel.linking.retrieval import Retriever
from clinrel.linking.synonyms import SynonymTable
from clinrel.linking.terms import add_document_terms
from clinrel.linking.vocabulary_index import load_vocabulary_index
from clinrel.modeling.documents import ClinrelError, Concept, Document, make_entity
from clinrel.utils.hashing import compute_digest
from clinrel.utils.paths import StrPaths, list_paths

logger = logging.getLogger(__name__)

_BATCH_SIZE = 1000
_MAX_CACHED_QUERIES = 50_000
_KEPT_CONCEPTS = 8
_UNSAFE_SCORE_FACTOR = 0.3
_UNIQUE_EXACT_SCORE = 0.95
# A later vocabulary must score this much higher than an earlier one, as must a conjunct without its shared words.
_PREFERENCE_MARGIN = 0.15

type _Request = tuple[Query, str]  # with the canonical entity type


class _Link(NamedTuple):
    score: float
    vocabulary_index: int
    concept_index: int


class EntityLinker:
    """Links entities to the concepts of vocabularies.

    Args:
        vocabulary: One or more vocabulary files, or `"mondo"`, `"hpo"` or `"mesh"` to download one. If several have a
            concept, the first is preferred. Each is indexed on first use, and the index is cached.
        examples: Mentions that are already linked: PubTator, Brat or JSONL paths, or documents.
        threshold: The minimum score of a link. With 0, the best candidate is always returned.

    Attributes:
        fingerprint: A digest of the vocabularies, the examples and the threshold.

    Raises:
        ClinrelError: If `threshold` is out of range, a vocabulary is invalid, or `examples` has no usable link.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("drugs.csv").write_text("id,name,synonyms\\nMESH:C502936,tocilizumab,Actemra\\n")
        >>> linker = EntityLinker("drugs.csv")
        >>> [concept["id"] for concept in linker.link_mention("Actemra", "Drug")]
        ['MESH:C502936']
    """

    def __init__(
        self,
        vocabulary: StrPaths,
        examples: StrPaths | Iterable[Document] = (),
        threshold: float = DEFAULT_THRESHOLD,
    ) -> None:
        if not 0 <= threshold <= 1:
            raise ClinrelError(f"the link threshold must be a number from 0 to 1, not {threshold}")
        if not (paths := list_paths(vocabulary)):
            raise ClinrelError("`vocabulary` must name at least one vocabulary")
        self.threshold = threshold
        self._ranker, self._synonyms = load_ranker(), SynonymTable()
        self._vocabulary, self._examples = paths, read_examples(examples)
        mentions = list_example_mentions(self._examples, self._synonyms)
        self._retrievers = [Retriever(load_vocabulary_index(path), self._ranker.words, mentions) for path in paths]
        if mentions and not any(retriever.concept_example_counts for retriever in self._retrievers):
            raise ClinrelError("no identifier of `examples` is an id or an xref in `vocabulary`")
        if unknown := set.intersection(*(retriever.unknown_identifiers for retriever in self._retrievers)):
            logger.info("%d identifiers of the examples are in no vocabulary", len(unknown))
        prefixes = {retriever.index.get_concept(0).id.partition(":")[0] for retriever in self._retrievers}
        self._unlisted_links = find_unlisted_links(mentions, unknown, prefixes)
        digests = (retriever.index.digest for retriever in self._retrievers)
        self.fingerprint = compute_digest([*digests, repr(mentions), repr(threshold)])
        self._rankings: dict[_Request, dict[int, list[RankedConcept]]] = {}

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        """Another process reopens the cached indices, which are memory-mapped and cannot be pickled."""
        return type(self), (self._vocabulary, self._examples, self.threshold)

    def link_documents(self, documents: Iterable[Document]) -> Iterator[Document]:
        """Link the entities of documents, lazily and in order.

        Args:
            documents: Predictions or labelled documents. They are not modified.

        Returns:
            Copies in which each entity has `concepts`: one link, one per part of a composite mention, or none. A
            Chinese finding is linked by its `term`, and its symptom entity receives the links of its findings.
        """
        for batch in batched(documents, _BATCH_SIZE, strict=False):
            if len(self._rankings) > _MAX_CACHED_QUERIES:
                self._rankings.clear()
            requests = [self._create_requests(document) for document in batch]
            self._rank_requests(request for items in requests for request in items)
            unmatched = (request for items in requests for request in items if not self._has_exact_match(request))
            self._rank_requests(part for request in unmatched for parts in _split_request(request) for part in parts)
            yield from map(self._link_document, batch, requests, strict=True)

    def link_mention(self, text: str, entity_type: str = "") -> list[Concept]:
        """Link one mention without a document.

        Args:
            text: The mention.
            entity_type: Its type. A type that no vocabulary has filters nothing.

        Returns:
            The links that reach the threshold.
        """
        entity = make_entity("T1", entity_type, [(0, len(text))], text)
        (document,) = self.link_documents([{"id": "", "text": text, "entities": [entity]}])
        return document["entities"][0]["concepts"]

    def get_xrefs(self, concept_id: str) -> list[str]:
        """List a concept's cross-references.

        Args:
            concept_id: The id of a link.

        Returns:
            The identifiers that the vocabularies give as its xrefs.
        """
        indices = (retriever.index for retriever in self._retrievers)
        concepts = (index.get_concept(found) for index in indices for found in index.find_concepts(concept_id))
        return [xref for concept in concepts if concept.id == concept_id for xref in concept.xrefs]

    def _create_requests(self, document: Document) -> list[_Request]:
        if not (entities := document.get("entities")):
            return []
        context = DocumentContext(document["text"], entities, self._synonyms)
        return [(context.create_query(entity), get_canonical_type(entity["type"])) for entity in entities]

    def _select_vocabularies(self, entity_type: str) -> dict[int, str | None]:
        """Return the vocabularies to search, each with its type filter."""
        accepted_types = {entity_type, SIBLING_TYPES.get(entity_type)}
        types = [retriever.index.types for retriever in self._retrievers]
        if not any(accepted_types & available for available in types):
            return dict.fromkeys(range(len(types)))
        return dict.fromkeys(range(len(types)), entity_type)

    def _rank_requests(self, requests: Iterable[_Request]) -> None:
        queries_by_type: dict[str, list[Query]] = defaultdict(list)
        for query, entity_type in dict.fromkeys(requests):
            if (query, entity_type) not in self._rankings:
                queries_by_type[entity_type].append(query)
        for entity_type, queries in queries_by_type.items():
            for vocabulary_index, type_filter in self._select_vocabularies(entity_type).items():
                retriever = self._retrievers[vocabulary_index]
                for query, candidates in zip(queries, retriever.find_candidates(queries, type_filter), strict=True):
                    concepts = self._ranker.rank_concepts(candidates, retriever)
                    # A concept of the entity's own type precedes an exact match of its sibling type.
                    typed = [c for c in concepts if entity_type in retriever.index.get_concept(c.concept_index).types]
                    concepts = typed if any(concept.is_exact for concept in typed) else concepts
                    concepts.sort(key=lambda concept: (concept.is_exact, concept.logit), reverse=True)
                    self._rankings.setdefault((query, entity_type), {})[vocabulary_index] = concepts[:_KEPT_CONCEPTS]

    def _has_exact_match(self, request: _Request) -> bool:
        return any(concepts and concepts[0].is_exact for concepts in self._rankings[request].values())

    def _link_document(self, document: Document, requests: Sequence[_Request]) -> Document:
        if "entities" not in document:
            return document
        context = {
            (vocabulary_index, concept.concept_index)
            for request in set(requests)
            for vocabulary_index, concepts in self._rankings[request].items()
            for concept in concepts
            if concept.is_exact
        }
        concepts = {request: self._find_concepts(request, context) for request in set(requests)}
        linked = document.copy()
        linked["entities"] = [
            {**entity, "concepts": [concept.copy() for concept in concepts[request]]}
            for entity, request in zip(document["entities"], requests, strict=True)
        ]
        if "findings" in document:
            self._link_findings(linked)
        return linked

    def _link_findings(self, document: Document) -> None:
        """In Chinese, a symptom entity is only a part of a name (痛 of 头痛), so its findings determine its links."""
        symptom_concepts: dict[str, dict[str, Concept]] = defaultdict(dict)
        document["findings"] = [finding.copy() for finding in document["findings"]]
        if not all(finding.get("term") for finding in document["findings"]):
            for finding, normalized in zip(document["findings"], add_document_terms(document)["findings"], strict=True):
                finding["term"] = finding.get("term") or normalized["term"]
        for finding in document["findings"]:
            if CHINESE_CHARACTER.search(finding["text"]) and finding["entities"]:
                requests = [_create_request(name, "symptom") for name in (finding.get("term"), finding["text"]) if name]
                self._rank_requests(requests)
                links = [link for request in requests if (link := self._find_best_link(request, set()))]
                finding["concepts"] = self._create_concepts(
                    sorted(links, key=lambda link: -min(link.score, _UNIQUE_EXACT_SCORE))[:1]
                )
                symptom_concepts[finding["entities"][0]] |= {item["id"]: item.copy() for item in finding["concepts"]}
        for entity in document["entities"]:
            if entity["id"] in symptom_concepts:
                entity["concepts"] = list(symptom_concepts[entity["id"]].values())

    def _find_concepts(self, request: _Request, context: set[tuple[int, int]]) -> list[Concept]:
        unlisted = self._unlisted_links.get(create_match_form(request[0][0][0]).tokens)
        if unlisted and self.threshold <= _UNIQUE_EXACT_SCORE and not self._has_exact_match(request):
            return [{"id": unlisted[0], "name": unlisted[1], "score": _UNIQUE_EXACT_SCORE}]
        return self._create_concepts(self._select_links(request, context))

    def _select_links(self, request: _Request, context: set[tuple[int, int]]) -> list[_Link]:
        for vocabulary_index, retriever in enumerate(self._retrievers):
            if concept_indices := retriever.get_composite_example(request[0][0][0]):
                return [_Link(_UNIQUE_EXACT_SCORE, vocabulary_index, index) for index in concept_indices]
        whole = self._find_best_link(request, context)
        if not self._has_exact_match(request) and (parts := _split_request(request)):
            links = [self._find_part_link(part, context) for part in parts]
            scores, whole_score = [link.score if link else 0 for link in links], whole.score if whole else 0
            if fmean(scores) > whole_score or min(scores) >= DEFAULT_THRESHOLD:
                return [link for link in links if link]
        return [whole] if whole else []

    def _find_part_link(self, requests: Sequence[_Request], context: set[tuple[int, int]]) -> _Link | None:
        """Choose among the completions of a conjunct, and last the conjunct alone."""
        *completed, alone = (self._find_best_link(request, context) for request in requests)
        best = max(filter(None, completed), key=lambda link: link.score, default=None)
        return alone if not best or (alone and alone.score > best.score + _PREFERENCE_MARGIN) else best

    def _find_best_link(self, request: _Request, context: set[tuple[int, int]]) -> _Link | None:
        links = []
        for vocabulary_index, concepts in self._rankings[request].items():
            if not concepts:
                continue
            has_exact_match = concepts[0].is_exact
            odds = [
                exp(concept.logit + self._ranker.context_bonus)
                if not has_exact_match and (vocabulary_index, concept.concept_index) in context
                else exp(concept.logit)
                for concept in concepts
            ]
            best = concepts[odds.index(max(odds))]
            score = max(odds) / (1 + sum(odds))
            if best.is_exact and sum(concept.is_exact for concept in concepts) == 1:
                score = max(score, _UNIQUE_EXACT_SCORE)
            types = self._retrievers[vocabulary_index].index.get_concept(best.concept_index).types
            # Without a type filter, a drug must not link to the disease that is named after it.
            is_other_type = request[1] in KNOWN_TYPES and bool(types & KNOWN_TYPES) and not best.is_exact
            if best.is_unsafe or (is_other_type and types.isdisjoint({request[1], SIBLING_TYPES.get(request[1])})):
                score *= _UNSAFE_SCORE_FACTOR
            links.append(_Link(score, vocabulary_index, best.concept_index))
        if not links:
            return None
        best_score = max(link.score for link in links)
        min_score = max(best_score - _PREFERENCE_MARGIN, min(best_score, self.threshold))
        return self._prefer_earlier_vocabulary(next(link for link in links if link.score >= min_score))

    def _prefer_earlier_vocabulary(self, link: _Link) -> _Link:
        """Give a concept one identifier, whichever vocabulary has the synonym that matched."""
        concept = self._retrievers[link.vocabulary_index].index.get_concept(link.concept_index)
        for vocabulary_index, retriever in enumerate(self._retrievers[: link.vocabulary_index]):
            if len(found := retriever.index.find_concepts(concept.id)) == 1:
                return _Link(link.score, vocabulary_index, found[0])
        return link

    def _create_concepts(self, links: Iterable[_Link]) -> list[Concept]:
        concepts: dict[str, Concept] = {}
        for link in links:
            if (score := round(link.score, 4)) >= self.threshold:
                concept = self._retrievers[link.vocabulary_index].index.get_concept(link.concept_index)
                concepts.setdefault(concept.id, {"id": concept.id, "name": concept.name, "score": score})
        return list(concepts.values())


def _create_request(text: str, entity_type: str) -> _Request:
    return ((text, Source.MENTION),), entity_type


def _split_request(request: _Request) -> list[list[_Request]]:
    query, entity_type = request
    parts = split_composite(query[0][0])
    return [[_create_request(text, entity_type) for text in (*part.completions, part.text)] for part in parts]

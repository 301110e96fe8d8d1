"""One pass over the documents, which keeps only the mentions, relations and evidence."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from clinrel.graph.assertions import AssertionFilter
from clinrel.graph.trials import Trial, TrialFilter, read_trial
from clinrel.linking.abbreviations import Definition
from clinrel.linking.identifiers import normalize_identifier
from clinrel.linking.merging import Mention, read_mentions
from clinrel.linking.names import normalize_name
from clinrel.modeling.documents import Concept, Document, Relation, get_extent
from clinrel.modeling.parsing import replace_surrogates
from clinrel.modeling.sentences import expand_to_sentences, split_sentences

EXCLUDED_RELATIONS = "relations of an absent, historical, hypothetical or family mention"
FILTERED_DOCUMENTS = "documents that do not match the trial filters"
# Without a limit, a text that has no sentence breaks would be quoted in full for each relation.
_MAX_CONTEXT_CHARACTERS = 500


class Evidence(NamedTuple):
    """One relation that supports an edge. Offsets count code points of the document's text."""

    document: str
    score: float | None
    sentence: str | None
    sentence_start: int
    head_offsets: list[list[int]]
    tail_offsets: list[list[int]]
    trial: Trial | None


class Endpoint(NamedTuple):
    """A mention, with one of its concepts if it is linked."""

    mention: Mention
    concept_id: str | None
    concept_name: str | None
    is_composite: bool
    attribute_labels: frozenset[str]


type Support = list[tuple[int, Evidence]]  # with the document's index, because two files may use one id


@dataclass
class Corpus:
    """The mentions and relations of the selected documents, and the name statistics of all documents."""

    document_count: int = 0
    mention_counts: Counter[Mention] = field(default_factory=Counter)
    definitions: Counter[Definition] = field(default_factory=Counter)
    endpoints: dict[Endpoint, list[int]] = field(default_factory=lambda: defaultdict(list))
    relations: dict[tuple[Endpoint, Endpoint, str], Support] = field(default_factory=lambda: defaultdict(list))
    excluded_counts: Counter[str] = field(default_factory=Counter)


def read_corpus(
    documents: Iterable[Document],
    min_score: float,
    trial_filter: TrialFilter,
    assertions: AssertionFilter,
    include_text: bool,
) -> Corpus:
    """Read `documents` once. Documents that fail `trial_filter` still contribute their abbreviations."""
    corpus = Corpus()
    seen = set()
    for index, document in enumerate(documents):
        # The reader makes a repeated id unique with ~2, ~3, ...
        identity = re.sub(r"(~\d+)+$", "", document["id"]), hash(document["text"])
        if "entities" not in document or identity in seen:
            corpus.excluded_counts["repeated documents" if identity in seen else "unlabelled documents"] += 1
            continue
        seen.add(identity)
        mentions, definitions = read_mentions(document["text"], document["entities"])
        labels = assertions.read_document(document)
        corpus.definitions.update(definitions)
        corpus.mention_counts.update(mentions[entity_id] for entity_id in labels)
        if not trial_filter.matches(trial := read_trial(document)):
            corpus.excluded_counts[FILTERED_DOCUMENTS] += 1
            continue
        corpus.document_count += 1
        endpoints = {
            entity["id"]: _create_endpoints(mentions[entity["id"]], entity.get("concepts", []), labels[entity["id"]])
            for entity in document["entities"]
            if entity["id"] in labels
        }
        for entity_endpoints in endpoints.values():
            for endpoint in entity_endpoints:
                corpus.endpoints[endpoint].append(index)
        _add_relations(corpus, document, index, endpoints, _iter_evidence(document, trial, include_text), min_score)
    _remove_negated(corpus, assertions.get_inferred_labels())
    return corpus


def _get_concept_id(concept: Concept) -> str:
    return normalize_identifier(normalize_name(concept["id"]))


def _create_endpoints(mention: Mention, concepts: list[Concept], labels: frozenset[str]) -> list[Endpoint]:
    names = {_get_concept_id(concept): normalize_name(concept["name"]) for concept in concepts}
    linked = [Endpoint(mention, concept_id, name, len(names) > 1, labels) for concept_id, name in names.items()]
    return linked or [Endpoint(mention, None, None, False, labels)]


def _add_relations(
    corpus: Corpus,
    document: Document,
    index: int,
    endpoints: dict[str, list[Endpoint]],
    relation_evidence: Iterable[tuple[Relation, Evidence]],
    min_score: float,
) -> None:
    # The 痛 of 头身痛 has two concepts. Only that of the finding 头痛 is related to 头.
    finding_concepts: dict[tuple[str, str], set[str]] = defaultdict(set)
    for finding in document.get("findings", []):
        if "concepts" in finding:
            for other_id in finding["entities"][1:]:
                finding_concepts[finding["entities"][0], other_id].update(map(_get_concept_id, finding["concepts"]))

    def select_endpoints(entity_id: str, other_id: str) -> list[Endpoint]:
        if (concept_ids := finding_concepts.get((entity_id, other_id))) is None:
            return endpoints[entity_id]
        unlinked = endpoints[entity_id][0]._replace(concept_id=None, concept_name=None, is_composite=False)
        if selected := [endpoint for endpoint in endpoints[entity_id] if endpoint.concept_id in concept_ids]:
            return selected
        if unlinked not in endpoints[entity_id]:
            corpus.endpoints[unlinked].append(index)
        return [unlinked]

    for relation, evidence in relation_evidence:
        if relation["head"] not in endpoints or relation["tail"] not in endpoints:
            corpus.excluded_counts[EXCLUDED_RELATIONS] += 1
        elif evidence.score is not None and evidence.score < min_score:
            corpus.excluded_counts[f"relations that score under {min_score:g}"] += 1
        else:
            for head in select_endpoints(relation["head"], relation["tail"]):
                for tail in select_endpoints(relation["tail"], relation["head"]):
                    corpus.relations[head, tail, normalize_name(relation["type"])].append((index, evidence))


def _iter_evidence(document: Document, trial: Trial | None, include_text: bool) -> Iterator[tuple[Relation, Evidence]]:
    if not document.get("relations"):
        return
    document_id, text = replace_surrogates(document["id"]), replace_surrogates(document["text"])
    entities = {entity["id"]: entity for entity in document["entities"]}
    sentences = split_sentences(text)
    for relation in document["relations"]:
        head, tail = entities[relation["head"]], entities[relation["tail"]]
        first, last = get_extent(head, tail)
        start, end = expand_to_sentences(sentences, (first, last))
        start, end = max(start, first - _MAX_CONTEXT_CHARACTERS), min(end, last + _MAX_CONTEXT_CHARACTERS)
        sentence = text[start:end] if include_text else None
        score = relation.get("score")
        yield relation, Evidence(document_id, score, sentence, start, head["offsets"], tail["offsets"], trial)


def _remove_negated(corpus: Corpus, negating_labels: set[str]) -> None:
    negated = {endpoint for endpoint in corpus.endpoints if endpoint.attribute_labels & negating_labels}
    for endpoint in negated:
        del corpus.endpoints[endpoint]
    for key in [key for key in corpus.relations if key[0] in negated or key[1] in negated]:
        corpus.excluded_counts[EXCLUDED_RELATIONS] += len(corpus.relations.pop(key))

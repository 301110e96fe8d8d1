"""Fit the linker's word statistics and re-ranker, and write src/clinrel/linking/ranker.json.

    python benchmarks/fit_ranker.py PUBTATOR_DIRECTORY VOCABULARY_DIRECTORY

The directories hold {ncbi_disease,bc5cdr}/train.txt, and medic.tsv.gz and mesh.tsv.gz. No dev or test file is read.
The training queries are the gold mentions, with the other folds as examples and without examples; the same without
their concept, for the "no link" outcome; and held-out and misspelt vocabulary synonyms.
"""

import argparse
import json
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, combinations
from math import log
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from clinrel.datasets_scripts.reader import read_documents
from clinrel.linking.contrasts import Contrast, compare_contrasts
from clinrel.linking.entity_types import get_canonical_type
from clinrel.linking.examples import list_example_mentions
from clinrel.linking.identifiers import get_local_id, normalize_identifier
from clinrel.linking.match_forms import create_match_form
from clinrel.linking.names import get_active_substance
from clinrel.linking.queries import DocumentContext, Query, Source, split_composite
from clinrel.linking.ranking import COEFFICIENTS_PATH, compute_features
from clinrel.linking.retrieval import Candidate, Retriever, is_conclusive
from clinrel.linking.synonyms import SynonymTable
from clinrel.linking.vocabularies import VocabularyEntry, read_vocabulary
from clinrel.linking.vocabulary_index import VocabularyIndex, load_vocabulary_index
from clinrel.linking.word_statistics import WordStatistics
from clinrel.modeling.documents import Document
from clinrel.utils.atomic import open_atomic

TASKS = [("ncbi_disease", "disease", "medic"), ("bc5cdr", "disease", "medic"), ("bc5cdr", "drug", "mesh")]
DRUG_FORMS = ["hydrochloride", "sulfate", "mesylate", "sodium", "tablets", "injection", "therapy", "citrate capsule"]
FOLD_COUNT = 4
SYNONYM_QUERY_COUNT = 2500
NO_LINK_WEIGHT = 0.1
SYNONYM_WEIGHT = 0.3
HIDDEN_SIZE = 48
EPOCH_COUNT = 30
MAX_CANDIDATES = 64


class Sample(NamedTuple):
    features: np.ndarray
    is_gold: list[bool]
    is_in_context: list[bool]
    weight: float


def fit_word_statistics(concepts: Iterable[tuple[str, Sequence[str]]]) -> dict[str, Any]:
    """Count how often deleting or replacing one word of a name gives another name of the same concept."""
    bag_concepts: dict[frozenset[str], set[str]] = defaultdict(set)
    for concept_id, names in concepts:
        for name in names:
            bag_concepts[frozenset(create_match_form(name).tokens)].add(concept_id)
    word_concepts: dict[str, set[str]] = defaultdict(set)
    contexts: dict[str, dict[frozenset[str], set[str]]] = defaultdict(dict)
    words_by_context: dict[tuple[frozenset[str], str], list[str]] = defaultdict(list)
    for bag, concept_ids in bag_concepts.items():
        for word in bag:
            word_concepts[word] |= concept_ids
            if word.isalpha() and len(word) > 2 and 1 < len(bag) <= 5:
                contexts[word][bag - {word}] = concept_ids
                for concept_id in concept_ids:
                    words_by_context[bag - {word}, concept_id].append(word)
    pair_concepts: dict[tuple[str, str], set[str]] = defaultdict(set)
    for (_, concept_id), words in words_by_context.items():
        for pair in combinations(sorted(words), 2):
            pair_concepts[pair].add(concept_id)
    substitutions: dict[str, dict[str, float]] = defaultdict(dict)
    for (word, other), concept_ids in sorted(pair_concepts.items()):
        if len(concept_ids) >= 2 and compare_contrasts((word,), (other,)) != Contrast.OPPOSITE:
            shared = contexts[word].keys() & contexts[other].keys()
            rate = sum(not contexts[word][key].isdisjoint(contexts[other][key]) for key in shared) / (len(shared) + 2)
            if rate >= 0.2:
                substitutions[word][other] = substitutions[other][word] = round(rate, 2)
    deletion_rates = {}
    for word, word_contexts in sorted(contexts.items()):
        matches = [not ids.isdisjoint(bag_concepts[key]) for key, ids in word_contexts.items() if key in bag_concepts]
        if len(matches) >= 4:
            deletion_rates[word] = round((sum(matches) + 0.3) / (len(matches) + 2), 2)
    maximum = log(len(bag_concepts))
    return {
        "weights": {
            word: round(1 - log(len(ids)) / maximum * 1.2, 2)
            for word, ids in sorted(word_concepts.items())
            if len(ids) >= 8
        },
        "deletion_rates": deletion_rates,
        "substitutions": {
            word: dict(sorted(rates.items(), key=lambda item: -item[1]))
            for word, rates in sorted(substitutions.items())
        },
    }


def create_sample(
    candidates: list[Candidate],
    gold: set[int],
    context: set[int],
    weight: float,
    retriever: Retriever,
    words: WordStatistics,
) -> Iterator[Sample]:
    if is_conclusive(candidates):
        candidates, context = [candidate for candidate in candidates if candidate.is_exact], set()
    if candidates := candidates[:MAX_CANDIDATES]:
        features = np.array([compute_features(candidate, retriever, words) for candidate in candidates], np.float32)
        concepts = [candidate.concept_index for candidate in candidates]
        yield Sample(features, [index in gold for index in concepts], [index in context for index in concepts], weight)


def create_corpus_samples(
    documents: Sequence[Document], entity_type: str, retriever: Retriever, words: WordStatistics, weight: float
) -> Iterator[Sample]:
    synonyms, index = SynonymTable(), retriever.index
    mentions: list[Counter[tuple[Query, frozenset[str]]]] = []
    for document in documents:
        context = DocumentContext(document["text"], document["entities"], synonyms)
        mentions.append(
            Counter(
                (context.create_query(entity), frozenset(get_local_id(concept["id"]) for concept in entity["concepts"]))
                for entity in document["entities"]
                if entity.get("concepts") and (get_canonical_type(entity["type"]) == "drug") == (entity_type == "drug")
            )
        )
    queries = list(dict.fromkeys(query for counts in mentions for query, _ in counts))
    results = dict(zip(queries, retriever.find_candidates(queries, entity_type, exhaustive=True), strict=True))
    seen = set()
    for counts in mentions:
        exact = {c.concept_index for query, _ in counts for c in results[query] if is_conclusive([c])}
        for (query, gold_ids), count in counts.items():
            candidates = results[query]
            if len(gold_ids) > 1 and split_composite(query[0][0]):
                continue
            concepts = {candidate.concept_index: index.get_concept(candidate.concept_index) for candidate in candidates}
            gold = {key for key, item in concepts.items() if gold_ids & set(map(get_local_id, (item.id, *item.xrefs)))}
            yield from create_sample(candidates, gold, exact, weight * count**0.5, retriever, words)
            if gold and query not in seen:
                seen.add(query)
                others = [candidate for candidate in candidates if candidate.concept_index not in gold]
                if not is_conclusive(others):
                    yield from create_sample(others, set(), exact, weight * NO_LINK_WEIGHT, retriever, words)


def create_synonym_samples(
    entries: Sequence[VocabularyEntry], index: VocabularyIndex, words: WordStatistics, generator: random.Random
) -> Iterator[Sample]:
    retriever = Retriever(index, words)
    selected = generator.sample([entry for entry in entries if not entry.id.startswith("MESH:C")], SYNONYM_QUERY_COUNT)
    names = [generator.choice([entry.name, *entry.synonyms]) for entry in selected]
    texts = [add_typo(name, generator) if generator.random() < 0.15 else name for name in names]
    results = retriever.find_candidates([((text, Source.MENTION),) for text in texts], None, exhaustive=True)
    for entry, candidates in zip(selected, results, strict=True):
        inexact = [candidate for candidate in candidates if not candidate.is_exact]
        yield from create_sample(inexact, set(index.find_concepts(entry.id)), set(), SYNONYM_WEIGHT, retriever, words)


def create_drug_form_samples(
    entries: Sequence[VocabularyEntry], index: VocabularyIndex, words: WordStatistics, generator: random.Random
) -> Iterator[Sample]:
    """Query descriptors without their salt, and with another salt or a dosage form."""
    retriever = Retriever(index, words)
    drugs = [entry for entry in entries if entry.id.startswith("MESH:D") and "Drug" in entry.types]
    pairs = [(entry, get_active_substance(entry.name.lower())) for entry in drugs]
    pairs = [(entry, text) for entry, text in pairs if text != entry.name.lower()]
    simple_drugs = [entry for entry in drugs if entry.name.isalpha() and entry.name.endswith(("ine", "ol", "ib", "in"))]
    pairs += [(entry, f"{entry.name} {generator.choice(DRUG_FORMS)}") for entry in generator.sample(simple_drugs, 300)]
    results = retriever.find_candidates([((text, Source.MENTION),) for _, text in pairs], "drug")
    for (entry, _), candidates in zip(pairs, results, strict=True):
        if not is_conclusive(candidates):
            yield from create_sample(candidates, set(index.find_concepts(entry.id)), set(), 1.0, retriever, words)


def add_typo(name: str, generator: random.Random) -> str:
    position = generator.randrange(len(name))
    if len(name) < 9 or position < 2 or not name[position - 2 : position + 2].isalpha():
        return name
    before, character, after = name[:position], name[position], name[position + 1 :]
    return before + generator.choice([after, after[:1] + character + after[1:], character + "e" + after])


def fit_network(samples: Sequence[Sample]) -> dict[str, Any]:
    torch.manual_seed(0)
    feature_count = samples[0].features.shape[1]
    layers = [torch.nn.Linear(feature_count, HIDDEN_SIZE), torch.nn.Linear(HIDDEN_SIZE, 1)]
    network = torch.nn.Sequential(layers[0], torch.nn.ReLU(), layers[1])
    context_bonus = torch.nn.Parameter(torch.ones(()))
    optimizer = torch.optim.AdamW([*network.parameters(), context_bonus], lr=0.01, weight_decay=0.05)
    batches = [samples[start : start + 256] for start in range(0, len(samples), 256)]
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.02, total_steps=EPOCH_COUNT * len(batches))
    tensors = [
        (
            torch.from_numpy(np.concatenate([sample.features for sample in batch])),
            torch.tensor([value for sample in batch for value in sample.is_gold]),
            torch.tensor([value for sample in batch for value in sample.is_in_context]),
            torch.tensor([row for row, sample in enumerate(batch) for _ in sample.is_gold]),
            torch.tensor([float(not any(sample.is_gold)) for sample in batch]),
            torch.tensor([sample.weight for sample in batch]),
        )
        for batch in batches
    ]
    for epoch in range(EPOCH_COUNT):
        total_loss = 0.0
        for batch_index in torch.randperm(len(tensors)).tolist():
            features, is_gold, is_in_context, rows, is_unlinked, weights = tensors[batch_index]
            odds = (network(features).squeeze(1) + context_bonus * is_in_context).clamp(-30, 30).exp()
            likelihood = is_unlinked.index_add(0, rows, odds * is_gold) / torch.ones_like(weights).index_add(
                0, rows, odds
            )
            loss = -(likelihood.log() * weights).mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            scheduler.step()
            total_loss += loss.item()
        print(f"epoch {epoch + 1}: loss {total_loss / len(tensors):.4f}")
    return {
        "context_bonus": round(context_bonus.item(), 4),
        "layers": [
            {name: values.detach().double().round(decimals=4).tolist() for name, values in layer.named_parameters()}
            for layer in layers
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pubtator", type=Path)
    parser.add_argument("vocabularies", type=Path)
    args = parser.parse_args()
    generator = random.Random(0)
    paths = {name: args.vocabularies / f"{name}.tsv.gz" for name in ("medic", "mesh")}
    indices = {name: load_vocabulary_index(path) for name, path in paths.items()}
    entries = {name: list(read_vocabulary([path])) for name, path in paths.items()}
    # MeSH's supplementary chemicals are systematic names, whose words say nothing about clinical text.
    concepts = [*entries["medic"], *(entry for entry in entries["mesh"] if entry.id.startswith("MESH:D"))]
    names = [
        (next((xref for xref in entry.xrefs if xref.startswith("MESH:")), entry.id), [entry.name, *entry.synonyms])
        for entry in concepts
    ]
    corpora = {corpus: list(read_documents([args.pubtator / corpus / "train.txt"])) for corpus, _, _ in TASKS}
    mentions = list_example_mentions(chain(*corpora.values()), SynonymTable())
    names += [(normalize_identifier(ids[0]), [text]) for text, ids in mentions if len(ids) == 1]
    statistics = fit_word_statistics(names)
    words = WordStatistics(**statistics)

    samples: list[Sample] = []
    for name, index in indices.items():
        samples += create_synonym_samples(entries[name], index, words, generator)
    samples += create_drug_form_samples(entries["mesh"], indices["mesh"], words, generator)
    for corpus, entity_type, vocabulary in TASKS:
        documents, index = corpora[corpus], indices[vocabulary]
        samples += create_corpus_samples(documents, entity_type, Retriever(index, words), words, 0.5)
        for fold in range(FOLD_COUNT):
            others = [document for position, document in enumerate(documents) if position % FOLD_COUNT != fold]
            retriever = Retriever(index, words, list_example_mentions(others, SynonymTable()))
            samples += create_corpus_samples(documents[fold::FOLD_COUNT], entity_type, retriever, words, 1.0)
    samples += create_corpus_samples(corpora["bc5cdr"], "disease", Retriever(indices["mesh"], words), words, 0.5)
    generator.shuffle(samples)
    with open_atomic(COEFFICIENTS_PATH) as file:
        print(
            json.dumps(fit_network(samples) | {"words": statistics}, ensure_ascii=False, separators=(",", ":")),
            file=file,
        )


if __name__ == "__main__":
    main()

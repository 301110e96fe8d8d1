"""The re-ranker: a small perceptron over features of a mention and a name, with a softmax that includes "no link".

As in BioSyn, it maximises the marginal likelihood of all names of the right concept. benchmarks/fit_ranker.py fits it.
"""

import json
from collections.abc import Sequence
from functools import cache
from math import log, log1p
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rapidfuzz.distance import OSA, Indel

from clinrel.linking.contrasts import Contrast
from clinrel.linking.match_forms import get_bag_key, get_substance_tokens
from clinrel.linking.queries import Source
from clinrel.linking.retrieval import Candidate, Retriever
from clinrel.linking.vocabulary_index import INEXACT, PREFERRED
from clinrel.linking.word_statistics import WordStatistics

COEFFICIENTS_PATH = Path(__file__).with_name("ranker.json")


class RankedConcept(NamedTuple):
    concept_index: int
    logit: float  # relative to "no link"
    is_exact: bool
    is_unsafe: bool  # its only support is a match that must not reach the default threshold


class Ranker:
    def __init__(self, coefficients: dict[str, Any]) -> None:
        self.words = WordStatistics(**coefficients["words"])
        self.context_bonus: float = coefficients["context_bonus"]
        self._layers = [(np.array(layer["weight"]).T, np.array(layer["bias"])) for layer in coefficients["layers"]]

    def rank_concepts(self, candidates: Sequence[Candidate], retriever: Retriever) -> list[RankedConcept]:
        """Return the concepts of `candidates`, each with the log-sum-exp of its names' logits."""
        if not candidates:
            return []
        values = np.array([compute_features(candidate, retriever, self.words) for candidate in candidates])
        for weight, bias in self._layers[:-1]:
            values = np.maximum(values @ weight + bias, 0)
        odds = np.exp(np.clip(values @ self._layers[-1][0] + self._layers[-1][1], -30, 30)).ravel().tolist()
        totals: dict[int, list[float]] = {}
        for candidate, value in zip(candidates, odds, strict=True):
            total = totals.setdefault(candidate.concept_index, [0.0, 0.0, 0.0])
            is_safe = _is_safe(candidate)
            total[0] += value
            total[1] += value * is_safe
            total[2] += is_safe and candidate.is_exact and candidate.source == Source.MENTION
        return [
            RankedConcept(concept_index, log(total), bool(exact_count), not exact_count and safe < total / 3)
            for concept_index, (total, safe, exact_count) in totals.items()
        ]


@cache
def load_ranker() -> Ranker:
    """Return the ranker with the packaged coefficients."""
    return Ranker(json.loads(COEFFICIENTS_PATH.read_text("utf-8")))


def _is_safe(candidate: Candidate) -> bool:
    is_reliable = candidate.source == Source.MENTION or (
        candidate.source == Source.GUESSED_LONG_FORM and candidate.is_exact
    )
    return is_reliable and not candidate.contrast and candidate.name_kind != INEXACT


def compute_features(candidate: Candidate, retriever: Retriever, words: WordStatistics) -> list[float]:
    """Return the ranker's input. No feature depends on the vocabulary's size, so small tables score alike."""
    query, name = candidate.query_form, candidate.name_form
    concept = retriever.index.get_concept(candidate.concept_index)
    query_text, name_text = "".join(query.tokens), "".join(name.tokens)
    preferred_tokens = concept.preferred_form.tokens
    return [
        query.spelling_key == name.spelling_key,
        candidate.is_exact or query_text == name_text,
        "drug" in concept.types and get_substance_tokens(query) == get_substance_tokens(name),
        Indel.normalized_similarity(query_text, name_text),
        Indel.normalized_similarity(get_bag_key(query.tokens), get_bag_key(name.tokens)),
        1 / (1 + OSA.distance(query.spelling_key, name.spelling_key)),
        query_text[:4] == name_text[:4],
        query_text[-3:] == name_text[-3:],
        query_text.endswith(name_text),
        query_text.startswith(name_text),
        query_text in name_text,
        log(len(query_text)) / 3,
        log(len(name_text)) / 3,
        *_measure_coverage(query.tokens, name.tokens, words),
        *_measure_coverage(name.tokens, query.tokens, words),
        sum(token in concept.tokens for token in query.tokens) / len(query.tokens),
        sum(token in query.tokens for token in preferred_tokens) / len(preferred_tokens),
        Indel.normalized_similarity(query_text, "".join(preferred_tokens)),
        log(len(preferred_tokens)),
        query.is_abbreviation,
        name.is_abbreviation,
        candidate.source == Source.GUESSED_LONG_FORM,
        candidate.source == Source.SHORT_FORM,
        candidate.contrast == Contrast.ONE_SIDED,
        candidate.name_kind == PREFERRED,
        candidate.example_count > 0,
        log1p(candidate.example_count) / 2,
        log1p(retriever.concept_example_counts[candidate.concept_index]) / 3,
        candidate.concept_index in retriever.concept_example_counts,
        log1p(len(retriever.concept_example_counts)) / 6,
        log(concept.name_count) / 3,
        "drug" in concept.types,
        concept.id.startswith("MESH:C"),  # a supplementary record
    ]


def _measure_coverage(tokens: tuple[str, ...], others: tuple[str, ...], words: WordStatistics) -> tuple[float, ...]:
    """Describe how well `others` account for `tokens`, with the costs of the words that they lack."""
    total = unmatched = soft_unmatched = total_cost = max_cost = unmatched_count = 0.0
    gaps = []
    for token in tokens:
        weight = words.weights.get(token, 1.0)
        total += weight
        if token in others:
            gaps.append(0.0)
            continue
        gaps.append(gap := 1 - max([words.compare_words(token, other) for other in others]))
        cost = gap * (1 - words.deletion_rates.get(token, 0.15))
        unmatched += weight
        soft_unmatched += weight * gap
        unmatched_count += gap
        total_cost += cost * weight
        max_cost = max(max_cost, cost)
    return (
        *(unmatched / total, soft_unmatched / total, log1p(unmatched_count), log1p(total_cost), max_cost),
        *(gaps[0], gaps[-1], log(len(tokens)), log1p(total)),
    )

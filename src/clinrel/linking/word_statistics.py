"""Word weights and synonyms, learned from vocabulary synonyms by benchmarks/fit_ranker.py."""

from dataclasses import dataclass, field
from functools import lru_cache

from rapidfuzz.distance import Indel

_MAX_SUBSTITUTES = 6
_MIN_COMPARED_LENGTH = 4
_MIN_SHARED_PREFIX = 5


@dataclass
class WordStatistics:
    weights: dict[str, float] = field(default_factory=dict)  # normalised IDF of frequent words; others have 1
    deletion_rates: dict[str, float] = field(default_factory=dict)  # P(same concept | a name lacks the word)
    substitutions: dict[str, dict[str, float]] = field(default_factory=dict)  # P(same concept | word replaced)

    def __post_init__(self) -> None:
        self.compare_words = lru_cache(maxsize=1 << 18)(self._compare_words)

    def list_substitutes(self, word: str) -> list[str]:
        """Return the most likely synonyms of `word`."""
        return list(self.substitutions.get(word, ()))[:_MAX_SUBSTITUTES]

    def _compare_words(self, word: str, other: str) -> float:
        """Return a similarity from 0 to 1, by the learned synonyms or by spelling."""
        similarity = self.substitutions.get(word, {}).get(other, 0.0) ** 0.5
        if min(len(word), len(other)) >= _MIN_COMPARED_LENGTH:
            similarity = max(similarity, (Indel.normalized_similarity(word, other) - 0.6) * 2.2)
            if word[:_MIN_SHARED_PREFIX] == other[:_MIN_SHARED_PREFIX]:
                similarity = max(similarity, 0.4)
        return similarity

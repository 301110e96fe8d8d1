"""A bounded list of the highest-priority distinct documents of a stream."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from clinrel.evaluation.leakage import find_similar_indices, hash_text
from clinrel.modeling.documents import Document


class Candidate(NamedTuple):
    priority: float
    document: Document


class Shortlist:
    """Keeps the `capacity` best documents that do not nearly duplicate a better one, or one of `labeled`.

    Exact duplicates are discarded. The best near-duplicates are kept apart, for a pool with too few distinct documents.
    """

    def __init__(self, capacity: int, labeled: Sequence[Document]) -> None:
        self.capacity, self.labeled = capacity, labeled
        self._buffer: list[Candidate] = []
        self._min_priority = -math.inf

    def add_candidate(self, candidate: Candidate) -> None:
        if candidate.priority > self._min_priority:
            self._buffer.append(candidate)
            if len(self._buffer) >= 3 * self.capacity:
                distinct, similar = self.partition_candidates()
                self._buffer = distinct + similar
                if len(distinct) == self.capacity:
                    self._min_priority = distinct[-1].priority

    def partition_candidates(self) -> tuple[list[Candidate], list[Candidate]]:
        """Return the distinct candidates and the near-duplicates, each by descending priority."""
        unique: dict[str, Candidate] = {}
        for candidate in self._buffer:
            unique.setdefault(hash_text(candidate.document["text"]), candidate)
        candidates = sorted(unique.values(), key=lambda candidate: -candidate.priority)
        documents = [candidate.document for candidate in candidates]
        neighbors: defaultdict[int, set[int]] = defaultdict(set)
        for first, second in find_similar_indices(documents, documents):
            neighbors[min(first, second)].add(max(first, second))
        rejected = {index for _, index in find_similar_indices(self.labeled, documents)}
        distinct, similar = [], []
        for index, candidate in enumerate(candidates):
            if index in rejected:
                similar.append(candidate)
            else:
                distinct.append(candidate)
                rejected |= neighbors[index]
        return distinct[: self.capacity], similar[: self.capacity]

"""Seeded train and dev splits that keep near-duplicates, such as the notes of return visits, together."""

import hashlib
import heapq
import logging
import re
import unicodedata
import zlib
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence

from clinrel.modeling.documents import ClinrelError, Document

logger = logging.getLogger(__name__)

MIN_SIMILARITY = 0.5  # Jaccard similarity of word trigrams
_WORD = re.compile(r"[\u3400-\u9fff]|[^\W\u3400-\u9fff]+")
_MIN_PASSAGE_TRIGRAMS = 30
# A document is compared with a bounded number of others, so time stays linear even if all have one template.
_SKETCH_SIZE, _BUCKET_SIZE, _MAX_CANDIDATES = 24, 16, 8


def split_dev(documents: Sequence[Document], fraction: float, seed: int) -> tuple[list[Document], list[Document]]:
    """Return the train and dev documents, sorted by id. About `fraction` of them, and at least one, are dev."""
    if not 0 < fraction < 1:
        raise ClinrelError(f"the dev fraction must lie between 0 and 1, not {fraction}")
    ordered = sorted(documents, key=lambda document: (document["id"], document["text"]))
    texts = [document["text"] for document in ordered]
    target_count = max(1, min(round(fraction * len(ordered)), len(ordered) - 1))
    links = list(_find_similar_pairs(texts, texts))
    dev: set[int] = set()
    for similarity in (MIN_SIMILARITY, 0.8, 1.0):
        groups = _find_components(len(texts), [(a, b) for a, b, value in links if value >= similarity])
        dev = _sample_groups(
            sorted(groups, key=lambda group: compute_seeded_rank(ordered[group[0]]["id"], seed)), target_count
        )
        if 2 * len(dev) >= target_count:
            break
    if not dev:
        raise ClinrelError("a dev split needs at least two different documents; add more, or set `eval_data`")
    if similarity > MIN_SIMILARITY:
        logger.warning("Most documents resemble each other, so dev resembles train and its scores will be too high")
    return [d for i, d in enumerate(ordered) if i not in dev], [d for i, d in enumerate(ordered) if i in dev]


def find_near_duplicates(a: Sequence[Document], b: Sequence[Document]) -> list[tuple[str, str]]:
    """Return the pairs of ids in `a` and `b` whose texts are near-duplicates, at most a few for each of `b`."""
    pairs = _find_similar_pairs([document["text"] for document in a], [document["text"] for document in b])
    return sorted((a[i]["id"], b[j]["id"]) for i, j, _ in pairs)


def compute_seeded_rank(name: str, seed: int) -> int:
    """Return a pseudorandom rank that is independent of order, platform and Python version."""
    return int.from_bytes(hashlib.sha256(f"{seed}:{name}".encode(errors="replace")).digest()[:8])


def _sample_groups(groups: list[list[int]], target_count: int) -> set[int]:
    if len(groups) < 2:
        return set()
    sampled: set[int] = set()
    for group in groups:
        if len(sampled) + len(group) <= target_count:
            sampled.update(group)
    return sampled if 2 * len(sampled) >= target_count else sampled | _find_smallest_remaining(groups, sampled)


def _find_smallest_remaining(groups: list[list[int]], sampled: set[int]) -> set[int]:
    """Return the smallest unsampled group, unless it is the only one left for training."""
    remaining = sorted((group for group in groups if group[0] not in sampled), key=len)
    return set(remaining[0]) if len(remaining) > 1 else set()


def _find_components(count: int, links: list[tuple[int, int]]) -> list[list[int]]:
    import networkx  # slow to import, and `convert` needs this module only for `compute_seeded_rank`

    graph = networkx.empty_graph(count)
    graph.add_edges_from(links)
    return sorted(map(sorted, networkx.connected_components(graph)))


def _find_similar_pairs(left: list[str], right: list[str]) -> Iterator[tuple[int, int, float]]:
    """Yield indices and similarity. Candidates have a MinHash value in common, and are then compared exactly."""
    buckets: defaultdict[int, deque[int]] = defaultdict(lambda: deque(maxlen=_BUCKET_SIZE))
    left_trigrams = [_hash_trigrams(text) for text in left]
    if left is not right:
        for i, trigrams in enumerate(left_trigrams):
            for key in _compute_sketch(trigrams):
                buckets[key].append(i)
    for j, trigrams in enumerate(left_trigrams if left is right else map(_hash_trigrams, right)):
        sketch = _compute_sketch(trigrams)
        for i, _ in Counter(i for key in sketch for i in buckets[key]).most_common(_MAX_CANDIDATES):
            if (similarity := _compute_similarity(left_trigrams[i], trigrams)) >= MIN_SIMILARITY:
                yield i, j, similarity
        for key in sketch if left is right else ():
            buckets[key].append(j)


def _hash_trigrams(text: str) -> frozenset[int]:
    words = _WORD.findall(unicodedata.normalize("NFKC", text).casefold())
    return frozenset(zlib.crc32(" ".join(words[i : i + 3]).encode()) for i in range(max(len(words) - 2, 1)))


def _compute_sketch(trigrams: frozenset[int]) -> list[int]:
    # The first key is for exact copies, which must be compared even when every other bucket overflows.
    return [-1 - sum(trigrams), *heapq.nsmallest(_SKETCH_SIZE, trigrams)]


def _compute_similarity(a: frozenset[int], b: frozenset[int]) -> float:
    shared, shorter = len(a & b), min(len(a), len(b))
    is_contained = shorter >= _MIN_PASSAGE_TRIGRAMS and shared >= 0.8 * shorter
    return max(shared / (len(a) + len(b) - shared), MIN_SIMILARITY if is_contained else 0)

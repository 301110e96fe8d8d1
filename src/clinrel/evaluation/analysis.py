"""Bootstrap confidence intervals and error analysis."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from clinrel.modeling.documents import Document, Entity, EntityKey, get_entity_key
from clinrel.scoring import Key, RelationKey, count_matches, get_annotation_keys, get_relation_scores, pair_documents

RESAMPLE_COUNT = 1000
_PERCENTILES = (2.5, 97.5)

Row = tuple[str, str | None]  # a kind and a type; the type None is the micro average
Pairing = tuple[Sequence[Document], Sequence[Document]]  # gold and predicted
Intervals = dict[str, tuple[float, float]]  # of precision, recall and f1, where they are defined


class PredictionError(NamedTuple):
    missed: bool  # else it is spurious
    type: str
    head: Entity
    tail: Entity
    score: float | None  # the model's, also for a missed relation that fell below the threshold
    cause: str
    explanation: str
    conflicting_entities: list[Entity]  # the other side's entities that overlap the head or the tail


def bootstrap_intervals(gold: Sequence[Document], predicted: Sequence[Document], seed: int = 0) -> dict[Row, Intervals]:
    """Return 95% intervals from resampling whole documents."""
    intervals: dict[Row, Intervals] = {}
    for row, (expected, found, correct) in _resample_counts(gold, predicted, seed).items():
        intervals[row] = {}
        for name, total in (("precision", found), ("recall", expected), ("f1", (expected + found) / 2)):
            if (defined := total > 0).any():
                low, high = np.percentile(100 * correct[defined] / total[defined], _PERCENTILES)
                intervals[row][name] = float(low), float(high)
    return intervals


def bootstrap_differences(first: Pairing, second: Pairing, seed: int = 0) -> dict[Row, list[float]]:
    """Return the 95% interval of the F1 of `second` minus that of `first`. Both get the same resampled documents."""
    f1_a, f1_b = (
        {
            row: 200 * correct / np.maximum(expected + found, 1)
            for row, (expected, found, correct) in _resample_counts(*pairing, seed).items()
        }
        for pairing in (first, second)
    )
    return {row: np.percentile(f1_b.get(row, 0) - f1_a.get(row, 0), _PERCENTILES).tolist() for row in f1_a | f1_b}


def _resample_counts(gold: Sequence[Document], predicted: Sequence[Document], seed: int) -> dict[Row, np.ndarray]:
    """Return the gold, predicted and correct counts [3, RESAMPLE_COUNT] of each row. One document has no resamples."""
    counts: dict[Row, np.ndarray] = defaultdict(lambda: np.zeros((len(gold), 3)))
    for index, pair in enumerate(pair_documents(gold, predicted)):
        for kind, label, match_counts in count_matches(*pair):
            counts[kind, label][index] += match_counts
            counts[kind, None][index] += match_counts
    if len(gold) < 2 or not counts:
        return {}
    rng, table = np.random.default_rng(seed), np.hstack(list(counts.values()))
    weights = (np.bincount(rng.integers(len(gold), size=len(gold)), minlength=len(gold)) for _ in range(RESAMPLE_COUNT))
    sums = np.array([weight @ table for weight in weights]).T.reshape(len(counts), 3, RESAMPLE_COUNT)
    return dict(zip(counts, sums, strict=True))


def compute_confusion(gold: Sequence[Document], predicted: Sequence[Document], kind: str) -> Counter[Key]:
    """Count (gold type, predicted type) at the same offsets, for `entity` or `relation`. None is no label."""
    counts: Counter[Key] = Counter()
    for pair in pair_documents(gold, predicted):
        expected, found = (get_annotation_keys(document)[kind] for document in pair)
        counts.update((key[0], key[0]) for key in expected & found)
        labels_by_location: dict[Key, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for label, *targets in sorted(expected ^ found):
            location = tuple(targets) if kind == "entity" else tuple(offsets for _, offsets in targets)
            labels_by_location[location][(label, *targets) in found].append(label)
        for gold_label, predicted_label in (
            labels for sides in labels_by_location.values() for labels in zip_longest(*sides)
        ):
            # Equal types here mean a relation with a mistyped entity, which must stay off the diagonal.
            counts.update(
                [(gold_label, None), (None, predicted_label)]
                if gold_label == predicted_label
                else [(gold_label, predicted_label)]
            )
    return counts


def find_prediction_errors(gold: Document, predicted: Document, candidates: Document) -> Iterator[PredictionError]:
    """Yield the missed and the spurious relations of one document, in text order, each with its cause."""
    expected, found, scores = (
        _AnnotationIndex(gold, "The gold"),
        _AnnotationIndex(predicted, "The model"),
        get_relation_scores(candidates),
    )
    for key in sorted(expected.relations ^ found.relations, key=lambda key: (key[1][1], key[2][1], key)):
        missed = key in expected.relations
        source, other = (expected, found) if missed else (found, expected)
        ends = source.entities[key[1]], source.entities[key[2]]
        diagnoses = [other.diagnose_entity(end, missed) for end in ends if get_entity_key(end) not in other.entities]
        diagnoses = diagnoses or [other.diagnose_relation(key, scores.get(key) if missed else None)]
        explanation = " ".join(diagnosis.explanation for diagnosis in diagnoses)
        conflicting_entities = [diagnosis.conflicting for diagnosis in diagnoses if diagnosis.conflicting]
        yield PredictionError(
            missed, key[0], *ends, scores.get(key), diagnoses[0].cause, explanation, conflicting_entities
        )


class _Diagnosis(NamedTuple):
    cause: str
    explanation: str
    conflicting: Entity | None = None


class _AnnotationIndex:
    """The gold or the predicted annotations of a document, indexed to explain why they lack a relation."""

    def __init__(self, document: Document, name: str) -> None:
        self.name = name
        self.entities = {get_entity_key(entity): entity for entity in document.get("entities") or []}
        self.relations = set(get_relation_scores(document))
        self._links = {(head, tail): label for label, head, tail in sorted(self.relations)}
        self._keys_by_offset: dict[int, list[EntityKey]] = defaultdict(list)
        for key in self.entities:
            for offset in _iter_offsets(key):
                self._keys_by_offset[offset].append(key)

    def diagnose_entity(self, entity: Entity, missed: bool) -> _Diagnosis:
        entity_key = get_entity_key(entity)
        overlaps = Counter(key for offset in _iter_offsets(entity_key) for key in self._keys_by_offset.get(offset, ()))
        if not overlaps:
            cause = "entity missed" if missed else "spurious entity"
            return _Diagnosis(cause, f"{self.name} has no entity at “{entity['text']}”.")
        nearest = max(overlaps, key=lambda key: (key[1] == entity_key[1], key[0] == entity_key[0], overlaps[key]))
        conflicting = self.entities[nearest]
        if nearest[1] == entity_key[1]:
            return _Diagnosis(
                "wrong entity type", f"{self.name} has “{conflicting['text']}” as {conflicting['type']}.", conflicting
            )
        return _Diagnosis(
            "wrong bounds", f"{self.name} has “{conflicting['text']}” in place of “{entity['text']}”.", conflicting
        )

    def diagnose_relation(self, key: RelationKey, rejected_score: float | None) -> _Diagnosis:
        label, head, tail = key
        if (head, tail) in self._links:
            return _Diagnosis("wrong relation type", f"{self.name} links the pair by {self._links[head, tail]}.")
        if (label, tail, head) in self.relations:
            return _Diagnosis("wrong direction", f"{self.name} links the pair the other way round.")
        if rejected_score is not None:
            return _Diagnosis(
                "pair not linked", f"{self.name} scores the link {rejected_score:.3f}, below the threshold."
            )
        return _Diagnosis("pair not linked", f"{self.name} has both entities, but no such link.")


def _iter_offsets(key: EntityKey) -> Iterable[int]:
    return (offset for start, end in key[1] for offset in range(start, end))

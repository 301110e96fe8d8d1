"""Strict scores on character offsets. Annotations are compared as sets, so their ids and order are irrelevant."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any

from clinrel.modeling.documents import ClinrelError, Document, Entity, EntityKey, get_entity_key
from clinrel.utils.text_tables import format_table

KINDS = ("entity", "relation", "attribute", "attribute_on_found", "finding")
THRESHOLDS = tuple(step / 20 for step in range(1, 20))
_SMOOTHING_STEPS = 2

RelationKey = tuple[str, EntityKey, EntityKey]
Key = tuple[Any, ...]  # the type, followed by the other fields that must match
Scores = dict[str, dict[str, Any]]  # by kind
ScoreGetter = Callable[[Document], dict[Any, float]]
MatchCounts = tuple[int, int, int]  # gold, predicted, correct


def score_documents(gold: Sequence[Document], predicted: Sequence[Document]) -> Scores:
    """Compute strict precision, recall and F1, micro-averaged and by type.

    Args:
        gold: Labelled documents.
        predicted: One document for each gold document, with the same id and text, in the same order.

    Returns:
        By kind, `precision`, `recall` and `f1` in percent, the counts `gold`, `predicted` and `correct`, and the same
        `by_type`. The kinds are `entity` and `relation`; `attribute` and `attribute_on_found` if either side has
        attributes; and `finding` if the gold documents have findings.

    Raises:
        ClinrelError: If the documents cannot be paired, or a gold document is unlabelled.

    Example:
        >>> entity = {"id": "T1", "type": "Drug", "offsets": [[0, 4]], "text": "Zinc", "attributes": []}
        >>> gold = {"id": "n1", "text": "Zinc for cough", "entities": [entity], "relations": []}
        >>> score_documents([gold], [gold])["entity"]["f1"]
        100.0
    """
    counts: dict[str, dict[str, list[MatchCounts]]] = {kind: defaultdict(list) for kind in KINDS}
    for pair in pair_documents(gold, predicted):
        for kind, label, match_counts in count_matches(*pair):
            counts[kind][label].append(match_counts)
    kinds = ["entity", "relation"]
    if counts["attribute"]:
        kinds += ["attribute", "attribute_on_found"]
    if any("findings" in document for document in gold):
        kinds.append("finding")
    return {
        kind: _summarize_counts(match_counts for rows in counts[kind].values() for match_counts in rows)
        | {"by_type": {label: _summarize_counts(rows) for label, rows in sorted(counts[kind].items())}}
        for kind in kinds
    }


def get_relation_scores(document: Document) -> dict[RelationKey, float]:
    """Return the maximum score of each distinct relation. A missing score is 1."""
    keys = _EntityKeys(document)
    scores: dict[RelationKey, float] = {}
    for relation in document.get("relations") or []:
        key, score = (relation["type"], keys[relation["head"]], keys[relation["tail"]]), relation.get("score")
        scores[key] = max(scores.get(key, 0.0), 1.0 if score is None else score)
    return scores


def get_entity_scores(document: Document) -> dict[EntityKey, float]:
    return {get_entity_key(entity): entity.get("score", 1.0) for entity in document["entities"]}


def compute_score_curve(
    gold: Sequence[Document],
    predicted: Sequence[Document],
    thresholds: Iterable[float],
    get_scores: ScoreGetter = get_relation_scores,
) -> list[dict]:
    """Return the precision, recall and F1 at each threshold, of the annotations that `get_scores` returns."""
    total = 0
    candidates: list[tuple[float, bool]] = []
    for gold_document, predicted_document in pair_documents(gold, predicted):
        expected = get_scores(gold_document)
        total += len(expected)
        candidates += [(score, key in expected) for key, score in get_scores(predicted_document).items()]
    accepted = ([is_correct for score, is_correct in candidates if score >= threshold] for threshold in thresholds)
    return [_summarize_counts([(total, len(outcomes), sum(outcomes))]) for outcomes in accepted]


def find_best_threshold(
    gold: Sequence[Document], predicted: Sequence[Document], get_scores: ScoreGetter = get_relation_scores
) -> float:
    """Return the threshold with the best F1, given predictions that were made at a very low threshold.

    F1 is noisy on a small dev set, so it is smoothed over adjacent thresholds. A tie selects the one nearest to 0.5.
    """
    f1 = [point["f1"] for point in compute_score_curve(gold, predicted, THRESHOLDS, get_scores)]
    padded = [f1[0]] * _SMOOTHING_STEPS + f1 + [f1[-1]] * _SMOOTHING_STEPS
    weights = [_SMOOTHING_STEPS + 1 - abs(step) for step in range(-_SMOOTHING_STEPS, _SMOOTHING_STEPS + 1)]
    smoothed = {
        threshold: fmean(padded[index : index + len(weights)], weights) for index, threshold in enumerate(THRESHOLDS)
    }
    return max(THRESHOLDS, key=lambda threshold: (round(smoothed[threshold], 9), -abs(threshold - 0.5)))


def format_scores(scores: Scores) -> str:
    """Format scores for a terminal.

    Args:
        scores: The result of `score_documents`.

    Returns:
        An aligned table, with a row for each kind and each type.

    Example:
        >>> print(format_scores(score_documents([], [])))
                  precision  recall   f1  gold  predicted  correct
        entity          0.0     0.0  0.0     0          0        0
        relation        0.0     0.0  0.0     0          0        0
    """
    rates, counts = ("precision", "recall", "f1"), ("gold", "predicted", "correct")
    rows = [["", *rates, *counts]]
    for kind, overall in scores.items():
        for label, row in [(kind, overall), *((f"  {name}", row) for name, row in overall["by_type"].items())]:
            rows.append([label, *(f"{row[name]:.1f}" for name in rates), *(str(row[name]) for name in counts)])
    return format_table(rows, right_aligned=range(1, 7))


def pair_documents(gold: Sequence[Document], predicted: Sequence[Document]) -> Iterator[tuple[Document, Document]]:
    """Yield each gold document with its prediction, after checking that they can be compared."""
    remedy = "pass one prediction for each gold document, in the same order"
    if len(gold) != len(predicted):
        raise ClinrelError(f"{len(gold)} gold documents but {len(predicted)} predicted; {remedy}")
    for expected, found in zip(gold, predicted, strict=True):
        if expected["id"] != found["id"]:
            raise ClinrelError(f"gold document {expected['id']!r} is paired with prediction {found['id']!r}; {remedy}")
        if expected["text"] != found["text"]:
            raise ClinrelError(f"document {expected['id']!r}: the texts differ; predict on the unchanged gold text")
        if expected.get("entities") is None:
            raise ClinrelError(f"gold document {expected['id']!r} is unlabelled; label it or exclude it")
        yield expected, found


def count_matches(gold: Document, predicted: Document) -> Iterator[tuple[str, str, MatchCounts]]:
    """Yield the kind, type and match counts of each label in `gold` or `predicted`."""
    expected, found = get_annotation_keys(gold), get_annotation_keys(predicted)
    matched_entities = expected["entity"] & found["entity"]
    for keys in (expected, found):
        keys["attribute_on_found"] = {key for key in keys["attribute"] if key[1] in matched_entities}
    for kind in KINDS:
        sides = expected[kind], found[kind], expected[kind] & found[kind]
        in_gold, in_predicted, in_both = (Counter(key[0] for key in side) for side in sides)
        for label in in_gold | in_predicted:
            yield kind, label, (in_gold[label], in_predicted[label], in_both[label])


def get_annotation_keys(document: Document) -> dict[str, set[Key]]:
    """Return the annotations of `document` by kind, as keys that are equal if the annotations match."""
    keys = _EntityKeys(document)
    return {
        "entity": set(keys.values()),
        "relation": set(get_relation_scores(document)),
        "attribute": {
            (label, keys[entity["id"]])
            for entity in document.get("entities") or []
            for label in get_attribute_labels(entity)
        },
        "finding": {
            (finding["status"], *(keys[name][1] for name in finding["entities"][: 1 if finding["body"] is None else 2]))
            for finding in document.get("findings") or []
        },
    }


def get_attribute_labels(entity: Entity) -> list[str]:
    """Return `Negated` for a flag, and `Certainty=low` for an attribute with a value."""
    attributes = entity.get("attributes") or []
    return [row["name"] if row["value"] == "true" else f"{row['name']}={row['value']}" for row in attributes]


class _EntityKeys(dict[str, EntityKey]):
    def __init__(self, document: Document) -> None:
        super().__init__((entity["id"], get_entity_key(entity)) for entity in document.get("entities") or [])
        self.document_id = document["id"]

    def __missing__(self, entity_id: str) -> EntityKey:
        raise ClinrelError(f"document {self.document_id!r} refers to entity {entity_id!r} but lacks it; add the entity")


def _summarize_counts(counts: Iterable[MatchCounts]) -> dict[str, Any]:
    gold, predicted, correct = map(sum, zip((0, 0, 0), *counts, strict=True))
    return {
        "precision": 100 * correct / (predicted or 1),
        "recall": 100 * correct / (gold or 1),
        "f1": 200 * correct / (gold + predicted or 1),
        "gold": gold,
        "predicted": predicted,
        "correct": correct,
    }

"""Pseudo-labels for self-training: the passages of unlabelled text that a teacher model labels most confidently."""

import logging
import math
from collections.abc import Sequence
from statistics import fmean

from clinrel.evaluation.evaluator import CANDIDATE_THRESHOLD
from clinrel.modeling.documents import Document
from clinrel.modeling.extraction import Extractor
from clinrel.modeling.models import ClinrelModel
from clinrel.training.examples import extract_passage

logger = logging.getLogger(__name__)


def create_pseudo_labels(
    teacher: ClinrelModel, unlabeled: Sequence[Document], labeled: Sequence[Document], fraction: float
) -> list[Document]:
    """Return the most confident `fraction` of the passages of `unlabeled`, with the labels of `teacher`.

    Passages without entities include the teacher's misses, so they are limited to their proportion in `labeled`.
    """
    extractor = Extractor(teacher, threshold=CANDIDATE_THRESHOLD)
    threshold = teacher.config.given_entities_threshold
    predictions = [_filter_relations(document, threshold) for document in extractor(unlabeled)]
    windows = extractor.collator.windows(predictions)
    annotated = [window for window in windows if window.entities]
    annotated.sort(key=lambda window: -fmean(entity["score"] for entity in window.entities))
    del annotated[math.ceil(fraction * len(annotated)) :]
    labeled_windows = extractor.collator.windows(labeled)
    empty_count = sum(not window.entities for window in labeled_windows)
    empty_limit = len(annotated) * empty_count // max(len(labeled_windows) - empty_count, 1)
    selected = annotated + [window for window in windows if not window.entities][:empty_limit]
    logger.info("Self-training on %d of %d model-labelled passages", len(selected), len(windows))
    return [extract_passage(predictions[window.document], window) for window in selected]


def _filter_relations(document: Document, threshold: float) -> Document:
    """Keep every entity, and the relations whose probability reaches `threshold` if their entities are correct.

    A dropped entity would be learned as a negative example, so recall would fall with each round.
    """
    scores = {entity["id"]: entity["score"] for entity in document["entities"]}
    relations = [
        relation
        for relation in document["relations"]
        if relation["score"] >= threshold * scores[relation["head"]] * scores[relation["tail"]]
    ]
    return {**document, "relations": relations}

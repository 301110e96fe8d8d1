"""The evaluation report: scores with intervals, confusions, the precision-recall curve, and each error."""

from collections import Counter
from collections.abc import Container, Sequence
from typing import Any

from clinrel.evaluation.analysis import (
    RESAMPLE_COUNT,
    bootstrap_intervals,
    compute_confusion,
    find_prediction_errors,
)
from clinrel.evaluation.error_records import get_error_filters, iter_error_records
from clinrel.modeling.documents import Document
from clinrel.outputs.pages import write_page
from clinrel.outputs.passages import Viewer
from clinrel.scoring import KINDS, Key, compute_score_curve, score_documents
from clinrel.utils.paths import StrPath

_CURVE_THRESHOLDS = [*(step / 100 for step in range(100)), 0.995, 0.999]


def write_report(
    gold: Sequence[Document],
    candidates: Sequence[Document],
    threshold: float | None,
    path: StrPath,
    predicted: Sequence[Document] | None = None,
    *,
    kinds: Container[str] = KINDS,
    caveats: Sequence[str] = (),
    learning_curve: Sequence[dict[str, Any]] = (),
) -> None:
    """Write the report of a model whose relation threshold is `threshold`; None is for saved predictions.

    `candidates` are its predictions at a very low threshold. Their findings depend on relations that the model would
    reject, so findings are scored only if `predicted`, its predictions at `threshold`, is given too. Only `kinds` are
    shown, below the `caveats`.
    """
    accepted = predicted or [_filter_relations(document, threshold or 0.0) for document in candidates]
    scores = {kind: row for kind, row in score_documents(gold, accepted).items() if kind in kinds}
    if not predicted:
        scores.pop("finding", None)
    thresholds = sorted({*_CURVE_THRESHOLDS, threshold or 0.0})
    points = zip(thresholds, compute_score_curve(gold, candidates, thresholds), strict=True)
    errors = [
        list(find_prediction_errors(*triple)) if "relation" in scores else []
        for triple in zip(gold, accepted, candidates, strict=True)
    ]
    write_page(
        path,
        "clinrel.evaluation",
        "report",
        documents=len(gold),
        threshold=threshold,
        scores=scores,
        caveats=caveats,
        learning_curve=learning_curve,
        intervals=bootstrap_intervals(gold, accepted),
        resamples=RESAMPLE_COUNT,
        curve=[point | {"threshold": at} for at, point in points if point["predicted"]],
        confusions={
            kind: _make_confusion_table(compute_confusion(gold, accepted, kind))
            for kind in ("relation", "entity")
            if kind in scores
        },
        causes=Counter(
            (error.missed, error.cause) for document_errors in errors for error in document_errors
        ).most_common(),
        viewer=Viewer(iter_error_records(gold, accepted, errors, include_findings="finding" in scores)),
        get_error_filters=get_error_filters,
    )


def _filter_relations(document: Document, threshold: float) -> Document:
    relations = [
        row for row in document.get("relations") or [] if row.get("score") is None or row["score"] >= threshold
    ]
    return {**document, "relations": relations}


def _make_confusion_table(counts: Counter[Key]) -> dict[str, Any]:
    return {"labels": [*sorted({label for pair in counts for label in pair} - {None}), None], "counts": counts}

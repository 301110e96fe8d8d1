"""The strict scores as a Hugging Face metric: `ClinicalRelations()`, or `evaluate.load(clinrel.metric.__file__)`."""

import hashlib
import json
from collections.abc import Iterable
from typing import Any

import datasets
import evaluate

from clinrel.modeling.documents import Document
from clinrel.scoring import score_documents


class ClinicalRelations(evaluate.Metric):
    """The scores of `score_documents` as an `evaluate` metric.

    `compute` takes documents as `predictions` and `references`, in the same order.

    Example:
        >>> documents = [{"id": "n1", "text": "No findings.", "entities": [], "relations": []}]
        >>> metric = ClinicalRelations(keep_in_memory=True)
        >>> metric.compute(predictions=documents, references=documents)["entity"]["gold"]
        0
    """

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="Strict precision, recall and F1 of entities, relations, attributes and findings.",
            citation="",
            inputs_description="Predictions and references are clinrel documents, in the same order.",
            features=datasets.Features(predictions=datasets.Value("string"), references=datasets.Value("string")),
        )

    def add_batch(self, *, predictions: Iterable[Document], references: Iterable[Document]) -> None:
        """Add documents to be scored by `compute`."""
        super().add_batch(
            predictions=list(map(_serialize_labels, predictions)), references=list(map(_serialize_labels, references))
        )

    def add(self, *, prediction: Document, reference: Document) -> None:
        """Add one document to be scored by `compute`."""
        self.add_batch(predictions=[prediction], references=[reference])

    def _compute(self, *, predictions: list[str], references: list[str]) -> dict[str, dict[str, Any]]:
        return score_documents(list(map(json.loads, references)), list(map(json.loads, predictions)))


def _serialize_labels(document: Document) -> str:
    """`evaluate` writes its inputs to a cache file, so they contain labels, offsets and only a digest of the text."""
    fields: dict[str, Any] = dict(document)
    packed = {"id": fields["id"], "text": hashlib.sha256(ascii(fields["text"]).encode()).hexdigest()}
    for kind, names in (("entities", ("id", "type", "offsets", "attributes")), ("relations", ("type", "head", "tail"))):
        if fields.get(kind) is not None:
            packed[kind] = [{name: item.get(name) for name in names} for item in fields[kind]]
    if fields.get("findings") is not None:
        packed["findings"] = [
            {"status": item["status"], "entities": item["entities"], "body": None if item["body"] is None else ""}
            for item in fields["findings"]
        ]
    return json.dumps(packed)

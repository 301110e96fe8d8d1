"""A model's predictions for labelled documents, with threshold tuning and scoring."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from clinrel.datasets_scripts.corpora.loading import filter_entity_types
from clinrel.modeling.documents import Document
from clinrel.modeling.extraction import Extractor
from clinrel.modeling.findings import assemble_findings
from clinrel.modeling.schema import Schema
from clinrel.scoring import Scores, find_best_threshold, get_entity_scores, score_documents

# Below every threshold that is tuned, and low enough for a precision-recall curve.
CANDIDATE_THRESHOLD = 0.01


@dataclass
class Evaluation:
    extractor: Extractor
    gold: list[Document]  # with findings, if the model outputs them
    candidates: list[Document]  # the predictions at `CANDIDATE_THRESHOLD`
    threshold: float

    @classmethod
    def run(cls, model: Any, gold: Sequence[Document], threshold: float | None = None, **options: Any) -> Self:
        """Predict the labels of `gold`. `options` are passed to `Extractor`."""
        extractor = Extractor(model, threshold=threshold, **options)
        threshold, extractor.threshold = extractor.threshold, min(extractor.threshold, CANDIDATE_THRESHOLD)
        # An entity of a type that the model lacks cannot be given to it, so it counts as missed.
        inputs = map(_remove_targets, filter_entity_types(gold, model.schema.entity_types))
        candidates, gold = list(extractor(inputs)), list(gold)
        roles = extractor.roles
        if roles.symptom:
            marks_negation = extractor.marks_negation or roles.marks_negation(Schema.from_corpus(gold))
            gold = [{**document, "findings": assemble_findings(document, roles, marks_negation)} for document in gold]
        return cls(extractor, gold, candidates, threshold)

    def tune_thresholds(self) -> Self:
        """Set the thresholds in the model's config to those with the best F1 on this data."""
        config, self.threshold = self.extractor.model.config, find_best_threshold(self.gold, self.candidates)
        if self.extractor.given_entities:
            config.given_entities_threshold = self.threshold
        else:
            config.threshold = self.threshold
            config.entity_threshold = find_best_threshold(self.gold, self.candidates, get_entity_scores)
        return self

    def get_predictions(self) -> list[Document]:
        return [self.extractor.finalize_document(document, self.threshold) for document in self.candidates]

    def compute_scores(self) -> Scores:
        """Return the scores. A model that learned only entities has no relation score."""
        scores = score_documents(self.gold, self.get_predictions())
        if self.extractor.model.config.objective == "entities":
            del scores["relation"]
        return scores


def _remove_targets(document: Document) -> Document:
    entities = [entity.copy() for entity in document["entities"]]
    for entity in entities:
        entity["attributes"] = []
    return {"id": document["id"], "text": document["text"], "entities": entities}

"""Paired comparison of two models, or of two sets of saved predictions."""

import os
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from clinrel.evaluation.analysis import RESAMPLE_COUNT, bootstrap_differences
from clinrel.evaluation.differences import Difference, find_differences
from clinrel.evaluation.gold import GoldCorpus, GoldOptions, LabeledSource, load_gold
from clinrel.evaluation.results import EvaluationResult
from clinrel.evaluation.saved_predictions import score_predictions
from clinrel.inference.catalog import find_bundled_model
from clinrel.inference.options import ModelOptions
from clinrel.modeling.documents import Document, Entity, Relation
from clinrel.modeling.sentences import split_sentences
from clinrel.outputs.evidence import quote_evidence
from clinrel.outputs.pages import write_page
from clinrel.outputs.passages import Record, Viewer, make_passage
from clinrel.scoring import get_annotation_keys
from clinrel.utils.paths import StrPath

# (whether B has the annotation, whether the gold has it) -> the change from A to B
_CHANGES = {
    (True, True): ("fixed", "Only B finds this gold annotation."),
    (False, False): ("fixed", "Only A predicts this annotation, which is not in the gold."),
    (False, True): ("regressed", "Only A finds this gold annotation."),
    (True, False): ("regressed", "Only B predicts this annotation, which is not in the gold."),
}


@dataclass(frozen=True)
class Comparison:
    """The results of two systems, A and B, on the same documents.

    Args:
        first: The result of A.
        second: The result of B.
        differences: By kind, the F1 of `a` and `b`, their `difference` (B minus A), and its 95% `interval` from a
            paired bootstrap over documents. `by_type` has the same for each type.

    Example:
        >>> from clinrel import compare_models
        >>> compare_models("my-corpus", "my-corpus", "my-corpus").differences["entity"]["interval"]
        [0.0, 0.0]
    """

    first: EvaluationResult = field(repr=False)
    second: EvaluationResult = field(repr=False)
    differences: dict[str, dict[str, Any]]

    def to_dict(self) -> dict[str, Any]:
        """Return the differences and their conditions as JSON values, without any text.

        Returns:
            The differences by kind, with the conditions and the counts of fixed and regressed annotations.

        Example:
            >>> from clinrel import compare_models
            >>> compare_models("my-corpus", "my-corpus", "my-corpus").to_dict()["changes"]
            {'fixed': 0, 'regressed': 0}
        """
        changes = Counter(change for _, _, (change, _) in self._iter_changes())
        return self.differences | {
            "documents": len(self.first.gold),
            "split": self.first.split,
            "agreement": "model" if self.first.agreement == "model" else None,
            "trained_documents": [self.first.trained_document_count, self.second.trained_document_count],
            "changes": {"fixed": changes["fixed"], "regressed": changes["regressed"]},
        }

    def write_report(self, path: StrPath, names: tuple[str, str] = ("A", "B")) -> None:
        """Write an HTML page of the differences and of each changed annotation, with its text.

        Args:
            path: The output file. An existing file is replaced.
            names: The names of A and B on the page.

        Raises:
            OSError: If `path` cannot be written.

        Example:
            >>> from clinrel import compare_models
            >>> compare_models("my-corpus", "my-corpus", "my-corpus").write_report("comparison.html")
        """
        write_page(
            path,
            "clinrel.evaluation",
            "comparison",
            names=names,
            summary=self.to_dict(),
            differences=self.differences,
            resample_count=RESAMPLE_COUNT,
            viewer=Viewer(self._iter_records()),
        )

    def _iter_changes(self) -> Iterator[tuple[Document, Difference, tuple[str, str]]]:
        for gold, *pair in zip(self.first.gold, self.first.predictions, self.second.predictions, strict=True):
            gold_keys = get_annotation_keys(gold)
            for difference in find_differences(*pair):
                if difference.kind in self.differences:
                    yield (
                        gold,
                        difference,
                        _CHANGES[bool(difference.side), difference.key in gold_keys[difference.kind]],
                    )

    def _iter_records(self) -> Iterator[Record]:
        previous, sentences = None, []
        for document, difference, (change, note) in self._iter_changes():
            if document is not previous:
                previous, sentences = document, split_sentences(document["text"])
            kind, label = difference.kind, difference.key[0]
            entities: list[Entity] = [{**entity, "id": str(index)} for index, entity in enumerate(difference.entities)]
            relations: list[Relation] = [{"type": label, "head": "0", "tail": "1"}] if kind == "relation" else []
            yield {
                "id": document["id"],
                "verdict": change,
                "details": [kind, label],
                "note": note,
                "labels": {"Outcome": change, "Kind": kind, kind.capitalize(): label},
                "passages": [
                    make_passage(*quote_evidence(document["text"], sentences, *entities), entities, relations)
                ],
            }


def compare_models(
    first: LabeledSource,
    second: LabeledSource,
    gold: LabeledSource,
    options: GoldOptions | None = None,
    model_options: ModelOptions | None = None,
) -> Comparison:
    """Score two systems on the same documents, and estimate the uncertainty of their difference.

    Args:
        first: System A: a model as `load_model` accepts it, saved predictions, or a list of predicted documents.
        second: System B, in any of the same forms.
        gold: Labelled files, a corpus specifier, or a list of documents.
        options: The split, the entity types and the read options of `gold`.
        model_options: The options of both models.

    Returns:
        Both results, and the F1 differences with their bootstrap intervals.

    Raises:
        ClinrelError: If a model or a file cannot be loaded, or a gold document has no prediction.

    Example:
        >>> compare_models("my-model", "my-model", "my-corpus").differences["relation"]["difference"]
        0.0
    """
    options, model_options = options or GoldOptions(), model_options or ModelOptions()
    corpus = load_gold(gold, options)
    a, b = (_evaluate_system(system, corpus, options, model_options) for system in (first, second))
    intervals = bootstrap_differences((a.gold, a.predictions), (b.gold, b.predictions))

    def compare_rows(kind: str, label: str | None) -> dict[str, Any]:
        rows = [
            result.scores[kind] if label is None else result.scores[kind]["by_type"].get(label) for result in (a, b)
        ]
        f1_a, f1_b = (row["f1"] if row else 0.0 for row in rows)
        gold_count = max(row["gold"] for row in rows if row)
        return {
            "a": f1_a,
            "b": f1_b,
            "difference": f1_b - f1_a,
            "interval": intervals.get((kind, label)),
            "gold": gold_count,
        }

    differences = {}
    for kind in a.scores:
        if kind in b.scores and kind != "attribute_on_found":
            labels = sorted(a.scores[kind]["by_type"].keys() | b.scores[kind]["by_type"].keys())
            differences[kind] = compare_rows(kind, None) | {
                "by_type": {name: compare_rows(kind, name) for name in labels}
            }
    return Comparison(a, b, differences)


def _evaluate_system(
    system: LabeledSource, corpus: GoldCorpus, options: GoldOptions, model_options: ModelOptions
) -> EvaluationResult:
    if isinstance(system, str | os.PathLike):
        path = Path(system)
        if not path.exists() or (path / "config.json").is_file() or find_bundled_model(system):
            from clinrel.evaluation.model_evaluation import score_model  # imports torch

            return score_model(system, corpus, options.entity_types, model_options)
    return score_predictions(system, corpus, options)

"""The result of an evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from clinrel.evaluation.differences import Difference, find_differences
from clinrel.evaluation.report_page import write_report
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.outputs.validation import check_output
from clinrel.scoring import Scores
from clinrel.utils.paths import StrPath

# "model": the reference labels are predictions. "annotators": neither side is marked as a model's output.
type Agreement = Literal["model", "annotators"]
_AGREEMENT_CAVEATS = {
    "model": "The reference labels are a model's unchanged predictions, so these figures are agreement, not accuracy.",
    "annotators": "Neither side is marked as a model's output, so these figures are the agreement of two annotators, "
    'on the documents that both labelled. "Gold" is one annotator, and "predicted" or "model" the other.',
}


@dataclass(frozen=True, kw_only=True)
class EvaluationResult:
    """The scores of a model or of saved predictions, with the documents that they were computed from.

    Args:
        scores: Precision, recall and F1 by kind, as `score_documents` returns them.
        gold: The reference documents.
        predictions: The scored documents, in the same order.
        candidates: The predictions at a very low threshold, for the precision-recall curve.
        split: The split of the corpus, if it has splits.
        threshold: The relation threshold; None for saved predictions.
        given_entities: Whether the model received the gold entities.
        agreement: None for scores against gold. `"model"` if the reference labels are a model's predictions, and
            `"annotators"` if neither side is marked as a model's output.
        trained_document_count: How many of the documents the model was trained on.
        cdee_events: For CHIP-CDEE, the scores of whole events.
        learning_curve: The points that training stored with `learning_curve`.

    Example:
        >>> from clinrel import evaluate_predictions
        >>> evaluate_predictions("my-corpus", "my-corpus").to_dict()["agreement"]
        'annotators'
    """

    scores: Scores
    gold: list[Document] = field(repr=False)
    predictions: list[Document] = field(repr=False)
    candidates: list[Document] = field(repr=False)
    split: str | None = None
    threshold: float | None = None
    given_entities: bool = False
    agreement: Agreement | None = None
    trained_document_count: int = 0
    cdee_events: dict[str, float] | None = None
    learning_curve: Sequence[dict[str, Any]] = ()

    def to_dict(self) -> dict[str, Any]:
        """Return the scores and their conditions as JSON values, without any text.

        Returns:
            The scores by kind, with `documents`, `split`, `threshold`, `agreement` and the other conditions.

        Example:
            >>> from clinrel import evaluate_predictions
            >>> evaluate_predictions("my-corpus", "my-corpus").to_dict()["threshold"] is None
            True
        """
        conditions = {
            "documents": len(self.gold),
            "split": self.split,
            "threshold": self.threshold,
            "given_entities": self.given_entities,
            "agreement": self.agreement,
            "trained_documents": self.trained_document_count,
        }
        return self.scores | conditions | ({"cdee_events": self.cdee_events} if self.cdee_events else {})

    def list_caveats(self) -> list[str]:
        """Return the reasons, if any, why the scores are not the accuracy on new text.

        Returns:
            One sentence for each reason.

        Example:
            >>> from clinrel import evaluate_predictions
            >>> evaluate_predictions("my-corpus", "my-corpus").list_caveats() != []
            True
        """
        caveats = [_AGREEMENT_CAVEATS[self.agreement]] if self.agreement else []
        if count := self.trained_document_count:
            caveats.append(f"The model was trained on {count} of these documents, so the scores are too high.")
        return caveats

    def list_differences(self) -> list[Difference]:
        """Return the annotations that only the gold (side 0) or only the predictions (side 1) contain.

        Returns:
            The differences, in the order of the documents.

        Example:
            >>> from clinrel import evaluate_predictions
            >>> evaluate_predictions("my-corpus", "my-corpus").list_differences()
            []
        """
        pairs = zip(self.gold, self.predictions, strict=True)
        return [difference for pair in pairs for difference in find_differences(*pair)]

    def write_report(self, path: StrPath) -> None:
        """Write the HTML report, which contains the text of the documents.

        Args:
            path: The output file. An existing file is replaced.

        Raises:
            OSError: If `path` cannot be written.

        Example:
            >>> from clinrel import evaluate_predictions
            >>> evaluate_predictions("my-corpus", "my-corpus").write_report("report.html")
        """
        write_report(
            self.gold,
            self.candidates,
            self.threshold,
            path,
            self.predictions,
            kinds=self.scores,
            caveats=self.list_caveats(),
            learning_curve=self.learning_curve,
        )


def check_report_path(path: StrPath, inputs: Sequence[StrPath], overwrite: bool) -> None:
    """Raise unless a report can be written to `path` without replacing an input or, by default, another file."""
    if Path(path).is_dir():
        raise ClinrelError(f"{path} is a directory; `report` must be a file name, such as report.html")
    check_output(Path(path), list(map(Path, inputs)), overwrite, "`report`")

"""Evaluation of saved predictions, and the agreement of two annotators. This module imports no torch."""

import logging
import os
from collections import defaultdict, deque
from collections.abc import Sequence

from clinrel.datasets_scripts.corpora.loading import check_types, filter_entity_types
from clinrel.datasets_scripts.corpora.specifiers import CorpusSpecifier
from clinrel.evaluation.gold import GoldCorpus, GoldOptions, LabeledSource, load_gold
from clinrel.evaluation.results import EvaluationResult
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.provenance import is_prediction
from clinrel.scoring import score_documents

logger = logging.getLogger(__name__)


def evaluate_predictions(
    predictions: LabeledSource, gold: LabeledSource, options: GoldOptions | None = None, *, shared_only: bool = False
) -> EvaluationResult:
    """Score saved labels against gold: the output of clinrel or of another tool, or a second annotator's labels.

    Documents are paired by their text, so their order and their ids may differ. If `predictions` has no scores and no
    model provenance, the result is the agreement of two annotators.

    Args:
        predictions: Files in any labelled format, or a list of documents.
        gold: Labelled files, a corpus specifier, or a list of documents.
        options: The split, the entity types and the read options.
        shared_only: Score only the documents that both have, as for annotators with overlapping assignments.

    Returns:
        The scores and the paired documents.

    Raises:
        ClinrelError: If a file is invalid, a gold document has no prediction, or the two texts of a document differ.

    Example:
        >>> from clinrel import load_corpus, load_model
        >>> predictions = load_model("my-model").extract(load_corpus(["my-corpus"]))
        >>> evaluate_predictions(predictions, "my-corpus").scores["entity"]["f1"]
        100.0
    """
    options = options or GoldOptions()
    return score_predictions(predictions, load_gold(gold, options), options, shared_only)


def score_predictions(
    source: LabeledSource, corpus: GoldCorpus, options: GoldOptions, shared_only: bool | None = None
) -> EvaluationResult:
    """Evaluate `source` on a loaded `corpus`. `shared_only` is None if the caller has no such option."""
    documents = _load_predictions(source, corpus.split, options)
    is_model_output = any(map(is_prediction, documents))
    gold, predictions = _pair_by_text(corpus.documents, documents, shared_only)
    if options.entity_types:
        check_types(
            options.entity_types, {item["type"] for document in gold + predictions for item in document["entities"]}
        )
        gold, predictions = (filter_entity_types(side, options.entity_types) for side in (gold, predictions))
    if not any("findings" in document for document in predictions):
        gold = [_remove_findings(document) for document in gold]
    scores = score_documents(gold, predictions)
    if not scores["relation"]["gold"]:
        del scores["relation"]
    return EvaluationResult(
        scores=scores,
        gold=gold,
        predictions=predictions,
        candidates=predictions,
        split=corpus.split,
        agreement="model" if corpus.is_predicted else None if is_model_output else "annotators",
    )


def _load_predictions(source: LabeledSource, split: str | None, options: GoldOptions) -> Sequence[Document]:
    if not isinstance(source, str | os.PathLike):
        return source
    corpus = CorpusSpecifier.parse(source)
    split = corpus.select_evaluation_split(split) if corpus.list_splits() else None
    return corpus.load(split, options.read_options, skip_invalid=options.skip_invalid, empty="learn")


def _pair_by_text(
    gold: Sequence[Document], predictions: Sequence[Document], shared_only: bool | None
) -> tuple[list[Document], list[Document]]:
    """Return the paired documents in gold order, with gold ids. Among equal texts, an equal id takes precedence."""
    by_id_and_text = {(document["id"], document["text"]): document for document in predictions}
    gold_keys, gold_texts = {(item["id"], item["text"]) for item in gold}, {item["text"] for item in gold}
    unpaired_ids = {item["id"] for item in predictions if item["text"] not in gold_texts}
    by_text: defaultdict[str, deque[Document]] = defaultdict(deque)
    for document in predictions:
        if (document["id"], document["text"]) not in gold_keys:
            by_text[document["text"]].append(document)
    paired_gold: list[Document] = []
    paired_predictions: list[Document] = []
    missing_ids = []
    for document in gold:
        prediction = by_id_and_text.get((document["id"], document["text"]))
        if prediction is None and by_text[document["text"]]:
            prediction = by_text[document["text"]].popleft()
        if prediction is not None:
            paired_gold.append(document)
            paired_predictions.append({**prediction, "id": document["id"]})
        elif document["id"] in unpaired_ids:
            raise ClinrelError(
                f"document {document['id']}: the gold and predicted texts differ, so their offsets cannot be compared; "
                "label the unchanged text, with its whitespace and line endings"
            )
        else:
            missing_ids.append(document["id"])
    if missing_ids and not (shared_only and paired_gold):
        alternative = ", or set `shared_only` to score only the others" if shared_only is False and paired_gold else ""
        raise ClinrelError(
            f"{len(missing_ids)} of {len(gold)} gold documents have no prediction, such as {missing_ids[0]}; "
            f"include every document, with an empty list of entities if nothing was found{alternative}"
        )
    if missing_ids:
        logger.warning(
            "%d of %d documents have only one set of labels, and are not compared", len(missing_ids), len(gold)
        )
    return paired_gold, paired_predictions


def _remove_findings(document: Document) -> Document:
    copy = document.copy()
    copy.pop("findings", None)
    return copy

"""Evaluation of a trained model on a labelled corpus."""

import json
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from clinrel.backends.precision import convert_encoder
from clinrel.datasets_scripts.corpora.loading import check_types, filter_entity_types
from clinrel.datasets_scripts.formats.cdee import score_cdee_events
from clinrel.evaluation.evaluator import Evaluation
from clinrel.evaluation.gold import GoldCorpus, GoldOptions, LabeledSource, load_gold
from clinrel.evaluation.leakage import hash_text, read_training_hashes
from clinrel.evaluation.results import EvaluationResult
from clinrel.inference.inputs import warn_about_out_of_vocabulary_text
from clinrel.inference.loading import load_model, resolve_model
from clinrel.inference.options import ModelOptions
from clinrel.modeling.documents import Document
from clinrel.modeling.publishing import RESULTS
from clinrel.utils.paths import StrPath

logger = logging.getLogger(__name__)


def evaluate_model(
    model: StrPath, gold: LabeledSource, options: GoldOptions | None = None, model_options: ModelOptions | None = None
) -> EvaluationResult:
    """Run a model on labelled documents, and score its predictions strictly.

    Documents with unchanged predictions are not gold, and are excluded. If there are no others, the result is marked
    as agreement.

    Args:
        model: A checkpoint directory, the name of a bundled model, or a Hub repository id.
        gold: Labelled files, a corpus specifier such as `starter:trials`, or a list of documents.
        options: The split, the entity types and the read options of `gold`.
        model_options: The threshold, the device and the back end.

    Returns:
        The scores and the predictions.

    Raises:
        ClinrelError: If the model or the corpus cannot be loaded, or `entity_types` has an unknown type.

    Example:
        >>> evaluate_model("my-model", "my-corpus").scores["relation"]["f1"]
        100.0
    """
    options = options or GoldOptions()
    return score_model(model, load_gold(gold, options), options.entity_types, model_options or ModelOptions())


def score_model(
    name: StrPath, corpus: GoldCorpus, entity_types: Sequence[str], options: ModelOptions
) -> EvaluationResult:
    """Evaluate the model `name` on a loaded `corpus`."""
    checkpoint = os.fspath(resolve_model(name))
    model = load_model(checkpoint, options.device, options.trust_remote_code, options.backend)
    gold = _select_types(corpus.documents, entity_types, model.schema.entity_types)
    convert_encoder(model, options.dtype, gold)
    evaluation = Evaluation.run(
        model,
        gold,
        options.threshold,
        given_entities=options.given_entities,
        batch_tokens=options.batch_tokens,
    )
    if entity_types:
        evaluation.candidates = filter_entity_types(evaluation.candidates, entity_types)
    warn_about_out_of_vocabulary_text(evaluation.extractor.out_of_vocabulary_document_count, len(gold))
    predictions, scores = evaluation.get_predictions(), evaluation.compute_scores()
    if not any(document["relations"] for document in gold):
        scores.pop("relation", None)
    training_hashes = read_training_hashes(checkpoint)
    return EvaluationResult(
        scores=scores,
        gold=evaluation.gold,
        predictions=predictions,
        candidates=evaluation.candidates,
        split=corpus.split,
        threshold=evaluation.threshold,
        given_entities=options.given_entities,
        agreement="model" if corpus.is_predicted else None,
        trained_document_count=sum(hash_text(document["text"]) in training_hashes for document in gold),
        cdee_events=score_cdee_events(gold, predictions) if corpus.corpus_id == "cdee" else None,
        learning_curve=_read_learning_curve(Path(checkpoint, RESULTS)),
    )


def _select_types(gold: list[Document], entity_types: Sequence[str], model_types: list[str]) -> list[Document]:
    gold_types = {entity["type"] for document in gold for entity in document["entities"]}
    check_types(entity_types, gold_types | set(model_types))
    if unknown := sorted(gold_types.intersection(entity_types or gold_types) - set(model_types)):
        logger.warning(
            "The model lacks these types, so they count as missed (see `entity_types`): %s", ", ".join(unknown)
        )
    return filter_entity_types(gold, entity_types) if entity_types else gold


def _read_learning_curve(path: Path) -> list[dict[str, Any]]:
    return json.loads(path.read_bytes()).get("learning_curve", []) if path.is_file() else []

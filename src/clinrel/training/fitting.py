"""One optimisation run of a model on its splits, followed by threshold tuning and scoring."""

import copy
import logging
import math
import time
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from clinrel.evaluation.evaluator import Evaluation
from clinrel.modeling.batches import WindowCollator
from clinrel.modeling.coverage import measure_coverage
from clinrel.modeling.documents import Document
from clinrel.modeling.models import ClinrelModel, MPNetForClinicalRelation
from clinrel.modeling.schema import Schema
from clinrel.training.arguments import FineTuningArguments
from clinrel.training.augmentation import Denial, EntitySwap
from clinrel.training.examples import Augmentation, WindowDataset
from clinrel.training.lora import train_with_adapter
from clinrel.training.relation_trainer import RelationTrainer
from clinrel.training.training_data import Splits

logger = logging.getLogger(__name__)

# The settings in results.json and the card. None of them can contain a path or text.
_REPORTED_SETTINGS = (
    *("encoder_layers", "learning_rate", "head_learning_rate", "per_device_train_batch_size"),
    *("freeze_embeddings", "attribute_threshold", "swap_by_relations", "lora_rank"),
    *("gradient_accumulation_steps", "window_tokens", "dropout", "entity_swap", "denial_rate", "seed"),
)
# In self-training, labelled windows are repeated until there is one for this many model-labelled windows.
_PSEUDO_LABEL_RATIO = 3


def fit_model(
    model: ClinrelModel,
    args: FineTuningArguments,
    splits: Splits,
    pseudo_labeled: Sequence[Document],
    checkpoint: str | None,
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """Train `model` in place, from `checkpoint` if given. Return the results, and the LoRA weights if any."""
    collator = WindowCollator(model.config, model.tokenizer)
    coverage = measure_coverage(splits.train, collator.windower, isinstance(model, MPNetForClinicalRelation))
    logger.info("The model can represent %s of the training data; the rest counts as missed", coverage)
    documents = [*splits.train, *pseudo_labeled]
    dataset = WindowDataset(documents, collator, _create_augmentations(args, documents, model.schema), args.text_seed)
    if args.objective == "relations":
        # A window without a candidate pair has no loss. Trainer rejects an empty dataset.
        dataset.windows = list(filter(model.has_candidates, dataset.windows)) or dataset.windows

    args = copy.copy(args)
    labeled = [window for window in dataset.windows if window.document < len(splits.train)]
    batch_size = args.train_batch_size * args.gradient_accumulation_steps * args.world_size
    steps_per_epoch = math.ceil(len(labeled) / batch_size)
    args.num_train_epochs = max(args.num_train_epochs, math.ceil(args.min_steps / steps_per_epoch))
    if pseudo_labeled:
        dataset.windows += labeled * (round((len(dataset) - len(labeled)) / (_PSEUDO_LABEL_RATIO * len(labeled))) - 1)
        if args.max_steps <= 0:
            args.max_steps = max(args.self_training_steps, math.ceil(args.num_train_epochs * steps_per_epoch))
    if model.config.objective == "entities" and args.metric_for_best_model == "relation_f1":
        args.metric_for_best_model = "entity_f1"

    model.get_input_embeddings().requires_grad_(not args.freeze_embeddings)
    dev_title = "agreement with the dev predictions" if "dev" in splits.agreement_splits else "dev"
    with train_with_adapter(model, args.lora_rank) as adapter:
        trainer = RelationTrainer(model, args, dev_title, train_dataset=dataset, eval_dataset=splits.dev)
        start_time = time.monotonic()
        trainer.train(resume_from_checkpoint=checkpoint)
    return {
        "coverage": coverage._asdict(),
        "settings": trainer.get_reported_settings(_REPORTED_SETTINGS),
        "steps": trainer.state.global_step,
        "best_step": trainer.state.best_global_step or trainer.state.global_step,
        "epochs": round(trainer.state.epoch, 2),
        # A resumed run could time only its last part.
        "training_seconds": None if checkpoint else round(time.monotonic() - start_time),
        "device": args.device.type,
        **_score_splits(model, splits),
    }, adapter


def _score_splits(model: ClinrelModel, splits: Splits) -> dict[str, Any]:
    """Tune the thresholds on dev, and then score test. Scores against predictions are stored as `agreement`."""
    config, scores = model.config, {}
    modes = {"": False, "_given_entities": True}
    if config.objective != "joint":
        del modes["" if config.objective == "relations" else "_given_entities"]
    for suffix, given_entities in modes.items():
        evaluation = Evaluation.run(model, splits.dev, given_entities=given_entities)
        scores[f"dev{suffix}"] = evaluation.tune_thresholds().compute_scores()
        if splits.test:
            scores[f"test{suffix}"] = Evaluation.run(model, splits.test, given_entities=given_entities).compute_scores()
    kind = "entity" if config.objective == "entities" else "relation"
    dev_f1 = round(next(iter(scores.values()))[kind]["f1"], 2)
    if kind == "relation" and ("dev" not in splits.agreement_splits or dev_f1 == 0):
        config.dev_relation_f1 = dev_f1
    if dev_f1 == 0:
        logger.warning(
            "The model found no correct %s in the dev data: it has learned nothing. "
            "Train for more steps or on more documents, and check that the encoder matches the language.",
            kind,
        )
    agreement = {key: scores.pop(key) for key in list(scores) if key.partition("_")[0] in splits.agreement_splits}
    return {"scores": scores, "agreement": agreement}


def _create_augmentations(
    args: FineTuningArguments, documents: Sequence[Document], schema: Schema
) -> list[Augmentation]:
    augmentations: list[Augmentation] = []
    roles = args.get_roles()
    # An unmarked symptom is known to be affirmed only in a corpus that marks negation.
    # A pattern such as "{} resolved" also states a change, which would stay unlabelled in a corpus that marks those.
    marks_change = bool(roles.resolved) and "resolved" not in roles.find_unmatched_roles(schema)
    if args.denial_rate and args.denials and roles.marks_negation(schema) and not marks_change:
        negation_attribute = next(
            attribute
            for document in documents
            for entity in document["entities"]
            for attribute in entity["attributes"]
            if roles.get_status({**entity, "attributes": [attribute]}, marks_negation=True) == "absent"
        )
        augmentations.append(Denial(roles, negation_attribute, args.denials, args.non_denials, args.denial_rate))
    if args.entity_swap:
        augmentations.append(EntitySwap(documents, args.entity_swap, args.swap_by_relations))
    return augmentations

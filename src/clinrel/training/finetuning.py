"""Fine-tuning: from a labelled corpus to a checkpoint, with optional self-training and cross-validation."""

import copy
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
from transformers import set_seed

from clinrel.datasets_scripts.corpora.specifiers import CorpusSpecifier
from clinrel.datasets_scripts.formats.documents_jsonl import serialize_document
from clinrel.evaluation.gold import GoldCorpus
from clinrel.evaluation.leakage import hash_text, write_training_hashes
from clinrel.evaluation.model_evaluation import score_model
from clinrel.evaluation.results import check_report_path
from clinrel.hub.cards import count_corpus, get_hub_base_model, render_card
from clinrel.inference.adapters import ADAPTER_FILE
from clinrel.inference.loading import load_model, resolve_model
from clinrel.inference.options import ModelOptions
from clinrel.modeling.documents import Document
from clinrel.modeling.publishing import CARD
from clinrel.training.arguments import FineTuningArguments
from clinrel.training.experiments import compute_learning_curve, cross_validate, make_curve_point
from clinrel.training.fitting import fit_model
from clinrel.training.initialization import create_model
from clinrel.training.publishing import push_after_training
from clinrel.training.runs import Run
from clinrel.training.self_training import create_pseudo_labels
from clinrel.training.training_data import Splits, TrainingData, load_training_data, make_splits
from clinrel.training.vocabulary import extend_vocabulary
from clinrel.utils.hashing import compute_digest, hash_weights

logger = logging.getLogger(__name__)


def train_model(args: FineTuningArguments) -> dict[str, Any]:
    """Train a model, and save the checkpoint with the best dev score in `args.output_dir`.

    An interrupted run resumes when it is called again with the same arguments.

    Args:
        args: The data, the initial model and the settings.

    Returns:
        The content of the checkpoint's results.json. `scores` has the scores against gold labels by split, and
        `agreement` has those against predictions.

    Raises:
        ClinrelError: If the data or the initial model is invalid, the loss diverges, or `output_dir` contains another
            model and `overwrite` is not set.

    Example:
        >>> args = FineTuningArguments.from_recipe(
        ...     "trials-small", train_data="my-corpus", encoder="my-encoder", output_dir="new-model", max_steps=2
        ... )
        >>> train_model(args)["steps"]
        2
    """
    if args.report:
        check_report_path(args.report, args.list_data_sources(), args.overwrite or args.resume)
    data = load_training_data(args)
    splits = make_splits(data, args)
    results = _run_training(args, splits, data)
    if args.report and args.process_index == 0:
        _write_report(args, splits)
    return results


def _run_training(
    args: FineTuningArguments, splits: Splits, data: TrainingData, stage: str | None = None
) -> dict[str, Any]:
    set_seed(args.seed)
    model = create_model(args, splits.train)
    documents = splits.train + splits.unlabeled
    vocabulary = extend_vocabulary(model.encoder, model.tokenizer, lambda: (item["text"] for item in documents))
    parts = splits.get_labeled_splits() | ({"unlabelled": splits.unlabeled} if splits.unlabeled else {})
    digests = {f"the {name} data": compute_digest(map(serialize_document, part)) for name, part in parts.items()}
    run = Run(args, digests | {"the starting model": hash_weights(model.encoder)})
    input_paths = [*args.list_data_sources(), *filter(None, [args.init_from or args.encoder])]
    with run.lock_directory(input_paths), push_after_training(run):
        if run.is_finished:
            return run.read_results()
        results = _describe_run(args, splits) | {"vocabulary": vocabulary._asdict()}
        run_stage = partial(_run_stage, run, data)
        if args.folds:
            results["cross_validation"] = cross_validate(data, args, run_stage)
        learning_curve = compute_learning_curve(splits, args, run_stage) if args.learning_curve else []
        pseudo_labeled = _label_with_teacher(run, args, splits, run_stage) if splits.unlabeled else []
        if stage or args.folds or learning_curve or pseudo_labeled:
            logger.info("Training %s", f"the auxiliary model {stage}" if stage else "the final model")
        set_seed(args.seed)
        fit_results, adapter = fit_model(model, args, splits, pseudo_labeled, run.resume_checkpoint)
        results |= fit_results
        if args.learning_curve:
            results["learning_curve"] = [*learning_curve, make_curve_point(results)]
        if splits.unlabeled:
            results["self_training"] = {
                "documents": len(splits.unlabeled),
                "passages": len(pseudo_labeled),
                "rounds": args.self_training_rounds,
            }

        def save_model(directory: Path) -> None:
            model.save_pretrained(directory)
            if adapter:
                safetensors.torch.save_file(adapter, directory / ADAPTER_FILE)
            # Not the unlabelled text: the labels that people give it later are unseen, so they can be dev data.
            hashes = {hash_text(document["text"]) for document in splits.train}
            write_training_hashes(directory, splits.inherited_hashes | hashes)
            (directory / CARD).write_bytes(render_card(results, model.config).encode())

        run.save_output(save_model, results)
    return run.read_results()


def _run_stage(run: Run, data: TrainingData, name: str, splits: Splits, rounds: int | None = None) -> dict[str, Any]:
    """Train an auxiliary model in a subdirectory, where it is resumable and is kept until `run` finishes."""
    args = copy.copy(run.args)
    args.output_dir, args.folds, args.learning_curve = str(run.stages_directory / name), 0, False
    args.resume, args.resume_from_checkpoint, args.overwrite = True, None, False
    args.push_to_hub, args.report_to = False, []
    args.self_training_rounds = args.self_training_rounds if rounds is None else rounds
    return _run_training(args, splits, data, name)


def _label_with_teacher(
    run: Run, args: FineTuningArguments, splits: Splits, run_stage: Callable[..., dict[str, Any]]
) -> list[Document]:
    """Train the teacher, which is the model of the previous round, and return its pseudo-labels."""
    rounds = args.self_training_rounds - 1
    name = f"teacher-{rounds + 1}"
    run_stage(name, replace(splits, test=[], unlabeled=splits.unlabeled if rounds else []), rounds)

    def label_documents() -> list[Document]:
        teacher = load_model(run.stages_directory / name, str(args.device))
        return create_pseudo_labels(teacher, splits.unlabeled, splits.train, args.pseudo_label_fraction)

    return run.call_on_main_process(label_documents)


def _describe_run(args: FineTuningArguments, splits: Splits) -> dict[str, Any]:
    start = resolve_model(args.init_from) if args.init_from else str(args.encoder)
    corpus_ids = {CorpusSpecifier.parse(source, args.corpus).corpus_id for source in args.list_data_sources()}
    return {
        "recipe": args.recipe_name,
        "model": args.model,
        "base_model": get_hub_base_model(start),
        "local_start": Path(start).exists(),
        "language": args.language,
        "license": args.license,
        "corpora": splits.corpus_ids,
        # Includes the corpora that are mixed with other data.
        "named_sources": sorted(filter(None, corpus_ids)),
        "counts": {name: count_corpus(part) for name, part in splits.get_labeled_splits().items() if part},
        "trained_splits": sorted(splits.trained_splits),
    }


def _write_report(args: FineTuningArguments, splits: Splits) -> None:
    split = "test" if splits.test else "dev"
    corpus = GoldCorpus(splits.test or splits.dev, split, None, split in splits.agreement_splits)
    options = ModelOptions(given_entities=args.objective == "relations", device=str(args.device))
    score_model(args.output_dir, corpus, (), options).write_report(str(args.report))
    logger.info("Wrote the report to %s", args.report)

"""Continued masked-LM pretraining of an encoder on unlabelled text."""

import copy
import logging
import time
from functools import partial
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import ModelCardData
from transformers import AutoModelForMaskedLM, IntervalStrategy, TrainerCallback, set_seed
from transformers.trainer_utils import SaveStrategy

from clinrel.hub.cards import get_hub_base_model, render_template
from clinrel.inference.loading import load_encoder_with_status
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.pretrained import clamp_sequence_length
from clinrel.modeling.publishing import CARD
from clinrel.training.masked_lm import MaskedLMTrainer, MaskedSequences
from clinrel.training.packing import PackedSequences, TextCorpus, create_temporary_directory
from clinrel.training.pretraining_arguments import PretrainingArguments
from clinrel.training.runs import Run
from clinrel.training.vocabulary import extend_vocabulary
from clinrel.utils.hashing import compute_digest, hash_weights

logger = logging.getLogger(__name__)

# The settings in results.json and the card. None of them can contain a path or text.
_REPORTED_SETTINGS = (
    *("encoder_layers", "learning_rate", "head_learning_rate", "per_device_train_batch_size"),
    *("gradient_accumulation_steps", "sequence_tokens", "mask_rate", "seed"),
)
_INITIAL_PERPLEXITY_KEY = "perplexity_before"


def pretrain_encoder(args: PretrainingArguments) -> dict[str, Any]:
    """Continue the masked-LM training of an encoder, and save it in `args.output_dir`.

    An interrupted run resumes when it is called again with the same arguments.

    Args:
        args: The text, the encoder and the settings.

    Returns:
        The content of the encoder's results.json, with the validation `perplexity` before and after training.

    Raises:
        ClinrelError: If the text or the encoder is unusable, the loss diverges, or `output_dir` contains another
            model and `overwrite` is not set.

    Example:
        >>> args = PretrainingArguments(
        ...     train_data="my-corpus", encoder="my-encoder", output_dir="new-encoder", max_steps=2, head_warmup_steps=0
        ... )
        >>> sorted(pretrain_encoder(args)["perplexity"])
        ['after', 'before']
    """
    if args.n_gpu and args.world_size == 1 and (gpu_count := torch.cuda.device_count()) > 1:
        logger.warning("One process uses one GPU; start it with `accelerate launch` to use all %d", gpu_count)
    set_seed(args.seed)
    model, tokenizer, has_trained_head = _load_masked_lm(args)
    with create_temporary_directory() as temporary_directory:
        corpus = TextCorpus(args, temporary_directory)
        vocabulary = extend_vocabulary(model, tokenizer, corpus.iter_training_texts)
        packed = corpus.pack_sequences(tokenizer, args.sequence_tokens - tokenizer.num_special_tokens_to_add())
        logger.info("Text: %s", ", ".join(f"{n:,} {name.replace('_', ' ')}" for name, n in packed.counts.items()))
        input_digests = {
            "the training text": compute_digest(map(str, packed.train.iter(1000))),
            "the held-back text": compute_digest(map(str, packed.validation)),
            "the starting model": hash_weights(model),
        }
        run = Run(args, input_digests)
        with run.lock_directory([*args.train_data, *args.eval_data, str(args.encoder)]):
            if not run.is_finished:
                warmup_steps = 0 if has_trained_head else args.head_warmup_steps
                results = _fit_encoder(model, tokenizer, args, packed, warmup_steps, run.resume_checkpoint)
                results["vocabulary"] = vocabulary._asdict()
                run.save_output(partial(_save_encoder, model, tokenizer, results), results)
    return run.read_results()


def _load_masked_lm(args: PretrainingArguments) -> tuple[Any, Any, bool]:
    model, tokenizer, is_intact = load_encoder_with_status(str(args.encoder), args.encoder_layers, AutoModelForMaskedLM)
    if not tokenizer.is_fast or tokenizer.mask_token_id is None:
        raise ClinrelError(f"{args.encoder} has no fast tokenizer with a mask token; choose another `encoder`")
    if (max_length := clamp_sequence_length(args.sequence_tokens, model.config)) < args.sequence_tokens:
        logger.info("Sequences are limited to the encoder's maximum of %d tokens", max_length)
        args.sequence_tokens = max_length
    return model, tokenizer, is_intact


def _fit_encoder(
    model: Any,
    tokenizer: Any,
    args: PretrainingArguments,
    packed: PackedSequences,
    warmup_steps: int,
    checkpoint: str | None,
) -> dict[str, Any]:
    def create_dataset(sequences: Any, seed_offset: int) -> MaskedSequences:
        return MaskedSequences(sequences, tokenizer, args.mask_rate, 3 * args.text_seed + seed_offset)

    start_time, validation = time.monotonic(), create_dataset(packed.validation, 0)
    # The warmup writes no checkpoint, so a run with a checkpoint has completed it.
    if warmup_steps and not checkpoint:
        _warm_up_head(model, args, create_dataset(packed.train, 1))
    trainer = MaskedLMTrainer(model, args, train_dataset=create_dataset(packed.train, 2), eval_dataset=validation)
    if not checkpoint:
        before = trainer.compute_perplexity()
        logger.info("Validation perplexity before training: %.2f", before)
        trainer.add_callback(_InitialMetricsCallback({_INITIAL_PERPLEXITY_KEY: before}))
    trainer.train(resume_from_checkpoint=checkpoint)
    before, after = trainer.state.log_history[0][_INITIAL_PERPLEXITY_KEY], trainer.compute_perplexity()
    if after >= before:
        logger.warning("Perplexity did not decrease, so this encoder is no better; lower `learning_rate`, or add text")
    return {
        "recipe": args.recipe_name,
        "base_model": get_hub_base_model(str(args.encoder)),
        "language": args.language,
        "license": args.license,
        "perplexity": {"before": before, "after": after},
        "counts": packed.counts,
        "settings": trainer.get_reported_settings(_REPORTED_SETTINGS),
        "head_warmup_steps": warmup_steps,
        "steps": trainer.state.global_step,
        "epochs": round(trainer.state.epoch, 2),
        # A resumed run could time only its last part.
        "training_seconds": None if checkpoint else round(time.monotonic() - start_time),
        "device": args.device.type,
    }


def _warm_up_head(model: Any, args: PretrainingArguments, dataset: MaskedSequences) -> None:
    """Train the head alone. An untrained head inflates the initial perplexity, and its gradients damage the encoder."""
    logger.info("Warming up the masked-LM head for %d steps, with the encoder frozen", args.head_warmup_steps)
    args = copy.copy(args)
    args.max_steps, args.learning_rate, args.warmup_steps = args.head_warmup_steps, args.head_learning_rate, 0.1
    args.save_strategy, args.eval_strategy, args.report_to = SaveStrategy.NO, IntervalStrategy.NO, []
    args.load_best_model_at_end = args.activation_checkpointing = False
    # accelerate prepares a model only once, so the main run would get no mixed precision on the same object.
    model_copy = copy.deepcopy(model)
    model_copy.base_model.requires_grad_(False)  # includes the token embeddings, which the head shares
    MaskedLMTrainer(model_copy, args, train_dataset=dataset).train()
    model.load_state_dict(model_copy.state_dict())


class _InitialMetricsCallback(TrainerCallback):
    """Prepends `metrics` to the log history, which every checkpoint stores."""

    def __init__(self, metrics: dict[str, float]) -> None:
        self.metrics = metrics

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        state.log_history.insert(0, self.metrics)


def _save_encoder(model: Any, tokenizer: Any, results: dict[str, Any], directory: Path) -> None:
    model.save_pretrained(directory)
    tokenizer.save_pretrained(directory)
    metadata = ModelCardData(
        **{name: results[name] for name in ("base_model", "language", "license")},
        library_name="transformers",
        pipeline_tag="fill-mask",
        tags=["clinrel", "medical"],
    )
    (directory / CARD).write_bytes(render_template("encoder_card", metadata=metadata.to_yaml(), run=results).encode())

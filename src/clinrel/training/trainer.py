"""The `Trainer` that fine-tuning and pretraining share."""

import copy
import logging
import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from torch.nn.utils import get_total_norm
from torch.utils.data import DataLoader, Sampler
from tqdm.auto import tqdm
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback
from transformers.trainer_utils import seed_worker

from clinrel.modeling.documents import ClinrelError
from clinrel.training.checkpoints import INCOMPLETE_MARKER, get_checkpoint_step, list_checkpoints, remove_checkpoints
from clinrel.training.run_arguments import RunArguments
from clinrel.utils.errors import translate_write_errors

logger = logging.getLogger(__name__)


class EpochSampler(Sampler[tuple[int, int]]):
    """Yields (epoch, index) keys, so that the augmentation of an example is a function of its key."""

    def __init__(self, length: int, get_epoch: Callable[[], int], get_order: Callable[[int], Sequence[int]]) -> None:
        self.length, self.get_epoch, self.get_order = length, get_epoch, get_order

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Any:
        epoch = self.get_epoch()
        return iter([(epoch, index) for index in self.get_order(epoch)])


class ResumableTrainer(Trainer):
    """Resumes exactly, stops at a non-finite loss, pickles no arguments, and never pushes.

    The training dataset has the methods `get_order(epoch, batch_size)` and `collate(examples)`.
    """

    def __init__(self, model: Any, args: RunArguments, dev_title: str = "dev", **kwargs: Any) -> None:
        uses_checkpointing = vars(args).get("activation_checkpointing")
        if uses_checkpointing and not getattr(model, "encoder", model).supports_gradient_checkpointing:
            raise ClinrelError("this encoder does not support activation checkpointing; use a smaller batch size")
        self.checkpoint_callback = _CheckpointCallback(self, args.save_total_limit)
        args = copy.copy(args)
        # Trainer would upload every file in `output_dir`, and delete a checkpoint before the next one is complete.
        args.push_to_hub, args.save_total_limit = False, None
        super().__init__(model, args, **kwargs)
        self.remove_callback(ProgressCallback)
        self.remove_callback(PrinterCallback)
        self.add_callback(_ProgressCallback(dev_title))
        self.add_callback(self.checkpoint_callback)

    def train(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().train(*args, **kwargs)
        except Exception:
            if self.checkpoint_callback.pending_checkpoint is None:
                raise
            with translate_write_errors(self.args.output_dir):
                raise

    def get_train_dataloader(self) -> DataLoader[Any]:
        args, dataset = self.args, self.train_dataset
        batch_size = self.get_total_train_batch_size(args) // (args.gradient_accumulation_steps * args.world_size)
        get_order = partial(dataset.get_order, batch_size=batch_size)
        loader = DataLoader(
            dataset,
            batch_size,
            sampler=EpochSampler(len(dataset), lambda: int(self.state.epoch or 0), get_order),
            collate_fn=dataset.collate,
            drop_last=args.dataloader_drop_last,
            num_workers=args.dataloader_num_workers,
            pin_memory=args.dataloader_pin_memory and args.device.type == "cuda",
            persistent_workers=args.dataloader_persistent_workers,
            prefetch_factor=args.dataloader_prefetch_factor,
            worker_init_fn=partial(seed_worker, num_workers=args.dataloader_num_workers, rank=args.process_index),
        )
        return self.accelerator.prepare(loader)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        # The logged loss is accumulated on the device, so no training step waits for the host.
        if not math.isfinite(logs.get("loss", 0.0)):
            raise self.create_divergence_error()
        super().log(logs, *args, **kwargs)

    def save_model(self, output_dir: str | None = None, **kwargs: Any) -> None:
        directory = self.checkpoint_callback.pending_checkpoint = Path(output_dir or self.args.output_dir)
        directory.mkdir(parents=True, exist_ok=True)
        if self.args.should_save:
            (directory / INCOMPLETE_MARKER).touch()
            self.save_weights(directory)

    def save_weights(self, directory: Path) -> None:
        self.model.save_pretrained(directory)

    def report_evaluation(self, metrics: dict[str, float]) -> None:
        """Log `metrics` and notify the callbacks, as `Trainer.evaluate` does."""
        self.log(dict(metrics))
        self.control: Any = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)

    def create_divergence_error(self) -> ClinrelError:
        return ClinrelError(
            f"the loss is not finite by step {self.state.global_step}; lower the learning rates, or disable `fp16`"
        )

    def get_reported_settings(self, names: Sequence[str]) -> dict[str, Any]:
        """Return the options `names`, and the precision and process count that are in effect."""
        precision = self.accelerator.mixed_precision if self.accelerator.native_amp else "no"
        effective = {"bf16": precision == "bf16", "fp16": precision == "fp16", "processes": self.args.world_size}
        return {name: getattr(self.args, name) for name in names} | effective


class _CheckpointCallback(TrainerCallback):
    """Checks for divergence before each checkpoint, marks it as complete, and then removes older checkpoints."""

    def __init__(self, trainer: ResumableTrainer, limit: int | None) -> None:
        self.trainer, self.limit = trainer, limit
        self.pending_checkpoint: Path | None = None

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if control.should_save or control.should_evaluate or control.should_training_stop:
            control.should_log = True
            if not get_total_norm(self.trainer.model.parameters()).isfinite():
                raise self.trainer.create_divergence_error()

    on_epoch_end = on_step_end

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        checkpoint, self.pending_checkpoint = self.pending_checkpoint, None
        self.trainer.accelerator.wait_for_everyone()
        if args.should_save and checkpoint:
            (checkpoint / INCOMPLETE_MARKER).unlink()
            older = list_checkpoints(checkpoint.parent)[: -self.limit] if self.limit else []
            remove_checkpoints(path for path in older if get_checkpoint_step(path) != state.best_global_step)


class _ProgressCallback(TrainerCallback):
    """Shows a progress bar, and logs a line for each evaluation."""

    def __init__(self, dev_title: str) -> None:
        self.dev_title = dev_title
        self.bar: Any = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.bar = tqdm(
            desc="Training",
            total=state.max_steps,
            initial=state.global_step,
            unit="step",
            smoothing=0.02,
            mininterval=0.2 if sys.stderr.isatty() else 30,
            disable=args.disable_tqdm or not state.is_world_process_zero,
        )

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        if self.bar is None or not state.is_world_process_zero:
            return
        if "loss" in logs:
            self.bar.set_postfix(loss=f"{logs['loss']:.3g}", refresh=False)
        metrics = {name.removeprefix("eval_"): value for name, value in logs.items() if name.startswith("eval_")}
        if metrics:
            with tqdm.external_write_mode(sys.stderr):
                summary = ", ".join(f"{name} {value:.4g}" for name, value in metrics.items())
                logger.info("Step %d, %s: %s", state.global_step, self.dev_title, summary)

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.bar.close()
        self.bar = None

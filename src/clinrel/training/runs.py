"""The output directory of a run: locking, resuming, and the replacement of an earlier model."""

import gc
import json
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from accelerate.utils import broadcast_object_list
from torch import distributed

from clinrel.evaluation.leakage import TRAINING_HASHES_FILE
from clinrel.inference.adapters import ADAPTER_FILE
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.publishing import CARD, ONNX_ENCODER, RESULTS, list_model_files
from clinrel.outputs.validation import check_output
from clinrel.training.checkpoints import (
    get_checkpoint_step,
    is_complete_checkpoint,
    list_checkpoints,
    remove_checkpoints,
)
from clinrel.training.run_arguments import RunArguments
from clinrel.utils.atomic import TEMPORARY_PREFIX, create_staging_directory, replace_path, write_json
from clinrel.utils.errors import translate_write_errors
from clinrel.utils.hashing import compute_digest
from clinrel.utils.locks import acquire_lock
from clinrel.utils.resuming import describe_changed_settings

logger = logging.getLogger(__name__)

_CONFIG_FILE = "config.json"
_RUN_FILE = ".unfinished-run.json"
_STAGES_DIRECTORY = ".stages"
_MODEL_FILE_PATTERNS = (_CONFIG_FILE, CARD, RESULTS, "*.safetensors", "tokenizer*.json", "*.py")
# clinrel 0.1 computed the fingerprint of a finished run over all resolved settings, and did not have these.
_OPTIONS_ADDED_IN_0_2 = {
    *("lora_rank", "group_column", "folds", "learning_curve", "label_map", "infer_label_map"),
    *("max_unlabeled_documents", "self_training_rounds", "self_training_steps", "pseudo_label_fraction"),
}


class Run:
    """A training run in `args.output_dir`. `input_digests` identifies its data and its initial weights."""

    def __init__(self, args: RunArguments, input_digests: dict[str, str]) -> None:
        self.args, self.directory = args, Path(args.output_dir)
        self.settings = args.get_resume_fingerprint() | input_digests
        self.resolved_settings = args.get_resolved_settings() | input_digests
        # The auxiliary runs of cross-validation, learning curves and self-training.
        self.stages_directory = self.directory / _STAGES_DIRECTORY
        self.resume_checkpoint: str | None = None
        self.is_finished = False

    @contextmanager
    def lock_directory(self, input_paths: Iterable[str]) -> Iterator[None]:
        """Lock the directory, and set `resume_checkpoint` and `is_finished`. The run reads `input_paths`."""
        with ExitStack() as stack:

            def prepare_directory() -> tuple[str | None, bool]:
                check_output(self.directory, list(input_paths), overwrite=True, option="`output_dir`")
                self.directory.mkdir(parents=True, exist_ok=True)
                stack.enter_context(acquire_lock(self.directory / ".lock", self.directory))
                return self._find_resume_point()

            self.resume_checkpoint, self.is_finished = self.call_on_main_process(prepare_directory)
            yield

    def call_on_main_process[T](self, function: Callable[[], T]) -> T:
        """Call `function` on the main process. Every process waits, and receives its result or its exception."""
        outcome: list[Any] = [None]
        if self.args.process_index == 0:
            try:
                outcome = [function()]
            except (ClinrelError, OSError) as error:
                outcome = [error]
        if self.args.world_size > 1:
            broadcast_object_list(outcome)
        if isinstance(outcome[0], Exception):
            raise outcome[0]
        return outcome[0]

    def read_results(self) -> dict[str, Any]:
        return json.loads((self.directory / RESULTS).read_bytes())

    def save_output(self, save_model: Callable[[Path], None], results: dict[str, Any]) -> None:
        """Call `save_model` on a staging directory, and replace an earlier model once the new one is complete."""

        def replace_model() -> None:
            with create_staging_directory(self.directory) as staging:
                with translate_write_errors(self.directory):
                    save_model(staging)
                write_json(staging / RESULTS, results | {"fingerprint": _hash_settings(self.settings)})
                self._move_model_files(staging)
            self._remove_run_state()

        self.call_on_main_process(replace_model)

    def _move_model_files(self, staging: Path) -> None:
        config, staged_paths = self.directory / _CONFIG_FILE, sorted(staging.iterdir())
        # safetensors writes mode 0600. A new file gets the mode of config.json, and a replaced file keeps its own.
        for path in staged_paths:
            shutil.copymode(config if config.exists() else staging / _CONFIG_FILE, path)
        stale_names = {ONNX_ENCODER, ADAPTER_FILE, TRAINING_HASHES_FILE}
        with suppress(OSError, ValueError):  # the directory holds no model, or a damaged one
            stale_names.update(list_model_files(self.directory))
        for name in stale_names - {path.name for path in staged_paths}:
            (self.directory / name).unlink(missing_ok=True)
        # Without config.json, a partly replaced directory cannot be loaded as a model.
        config.unlink(missing_ok=True)
        for path in sorted(staged_paths, key=lambda path: path.name == _CONFIG_FILE):
            replace_path(path, self.directory / path.name)

    def _find_resume_point(self) -> tuple[str | None, bool]:
        run_file, requested = self.directory / _RUN_FILE, self.args.resume_from_checkpoint
        checkpoints = list(filter(is_complete_checkpoint, list_checkpoints(self.directory)))
        has_progress = run_file.exists() and (bool(checkpoints) or self.stages_directory.exists())
        # An identical command resumes even with `overwrite`, which referred to an earlier model.
        is_interrupted = has_progress and not self._describe_changes()
        if is_interrupted or not self.args.overwrite:
            if not is_interrupted and (self.args.resume or requested) and self._matches_finished_run():
                logger.info("%s is already finished", self.directory)
                self._remove_run_state()
                return None, True
            if requested and str(requested).lower() not in ("true", "latest"):
                checkpoints = [path for path in checkpoints if path.resolve() == Path(requested).resolve()]
                if not checkpoints:
                    raise ClinrelError(
                        f"{requested} is not a complete checkpoint in {self.directory}; see `resume` and `init_from`"
                    )
            if has_progress:
                return self._prepare_resume(checkpoints), False
            if checkpoints or any(any(self.directory.glob(pattern)) for pattern in _MODEL_FILE_PATTERNS):
                raise ClinrelError(
                    f"{self.directory} already contains a model, or files that a model would replace; "
                    "add `overwrite=True`, or choose another `output_dir`"
                )
        self._remove_run_state()
        write_json(run_file, self.settings)
        return None, False

    def _prepare_resume(self, checkpoints: list[Path]) -> str | None:
        if changes := self._describe_changes():
            raise ClinrelError(
                f"{self.directory} contains an unfinished run, and these have changed since: {changes}; "
                "restore them to resume, or add `overwrite=True` to start from scratch"
            )
        step = get_checkpoint_step(checkpoints[-1]) if checkpoints else 0
        remove_checkpoints(path for path in list_checkpoints(self.directory) if get_checkpoint_step(path) > step)
        logger.info("Resuming at step %d", step)
        return str(checkpoints[-1]) if checkpoints else None

    def _describe_changes(self) -> str:
        """Compare the settings that the stored run or this one sets. Options that no longer exist are ignored."""
        stored = json.loads((self.directory / _RUN_FILE).read_bytes())
        names = self.settings.keys() | (stored.keys() & self.resolved_settings.keys())
        return describe_changed_settings(
            {name: stored.get(name, ...) for name in names}, {name: self.resolved_settings[name] for name in names}
        )

    def _matches_finished_run(self) -> bool:
        if not all((self.directory / name).exists() for name in (RESULTS, _CONFIG_FILE)):
            return False
        unused_options = _OPTIONS_ADDED_IN_0_2 - self.settings.keys()
        settings_in_0_1 = {name: value for name, value in self.resolved_settings.items() if name not in unused_options}
        return self.read_results().get("fingerprint") in {
            _hash_settings(self.settings),
            _hash_settings(settings_in_0_1),
        }

    def _remove_run_state(self) -> None:
        (self.directory / _RUN_FILE).unlink(missing_ok=True)
        remove_checkpoints(list_checkpoints(self.directory))
        # A killed process leaves its staging directory.
        for directory in (self.stages_directory, *self.directory.glob(f"{TEMPORARY_PREFIX}*")):
            shutil.rmtree(directory, ignore_errors=True)


@contextmanager
def manage_process_group(args: RunArguments) -> Iterator[None]:
    """Log on the main process only, and destroy the process group collectively: gloo can abort a process otherwise."""
    if args.process_index:
        logging.getLogger("clinrel").setLevel(logging.ERROR)
    yield
    if distributed.is_available() and distributed.is_initialized():
        gc.collect()  # a finished Trainer still references the group
        distributed.barrier()
        distributed.destroy_process_group()


def _hash_settings(settings: dict[str, Any]) -> str:
    return compute_digest([json.dumps(settings, sort_keys=True)])

"""The options that fine-tuning and pretraining share: all of `TrainingArguments`, and those of clinrel."""

import json
import os
from dataclasses import MISSING, Field, dataclass, field, fields
from typing import Any, Self

import torch
from accelerate.utils import parse_flag_from_env
from transformers import TrainingArguments

from clinrel.datasets_scripts.reading import ReadOptions
from clinrel.hub.metadata import check_language, normalize_license
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.publishing import require_hub
from clinrel.training.recipes import find_recipe, read_recipe
from clinrel.utils.paths import StrPath, list_paths

# Prefixes of options that do not affect the weights, so a resumed run may change them. Data is compared by digest.
_RESUME_EXEMPT_PREFIXES = (
    *("output_dir", "overwrite", "resume", "run_name", "recipe_name", "report", "local_rank", "disable_tqdm", "log"),
    *("train_data", "eval_data", "test_data", "unlabeled_data"),
    *("dataloader_", "hub_", "push_to_hub", "public", "license", "save_total_limit"),
)


def define_option(default: Any, description: str) -> Any:
    """Return a dataclass field whose `description` is the help of its command-line option."""
    if isinstance(default, list):
        return field(default_factory=lambda: list(default), metadata={"help": description})
    return field(default=default, metadata={"help": description})


@dataclass
class RunArguments(TrainingArguments):
    """The base class of `FineTuningArguments` and `PretrainingArguments`."""

    recipe_name: str = ""
    train_data: list[str] = define_option([], "files or directories to train on")
    eval_data: list[str] = define_option([], "dev data; by default, a fraction of the training documents")
    encoder: str | None = define_option(None, "the Hub name or directory of an encoder with a fast tokenizer")
    encoder_layers: int | None = define_option(None, "keep only the first layers of the encoder; 0 keeps all")
    resume: bool = define_option(False, "accept a finished run in --output_dir; an unfinished run always resumes")
    overwrite: bool = define_option(False, "replace a model, or an unfinished run with other options, in --output_dir")
    encoding: str = define_option("utf-8", "the encoding of the input files")
    text_column: list[str] = define_option([], "the columns or fields that contain the text")
    id_column: list[str] = define_option([], "the column or field that contains the id; several form a composite id")
    skip_invalid: bool = define_option(False, "skip invalid annotations and documents, and list them")
    language: str | None = define_option(None, "the ISO 639 code of the text, for the card")
    license: str | None = define_option(None, "the Hub license identifier for the card; none by default")
    push_to_hub: bool = define_option(False, "upload the finished model, to a private repository unless --public")
    hub_model_id: str | None = define_option(None, "the repository to push to; by default, the name of --output_dir")
    public: bool = define_option(False, "with --push_to_hub: create or update a public repository")

    # Defaults that differ from those of transformers.
    bf16: bool | None = define_option(None, "mixed precision; by default, on devices with bfloat16 instructions")
    save_steps: float = define_option(0.1, "steps between checkpoints; below 1, a fraction of the run")
    save_total_limit: int | None = define_option(1, "checkpoints to keep during training, in addition to the best")
    warmup_steps: float = define_option(0.1, "warmup steps; below 1, a fraction of the run")
    weight_decay: float = define_option(0.01, "the weight decay of AdamW")
    logging_steps: float = define_option(0.1, "steps between loss reports; below 1, a fraction of the run")
    logging_nan_inf_filter: bool = define_option(False, "hide non-finite losses")

    @classmethod
    def from_recipe(cls, recipe: StrPath, **overrides: Any) -> Self:
        """Create the arguments from a recipe.

        Args:
            recipe: The name of a built-in recipe, or a YAML file.
            **overrides: Fields that take precedence over the recipe. `train_data` and `output_dir` are required.

        Returns:
            The validated arguments.

        Raises:
            ClinrelError: If the recipe is missing or invalid, or an option has an invalid value.

        Example:
            >>> from clinrel import FineTuningArguments
            >>> FineTuningArguments.from_recipe("trials-small", train_data="my-corpus", output_dir="out").train_data
            ['my-corpus']
        """
        path = find_recipe(recipe)
        settings = read_recipe(path, cls)
        if "num_train_epochs" in overrides:  # an explicit length is exact
            settings.pop("min_steps", None)
            settings.pop("max_steps", None)
        if "encoder" in overrides:
            settings.pop("init_from", None)
        try:
            return cls(**{**settings, **overrides, "recipe_name": path.stem})
        except ValueError as error:
            raise ClinrelError(str(error)) from error

    def __post_init__(self) -> None:
        if not self.train_data or not self.output_dir:
            raise ClinrelError("`train_data` and `output_dir` are both required")
        self._normalize_values()
        self._reject_sharding()
        self.license = self.license and normalize_license(self.license)
        if self.push_to_hub:
            if self.hub_private_repo == self.public:
                raise ClinrelError("`public` alone sets the visibility of the repository; omit `hub_private_repo`")
            check_language(self.language)
            require_hub(self.hub_token)
        # Without `use_cpu`, each of several CPU processes would train a separate model.
        self.use_cpu: bool = self.use_cpu or not torch.accelerator.is_available()
        self._resolve_precision()
        # Recorded before transformers replaces its defaults with values that depend on its version.
        self._explicit_fields = {item.name for item in fields(self) if getattr(self, item.name) != _get_default(item)}
        super().__post_init__()
        # Otherwise transformers falls back to the launcher's precision, even after an explicit `bf16=False`.
        self.mixed_precision = "fp16" if self.fp16 else "bf16" if self.bf16 else "no"

    @classmethod
    def get_declared_fields(cls) -> set[str]:
        """Return the names of the fields that clinrel adds, and of those that its help lists first."""
        added = {item.name for item in fields(cls)} - {item.name for item in fields(TrainingArguments)}
        return added | {"output_dir", "push_to_hub", "hub_model_id"}

    @property
    def text_seed(self) -> int:
        """The seed of splits, example order and augmentation."""
        return self.seed if self.data_seed is None else self.data_seed

    def get_read_options(self, labels: bool = True, keep_columns: tuple[str, ...] = ()) -> ReadOptions:
        """Return the options for reading the input files."""
        return ReadOptions(self.encoding, tuple(self.text_column), tuple(self.id_column), keep_columns, labels=labels)

    def get_resolved_settings(self) -> dict[str, Any]:
        """Return every option that affects the weights, as JSON values."""
        settings = {key: value for key, value in self.to_dict().items() if not key.startswith(_RESUME_EXEMPT_PREFIXES)}
        # Stored runs have a single `id_column` as a string.
        settings["id_column"] = ",".join(self.id_column) or None
        return json.loads(json.dumps(settings | {"processes": self.world_size}, default=str))

    def get_resume_fingerprint(self) -> dict[str, Any]:
        """Return the resolved settings that are not defaults, so that no library upgrade changes them."""
        names = self._explicit_fields | {"processes"}
        return {name: value for name, value in self.get_resolved_settings().items() if name in names}

    def _normalize_values(self) -> None:
        """Convert paths to strings, and a single value of a list option to a list."""
        for item in fields(self):
            value = getattr(self, item.name)
            if _get_default(item) == [] and item.name in self.get_declared_fields():
                setattr(self, item.name, list_paths(value or ()))
            elif isinstance(value, os.PathLike):
                setattr(self, item.name, os.fspath(value))

    def _reject_sharding(self) -> None:
        requested = {
            "FSDP": self.fsdp or parse_flag_from_env("ACCELERATE_USE_FSDP"),
            "DeepSpeed": self.deepspeed or parse_flag_from_env("ACCELERATE_USE_DEEPSPEED"),
            "Megatron-LM": parse_flag_from_env("ACCELERATE_USE_MEGATRON_LM"),
        }
        for backend, is_requested in requested.items():
            if is_requested:
                raise ClinrelError(
                    f"{backend} is not supported; remove it from the options and the accelerate configuration, "
                    "and use data parallelism: accelerate launch --multi_gpu"
                )

    def _resolve_precision(self) -> None:
        """Set `bf16` and `fp16` from the options, else from `accelerate launch`, else from the hardware."""
        launcher_precision = os.environ.get("ACCELERATE_MIXED_PRECISION", "no")
        if launcher_precision not in ("no", "bf16", "fp16"):
            raise ClinrelError(f"the mixed precision {launcher_precision} is not supported; use bf16 or fp16")
        if self.bf16 is None:
            self.fp16: bool = self.fp16 or launcher_precision == "fp16"
            self.bf16 = not self.fp16 and (launcher_precision == "bf16" or has_bfloat16(self.use_cpu))


def has_bfloat16(on_cpu: bool) -> bool:
    """Return whether the CPU, or else the GPU, has native bfloat16 instructions."""
    if on_cpu:
        capabilities = torch.cpu.get_capabilities()
        return bool(capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"))
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def _get_default(item: Field[Any]) -> Any:
    return item.default if item.default_factory is MISSING else item.default_factory()

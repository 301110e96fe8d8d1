"""The options of continued pretraining."""

from dataclasses import dataclass

from clinrel.modeling.documents import ClinrelError
from clinrel.training.run_arguments import RunArguments, define_option


@dataclass
class PretrainingArguments(RunArguments):
    """The options of `pretrain_encoder`: every `TrainingArguments` field, and those of the pretraining guide.

    `from_recipe` starts from a recipe. Paths may be `str` or `PathLike`, and a list option accepts a single value.

    Args:
        train_data: Files or directories of text. Labels are ignored.
        output_dir: The encoder directory to write.
        encoder: The Hub name or directory of the encoder to start from.
        eval_data: Text to measure perplexity on. By default, `held_back_share` of the training passages.

    Raises:
        ClinrelError: If an option has an invalid value, or `push_to_hub` is set.

    Example:
        >>> PretrainingArguments(train_data="my-corpus", encoder="my-encoder", output_dir="out").mask_rate
        0.15
    """

    train_data: list[str] = define_option(
        [], "files or directories of text; one named N times is read N times an epoch"
    )
    eval_data: list[str] = define_option([], "text to measure perplexity on; by default, part of the training text")
    held_back_share: float = define_option(0.05, "the fraction of passages for validation, without --eval_data")
    max_held_back: int = define_option(200, "the maximum number of validation passages, of up to 500 characters each")
    sequence_tokens: int = define_option(128, "the length of a packed sequence")
    mask_rate: float = define_option(0.15, "the fraction of tokens to predict")
    head_warmup_steps: int = define_option(200, "steps with the encoder frozen, if it is truncated or has no head")
    head_learning_rate: float = define_option(1e-3, "the learning rate of the head warmup")

    def __post_init__(self) -> None:
        if self.push_to_hub:
            raise ClinrelError(
                "pretraining does not push, because an encoder can memorise its text; "
                "omit `push_to_hub`, and publish the result with `clinrel push OUT REPO_ID`"
            )
        if not self.encoder:
            raise ClinrelError("the recipe names no encoder; set `encoder`")
        for name in ("held_back_share", "mask_rate"):
            if not 0 < getattr(self, name) < 1:
                raise ClinrelError(f"`{name}` must be between 0 and 1")
        for name, minimum in {"max_held_back": 1, "sequence_tokens": 8, "head_warmup_steps": 0}.items():
            if getattr(self, name) < minimum:
                raise ClinrelError(f"`{name}` must be at least {minimum}")
        super().__post_init__()

    @property
    def n_gpu(self) -> int:
        """At most 1: the forward hook that selects the masked positions does not support `DataParallel`."""
        return min(super().n_gpu, 1)

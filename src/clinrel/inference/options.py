"""The options of running a model. This module imports no torch, so invalid values are refused at once."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from clinrel.inference.catalog import find_bundled_model
from clinrel.modeling.documents import ClinrelError
from clinrel.utils.paths import StrPath


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """How a model is loaded and run.

    Args:
        given_entities: Take the entities from the input's labels, and predict only relations and attributes.
        threshold: The minimum score of a relation. Defaults to the value that training tuned.
        backend: `"onnx"` runs the model in int8 on ONNX Runtime, on the CPU.
        device: A torch device. Defaults to an accelerator if one is available.
        dtype: The precision of the encoder. The heads and the CRF stay in float32.
        batch_tokens: The number of tokens in a batch. The default depends on the device.
        trust_remote_code: Run the code that is stored in the checkpoint instead of the installed code.

    Raises:
        ClinrelError: If a value is out of range, or `backend="onnx"` is combined with a `dtype` or a GPU.

    Example:
        >>> ModelOptions(threshold=0.8).backend
        'torch'
    """

    given_entities: bool = False
    threshold: float | None = None
    backend: Literal["torch", "onnx"] = "torch"
    device: str | None = None
    dtype: Literal["float32", "bfloat16", "float16"] = "float32"
    batch_tokens: int | None = None
    trust_remote_code: bool = False

    def __post_init__(self) -> None:
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise ClinrelError(f"`threshold` is {self.threshold}; it must be between 0 and 1")
        if self.batch_tokens is not None and self.batch_tokens < 1:
            raise ClinrelError(f"`batch_tokens` is {self.batch_tokens}; it must be at least 1")
        if self.backend not in ("torch", "onnx"):
            raise ClinrelError(f"`backend` is {self.backend}; it must be torch or onnx")
        if self.dtype not in ("float32", "bfloat16", "float16"):
            raise ClinrelError(f"`dtype` is {self.dtype}; it must be float32, bfloat16 or float16")
        if self.backend == "onnx" and (self.dtype != "float32" or self.device not in (None, "cpu")):
            raise ClinrelError(
                '`backend="onnx"` is int8 on the CPU; omit `dtype` and `device`, or use `backend="torch"`'
            )


def check_model_name(name: StrPath) -> None:
    """Raise if `name` is a local path that contains no checkpoint."""
    if (Path(name).is_absolute() or Path(name).exists()) and not find_bundled_model(name):
        check_model_directory(name)


def check_model_directory(name: StrPath) -> None:
    """Raise unless `name` is a directory with a config.json."""
    if not Path(name, "config.json").is_file():
        raise ClinrelError(
            f"{name} is not a directory with a config.json; pass the output directory of a finished training run, or "
            "a name from `clinrel models`"
        )

"""Loading of trained models and pretrained encoders."""

import logging
import os
from pathlib import Path
from typing import Any, Literal

import torch
from transformers import (
    MODEL_FOR_MASKED_LM_MAPPING,
    AutoConfig,
    AutoModel,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)
from transformers.utils import cached_file

from clinrel.backends.onnx_cache import create_onnx_backend
from clinrel.inference.bundles import assemble_checkpoint
from clinrel.inference.catalog import find_bundled_model
from clinrel.inference.options import ModelOptions, check_model_directory
from clinrel.linking.terms import add_document_terms
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.models import MODEL_CLASSES, ClinrelModel
from clinrel.modeling.onnx_file import ONNX_ENCODER
from clinrel.modeling.pretrained import load_tokenizer
from clinrel.utils.errors import get_first_line, translate_load_errors
from clinrel.utils.paths import StrPath

logger = logging.getLogger(__name__)


def resolve_model(name: StrPath) -> str:
    """Return the checkpoint directory of a bundled model, assembled on first use. Other names are returned as is."""
    bundle = find_bundled_model(name)
    return os.fspath(assemble_checkpoint(bundle) if bundle else name)


def load_model(
    name: StrPath,
    device: str | None = None,
    trust_remote_code: bool = False,
    backend: Literal["torch", "onnx"] = "torch",
) -> ClinrelModel:
    """Load a trained model for inference.

    Args:
        name: A checkpoint directory, the name of a bundled model, or a Hub repository id, in that order of precedence.
            The first use of a bundled model downloads its encoder.
        device: A torch device. Defaults to an accelerator if one is available.
        trust_remote_code: Run the code that is stored in the checkpoint instead of the installed code.
        backend: `"onnx"` makes `extract` run on ONNX Runtime, on the CPU, with an int8 encoder. The first use exports
            the model into the cache.

    Returns:
        The model in evaluation mode.

    Raises:
        ClinrelError: If the checkpoint is missing, incomplete or of a newer format, or `device` is unavailable.

    Example:
        >>> model = load_model("my-model", device="cpu")
        >>> [entity["text"] for entity in model.extract("Ferritin in mild viral pneumonia")["entities"]]
        ['Ferritin', 'mild', 'viral pneumonia']
    """
    ModelOptions(backend=backend, device=device)  # validates the combination
    name = resolve_model(name)
    with translate_load_errors(name):
        classes = {model_class.config_class.model_type: model_class for model_class in MODEL_CLASSES}
        model_type = _read_model_type(name)
        if model_type not in classes:
            raise ClinrelError(
                f"{name} is a plain {model_type} encoder, not a trained clinrel model; pass it to training as `encoder`"
            )
        loader: Any = AutoModel if trust_remote_code else classes[model_type]
        model, report = loader.from_pretrained(name, trust_remote_code=trust_remote_code, output_loading_info=True)
    if report["missing_keys"]:
        raise ClinrelError(f"{name}: the weights do not match config.json; copy or train the model again")
    model.add_terms = add_document_terms
    if model.config.dev_relation_f1 == 0:
        logger.warning("%s has a dev relation F1 of 0: it has learned nothing yet.", name)
    if backend == "onnx":
        model.backend = create_onnx_backend(model, _find_onnx_encoder(name))
        return model
    try:
        return model.to(device or torch.accelerator.current_accelerator(check_available=True) or "cpu")
    except (RuntimeError, AssertionError) as error:
        raise ClinrelError(
            f'the device {device} is unavailable ({get_first_line(error)}); use `device="cpu"`'
        ) from error


def load_encoder(
    name: StrPath, layers: int | None = None, auto_class: Any = AutoModel
) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
    """Load a pretrained encoder and its tokenizer, for `from_encoder`.

    Args:
        name: A Hub repository id or a directory, with safetensors weights and a fast tokenizer.
        layers: Keep only this many of the first layers. By default, all are kept.
        auto_class: The transformers class that loads the weights, such as `AutoModelForMaskedLM`.

    Returns:
        The encoder in float32, and its tokenizer.

    Raises:
        ClinrelError: If `name` cannot be loaded, lacks weights, or is a trained clinrel model.

    Example:
        >>> encoder, tokenizer = load_encoder("my-encoder", layers=1)
        >>> encoder.config.num_hidden_layers
        1
    """
    return load_encoder_with_status(name, layers, auto_class)[:2]


def load_encoder_with_status(name: StrPath, layers: int | None, auto_class: Any) -> tuple[PreTrainedModel, Any, bool]:
    """As `load_encoder`, and whether the model is unmodified: no layer was removed, and no weight was initialised."""
    with translate_load_errors(name):
        if find_bundled_model(name) or _read_model_type(name).startswith("clinrel"):
            raise ClinrelError(f"{name} is a trained model, not an encoder; pass it as `init_from`")
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        if auto_class is not AutoModel and type(config) not in MODEL_FOR_MASKED_LM_MAPPING:
            raise ClinrelError(f"{name}: its architecture has no masked-LM head; choose another `encoder`")
        if is_truncated := bool(layers and layers < config.num_hidden_layers):
            config.num_hidden_layers = layers
            if getattr(config, "layer_types", None):  # ModernBERT validates its length on load
                config.layer_types = config.layer_types[:layers]
        encoder, report = auto_class.from_pretrained(
            name,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
        prefix = f"{encoder.base_model_prefix}." * (encoder.base_model is not encoder)
        if missing := sorted(key for key in report["missing_keys"] if key.startswith(prefix) and "pooler" not in key):
            raise ClinrelError(
                f"{name}: its weights lack {missing[0]} and {len(missing) - 1} more; save the encoder again"
            )
        return encoder, load_tokenizer(name), not is_truncated and not report["missing_keys"]


def _find_onnx_encoder(name: str) -> Path | None:
    """Return the file that `export_model` added to the directory or Hub repository `name`, if there is one."""
    try:
        path = cached_file(name, ONNX_ENCODER)
    except OSError:
        return None
    return Path(path) if path else None


def _read_model_type(name: StrPath) -> str:
    path = Path(name)
    # A mistyped path must not be sent to the Hub as a repository id.
    is_local = path.exists() or len(path.parts) > 2 or (len(path.parts) == 2 and path.parent.is_dir())
    if is_local or os.fspath(name).startswith("."):
        check_model_directory(name)
    return str(PreTrainedConfig.get_config_dict(name)[0].get("model_type"))

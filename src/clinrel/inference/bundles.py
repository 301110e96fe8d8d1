"""Conversion between a checkpoint that was trained with `lora_rank` and a bundle, which omits the encoder's weights."""

import json
import logging
import shutil
from importlib.resources import files
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HTTPError
from safetensors.torch import load_file, save
from transformers import AutoModel

from clinrel.inference.adapters import ADAPTER_FILE, merge_adapter
from clinrel.inference.catalog import MANIFEST_FILE, TENSORS_FILE, BundledModel
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.models import MODEL_CLASSES
from clinrel.modeling.pretrained import load_tokenizer
from clinrel.utils.atomic import open_atomic, stage_path, write_json
from clinrel.utils.cache import get_cache_directory
from clinrel.utils.errors import translate_load_errors, translate_write_errors
from clinrel.utils.hashing import compute_digest, hash_file
from clinrel.utils.paths import StrPath

logger = logging.getLogger(__name__)

_WEIGHTS_FILE = "model.safetensors"
ENCODER_FILES = ["config.json", _WEIGHTS_FILE, "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"]
_EMBEDDINGS_KEY = "encoder.embeddings.word_embeddings.weight"
_ADDED_EMBEDDINGS_KEY = "added_embeddings"
_ADAPTER_PREFIX = "base_model."


def assemble_checkpoint(bundle: BundledModel, encoder: StrPath | None = None) -> Path:
    """Return the cached checkpoint directory of `bundle`. The first call builds it, from `encoder` or a download."""
    # A checkpoint contains the modeling code, so an upgrade of that code needs a new one.
    sources = sorted([*bundle.directory.iterdir(), *Path(str(files("clinrel.modeling"))).glob("*.py")])
    digest = compute_digest(path.read_bytes() for path in sources)
    directory = get_cache_directory("models") / f"{bundle.name}-{digest[:16]}"
    if not directory.is_dir():
        with FileLock(directory.with_suffix(".lock")):
            if not directory.is_dir():
                model = _build_model(bundle, _verify_encoder(bundle, Path(encoder)) if encoder else _download(bundle))
                with stage_path(directory) as staged, translate_write_errors(directory):
                    model.save_pretrained(staged)
                    _add_tokens(staged / "tokenizer.json", bundle.added_tokens)
                    _copy_metadata(bundle.directory, staged, {MANIFEST_FILE, "config.json"})
    return directory


def write_bundle(checkpoint: Path, directory: Path, encoder: str, snapshot: Path) -> None:
    """Write `checkpoint` to `directory` as a bundle in float16. `snapshot` is the Hub snapshot of its `encoder`."""
    weights, results = load_file(checkpoint / _WEIGHTS_FILE), json.loads((checkpoint / "results.json").read_bytes())
    original_vocabulary, vocabulary = (
        _read_tokenizer(path / "tokenizer.json")["model"]["vocab"] for path in (snapshot, checkpoint)
    )
    tensors = {name: tensor for name, tensor in weights.items() if not name.startswith("encoder.")}
    tensors |= load_file(checkpoint / ADAPTER_FILE)
    tensors[_ADDED_EMBEDDINGS_KEY] = weights[_EMBEDDINGS_KEY][len(original_vocabulary) :]
    bundle = BundledModel(
        directory,
        language=results["language"],
        encoder=encoder,
        revision=snapshot.name,
        encoder_sha256=hash_file(snapshot / _WEIGHTS_FILE),
        encoder_bytes=(snapshot / _WEIGHTS_FILE).stat().st_size,
        lora_rank=results["settings"]["lora_rank"],
        added_tokens={token: index for token, index in vocabulary.items() if token not in original_vocabulary},
        scores={},
    )
    with open_atomic(directory / TENSORS_FILE, "wb") as file:
        file.write(save({name: tensor.half() for name, tensor in tensors.items()}))
    bundle.write_manifest()
    _copy_metadata(checkpoint, directory, {"tokenizer.json", "tokenizer_config.json"})


def _download(bundle: BundledModel) -> Path:
    try:
        snapshot = Path(snapshot_download(bundle.encoder, revision=bundle.revision, allow_patterns=ENCODER_FILES))
        (snapshot / _WEIGHTS_FILE).stat()  # offline, an incomplete snapshot is returned as it is
    except (HTTPError, OSError) as error:
        raise ClinrelError(
            f"the model {bundle.name} needs the encoder {bundle.encoder} ({bundle.encoder_bytes / 1e6:.0f} MB), which "
            f"is not cached and could not be downloaded. On a machine with network access, run: hf download "
            f"{bundle.encoder} {' '.join(ENCODER_FILES[:4])} --revision {bundle.revision} --local-dir encoder. "
            f"Copy that directory here, and run: clinrel models {bundle.name} --encoder encoder"
        ) from error
    return snapshot


def _verify_encoder(bundle: BundledModel, directory: Path) -> Path:
    if not (directory / _WEIGHTS_FILE).is_file() or hash_file(directory / _WEIGHTS_FILE) != bundle.encoder_sha256:
        raise ClinrelError(
            f"`encoder` {directory} does not contain the {_WEIGHTS_FILE} of {bundle.encoder} at revision "
            f"{bundle.revision}, which the model {bundle.name} was trained on"
        )
    return directory


def _build_model(bundle: BundledModel, encoder_directory: Path) -> Any:
    logger.info("Assembling the model %s in the cache; this happens once", bundle.name)
    settings = json.loads((bundle.directory / "config.json").read_bytes())
    model_class = next(
        candidate for candidate in MODEL_CLASSES if candidate.config_class.model_type == settings["model_type"]
    )
    tensors = {name: tensor.float() for name, tensor in load_file(bundle.directory / TENSORS_FILE).items()}
    # The caller's random state must not depend on whether the cache was empty.
    with translate_load_errors(encoder_directory), torch.random.fork_rng(devices=[]):
        config = model_class.config_class.from_dict(settings)
        encoder = AutoModel.from_pretrained(
            encoder_directory,
            num_hidden_layers=config.encoder_config.num_hidden_layers,
            dtype=torch.float32,
            use_safetensors=True,
        )
        encoder.pooler = None
        adapter = {name: tensors.pop(name) for name in list(tensors) if name.startswith(_ADAPTER_PREFIX)}
        merge_adapter(encoder, bundle.lora_rank, adapter)
        tensors |= {f"encoder.{name}": tensor for name, tensor in encoder.state_dict().items()}
        added_embeddings = tensors.pop(_ADDED_EMBEDDINGS_KEY)
        original_count = config.encoder_config.vocab_size - len(added_embeddings)
        tensors[_EMBEDDINGS_KEY] = torch.cat([tensors[_EMBEDDINGS_KEY][:original_count], added_embeddings])
        with torch.device("meta"):
            model = model_class(config)
        model.load_state_dict(tensors, assign=True)
        model.tokenizer = load_tokenizer(encoder_directory)
    return model


def _add_tokens(path: Path, tokens: dict[str, int]) -> None:
    if tokens:
        tokenizer = _read_tokenizer(path)
        tokenizer["model"]["vocab"] |= tokens
        write_json(path, tokenizer)


def _read_tokenizer(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes())


def _copy_metadata(source: Path, destination: Path, excluded_names: set[str]) -> None:
    """Copy the card, the results and the like: every file but weights, code and `excluded_names`."""
    for path in source.iterdir():
        if path.is_file() and path.suffix not in (".safetensors", ".py") and path.name not in excluded_names:
            shutil.copyfile(path, destination / path.name)

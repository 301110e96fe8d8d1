"""Export of a model's ONNX graphs on first use, into a cache that is keyed by content."""

import logging
import sys
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from clinrel.backends.onnx_runtime import OnnxBackend
from clinrel.backends.precision import sample_texts
from clinrel.backends.stages import list_stages
from clinrel.datasets_scripts.corpora.starter import load_starter
from clinrel.modeling.batches import WindowCollator
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.onnx_file import has_digest, hash_encoder
from clinrel.utils.atomic import stage_path
from clinrel.utils.cache import get_cache_directory
from clinrel.utils.hashing import compute_digest

logger = logging.getLogger(__name__)

CALIBRATION_CHARACTERS = 5_000
MAX_UNKNOWN_FRACTION = 0.1
_PACKAGES = ("onnx", "onnxruntime", "onnxscript")


def check_onnx_support(model: Any) -> None:
    """Raise unless the `onnx` extra is installed and the encoder of `model` can be exported."""
    if missing := [name for name in _PACKAGES if find_spec(name) is None]:
        raise ClinrelError(f'ONNX needs {", ".join(missing)}; in the clinrel directory, run: pip install ".[onnx]"')
    config = model.encoder.config
    if config.model_type not in ("bert", "mpnet") or not str(config.hidden_act).startswith("gelu"):
        raise ClinrelError(
            f"ONNX supports BERT and MPNet encoders with GELU, and this is {config.model_type} with "
            f'{getattr(config, "hidden_act", "another activation")}; use `backend="torch"`'
        )


def create_onnx_backend(model: Any, encoder_path: Path | None = None) -> OnnxBackend:
    """Return a backend for `model`, which is on the CPU. `encoder_path` is used if it is an export of its encoder."""
    check_onnx_support(model)
    digest = hash_encoder(model.encoder)
    if encoder_path is None or not has_digest(encoder_path, digest):
        key = compute_digest([digest, Path(__file__).with_name("onnx_encoder.py").read_bytes()])
        encoder_path = _get_cached_path(f"encoder-{key[:32]}.onnx", partial(write_encoder_graph, model, digest))
    stage_paths = {}
    if names := list_stages(model):
        directory = _get_cached_path(f"heads-{_hash_heads(model)[:32]}", partial(_write_stage_graphs, model))
        stage_paths = {name: directory / f"{name}.onnx" for name in names}
    backend = OnnxBackend(model, encoder_path, stage_paths)
    backend.open_sessions()
    return backend


def write_encoder_graph(model: Any, digest: str, path: Path) -> None:
    """Quantise the encoder of `model`, whose `hash_encoder` is `digest`, and write it to `path`."""
    from clinrel.backends.onnx_encoder import build_encoder_graph

    # Never the user's text: the file contains statistics of it, and may be published.
    documents = sample_texts(load_starter(select_starter_corpus(model), "train"), CALIBRATION_CHARACTERS)
    collator = WindowCollator(model.config, model.tokenizer)

    def run_calibration() -> None:
        for window in collator.windows(documents, with_labels=False):  # one at a time, without padding
            input_ids = torch.from_numpy(collator.collate_inputs([window])["input_ids"])
            model.encode(input_ids, torch.ones_like(input_ids))

    path.write_bytes(build_encoder_graph(model.encoder, run_calibration, digest).SerializeToString())


def select_starter_corpus(model: Any) -> str:
    """Return "tcm" if the model's tokenizer covers Chinese, else "trials"."""
    text = "".join(document["text"] for document in sample_texts(load_starter("tcm", "train"), 1_000))
    token_ids = model.tokenizer(text, verbose=False)["input_ids"]
    return "tcm" if token_ids.count(model.tokenizer.unk_token_id) < MAX_UNKNOWN_FRACTION * len(token_ids) else "trials"


def _write_stage_graphs(model: Any, directory: Path) -> None:
    from clinrel.backends.onnx_stages import export_stages

    directory.mkdir()
    for name, graph in export_stages(model):
        (directory / f"{name}.onnx").write_bytes(graph.SerializeToString())


def _hash_heads(model: Any) -> str:
    """Return the digest of the weights, settings and source code that the stage graphs are traced from."""
    weights = [tensor.numpy().data for name, tensor in model.state_dict().items() if not name.startswith("encoder.")]
    model_code = Path(str(sys.modules[type(model.tagger).__module__].__file__)).parent.glob("*.py")
    sources = [*sorted(model_code), Path(__file__).with_name("onnx_stages.py")]
    settings = repr([model.schema, model.config.label_embedding, list_stages(model)])
    return compute_digest([*weights, settings, *(path.read_bytes() for path in sources)])


def _get_cached_path(name: str, write: Callable[[Path], None]) -> Path:
    """Return the cache entry `name`. If it is missing, one process writes it while the others wait."""
    path = get_cache_directory("onnx") / name
    if not path.exists():
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                logger.info("Exporting the model's %s to %s", name.partition("-")[0], path)
                with stage_path(path) as staged:
                    write(staged)
    return path

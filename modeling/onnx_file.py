"""The name of a checkpoint's ONNX encoder, and the digest that ties the file to its weights."""

import hashlib
import json
import mmap
from pathlib import Path
from typing import Any

ONNX_ENCODER = "encoder.int8.onnx"
DIGEST_KEY = "clinrel_encoder_sha256"
_GRAPH_SETTINGS = ("model_type", "num_attention_heads", "hidden_act", "layer_norm_eps")


def hash_encoder(encoder: Any) -> str:
    """Return the digest of the weights and settings that determine an export of `encoder`."""
    weights = hashlib.sha256()
    for tensor in encoder.state_dict().values():
        weights.update(tensor.detach().cpu().float().contiguous().numpy().data)
    settings = [getattr(encoder.config, name, None) for name in _GRAPH_SETTINGS]
    return hashlib.sha256((weights.hexdigest() + json.dumps(settings)).encode()).hexdigest()


def has_digest(path: Path, digest: str) -> bool:
    """Return whether the ONNX file records `digest`. The metadata is plain text at its end, so this needs no parser."""
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.rfind(digest.encode()) >= 0

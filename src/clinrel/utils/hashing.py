"""SHA-256 digests of text, files and model weights."""

import hashlib
from collections.abc import Buffer, Iterable
from pathlib import Path
from typing import Any


def compute_digest(parts: Iterable[str | Buffer]) -> str:
    """Return the hexadecimal SHA-256 digest of the concatenated `parts`."""
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part.encode(errors="surrogatepass") if isinstance(part, str) else part)
    return digest.hexdigest()


def hash_file(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the content of `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_weights(model: Any) -> str:
    """Return the digest of the tensors in the `state_dict` of `model`."""
    import torch  # slow, and the other functions do not need it

    # As bytes, because NumPy has no bfloat16.
    return compute_digest(
        tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data
        for tensor in model.state_dict().values()
    )

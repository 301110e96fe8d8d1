"""The cache directory, and cached downloads."""

import hashlib
import logging
import shutil
from http.client import HTTPException
from pathlib import Path
from urllib.request import urlopen

from huggingface_hub import constants

from clinrel.modeling.documents import ClinrelError
from clinrel.utils.atomic import stage_path

logger = logging.getLogger(__name__)


def get_cache_directory(name: str, root: str | Path | None = None) -> Path:
    """Return `root/clinrel/name`, by default under `HF_HOME`. It can contain patient text, so its mode is 0700."""
    base_directory = Path(root or constants.HF_HOME).expanduser() / "clinrel"
    base_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    base_directory.chmod(0o700)
    (base_directory / name).mkdir(mode=0o700, exist_ok=True)
    return base_directory / name


def download_file(url: str, file_name: str, sha256: str | None = None) -> Path:
    """Return the cached copy of `url`. A download is cached only if it is complete and matches `sha256`, if given."""
    path = get_cache_directory("downloads") / file_name
    if path.exists():
        return path
    remedy = "download it elsewhere and give the path of that local copy"
    if constants.HF_HUB_OFFLINE:
        raise ClinrelError(f"{url} is not in the cache and HF_HUB_OFFLINE is set; {remedy}")
    logger.info("Downloading %s to %s", url, path)
    with stage_path(path) as staged, staged.open("w+b") as file:
        try:
            with urlopen(url, timeout=30) as response:
                shutil.copyfileobj(response, file)
                # Reading in blocks does not raise when the connection closes early.
                if file.tell() < int(response.headers.get("Content-Length", 0)):
                    raise HTTPException("the response is truncated")
        except (OSError, HTTPException) as error:
            raise ClinrelError(f"cannot download {url} ({error}); check the network, or {remedy}") from error
        file.seek(0)
        if sha256 and hashlib.file_digest(file, "sha256").hexdigest() != sha256:
            raise ClinrelError(f"{url} is not the published file: its SHA-256 differs; try again, or {remedy}")
    return path

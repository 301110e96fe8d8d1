"""Pushing a model, an encoder or a corpus to the Hub. The rules of every upload are in `modeling.publishing`."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import gettempdir

import yaml
from huggingface_hub import RepoCard
from huggingface_hub.utils import validate_repo_id

from clinrel.datasets_scripts.corpora.specifiers import CorpusSpecifier
from clinrel.datasets_scripts.reading import ReadOptions
from clinrel.hub.cards import render_card, render_corpus_card
from clinrel.hub.metadata import normalize_license
from clinrel.inference.catalog import find_bundled_model
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.onnx_file import ONNX_ENCODER
from clinrel.modeling.publishing import (
    CARD,
    RESULTS,
    WEIGHTS,
    Files,
    Repo,
    get_default_files,
    list_model_files,
    read_card_text,
    remove_stale_export,
    require_hub,
    translate_hub_errors,
)
from clinrel.utils.atomic import create_staging_directory
from clinrel.utils.paths import StrPath


@dataclass(frozen=True)
class PushResult:
    """The outcome of `push_to_hub`.

    Args:
        repo_type: "model" or "dataset".
        file_sizes: The size in bytes of each file, by its name in the repository.
        url: The repository's URL, or None after a dry run.
    """

    repo_type: str
    file_sizes: dict[str, int]
    url: str | None


def push_to_hub(
    source: StrPath,
    repo_id: str,
    *,
    public: bool = False,
    dry_run: bool = False,
    license: str | None = None,
    overwrite_card: bool = False,
    upload_text: bool = False,
    skip_invalid: bool = False,
    local_copy: StrPath | None = None,
    read_options: ReadOptions | None = None,
) -> PushResult:
    """Upload a model, an encoder or a corpus to the Hugging Face Hub, in one commit.

    Args:
        source: A model or encoder directory, the name of a bundled model, or a corpus specifier.
        repo_id: The repository, such as "my-team/my-model". It is created if necessary.
        public: Create, or push to, a public repository.
        dry_run: List the files without contacting the repository.
        license: The licence identifier for the card, such as "mit".
        overwrite_card: Discard edits that were made to the card on the Hub, instead of merging them.
        upload_text: Consent to uploading the full text of a corpus.
        skip_invalid: Omit a corpus's invalid annotations.
        local_copy: A local copy of a `public:NAME` corpus.
        read_options: How a corpus's files are read.

    Returns:
        The files and the repository's URL.

    Raises:
        ClinrelError: If `source` is incomplete, `license` is unknown, a corpus lacks `upload_text`, the Hub is
            offline, the token is missing, or the repository has the other visibility.

    Example:
        >>> result = push_to_hub("my-model", "my-team/my-model", dry_run=True)
        >>> result.repo_type, "model.safetensors" in result.file_sizes
        ('model', True)
    """
    source, license = os.fspath(source), license and normalize_license(license)
    is_bundled = find_bundled_model(source) is not None
    if not (is_bundled or Path(source).exists()) and CorpusSpecifier.parse(source).kind == "files":
        raise ClinrelError(f"{source}: no such file or directory; pass a model, a corpus, or starter:NAME")
    with translate_hub_errors(repo_id):
        validate_repo_id(repo_id)
    is_model = is_bundled or is_model_directory(Path(source))
    if not dry_run:
        if not (is_model or upload_text):
            raise ClinrelError(
                f"{source} is not a model directory, and pushing a corpus uploads the full text, id and kept fields "
                "of every document; pass `upload_text=True` if they may leave this machine"
            )
        require_hub()
    if is_bundled:
        from clinrel.inference.loading import resolve_model  # imports torch

        source = resolve_model(source)
    with create_staging_directory(gettempdir()) as directory:
        if is_model:
            files = prepare_model(Path(source), license)
        else:
            specifier = CorpusSpecifier.parse(source, local_copy=local_copy)
            files = _prepare_corpus(specifier, directory, repo_id, read_options or ReadOptions(), license, skip_invalid)
        sizes = {
            name: len(content) if isinstance(content, bytes) else content.stat().st_size
            for name, content in sorted({**get_default_files(files), **files}.items())
        }
        repo_type = "model" if is_model else "dataset"
        if dry_run:
            return PushResult(repo_type, sizes, None)
        repo = Repo.open(repo_id, repo_type, public)
        if is_model:
            repo.upload_model(files, overwrite_card=overwrite_card)
        else:
            repo.upload_files(files, _is_corpus_file, overwrite_card=overwrite_card)
    return PushResult(repo_type, sizes, repo.url)


def is_model_directory(directory: Path) -> bool:
    """Return true also for a damaged or unfinished model, which must not be read as a corpus."""
    patterns = ("*.safetensors", "tokenizer.json", ".unfinished-run.json")
    return any(any(directory.glob(pattern)) for pattern in patterns)


def prepare_model(directory: Path, license: str | None = None) -> Files:
    """Return the files to upload from `directory`, which is not modified."""
    remedy = "pass the output directory of a finished training run"
    for names in (["config.json"], [WEIGHTS, f"{WEIGHTS}.index.json"], ["tokenizer.json"]):
        if not any((directory / name).is_file() for name in names):
            raise ClinrelError(f"{directory} has no {names[0]}; {remedy}")
    files = list_model_files(directory)
    is_trained_model = "models.py" in files
    if ONNX_ENCODER in files:
        from clinrel.inference.loading import load_model  # imports torch

        files = remove_stale_export(files, load_model(directory, "cpu").encoder if is_trained_model else None)
    if CARD not in files and RESULTS in files and is_trained_model:
        try:
            results, config = (json.loads((directory / name).read_bytes()) for name in (RESULTS, "config.json"))
            files[CARD] = render_card(results, config).encode()
        except (ValueError, LookupError) as error:
            raise ClinrelError(f"{directory} has no {CARD}, and its {RESULTS} is incomplete; {remedy}") from error
    if license:
        text = read_card_text({**get_default_files(files), **files}.get(CARD, b""))
        try:
            card = RepoCard(text)
        except (ValueError, yaml.YAMLError) as error:
            raise ClinrelError(f"{directory / CARD}: the block between its --- lines is not valid YAML") from error
        card.data["license"] = license
        files[CARD] = card.content.encode()
    return files


def _prepare_corpus(
    specifier: CorpusSpecifier,
    directory: Path,
    repo_id: str,
    options: ReadOptions,
    license: str | None,
    skip_invalid: bool,
) -> Files:
    """Return a card and one Parquet file per split, which is written into `directory`."""
    from clinrel.datasets_scripts.builders import load_corpus_dataset  # imports datasets

    splits = load_corpus_dataset(specifier, options, skip_invalid=skip_invalid)
    names = {str(split): f"data/{split}.parquet" for split in splits}
    card = render_corpus_card(splits, names, repo_id, specifier.corpus_id, license)
    files: dict[str, Path | bytes] = {CARD: card.encode()}
    for split, name in names.items():
        files[name] = path = directory / f"{split}.parquet"
        splits[split].to_parquet(path)
    return files


def _is_corpus_file(name: str) -> bool:
    return bool(re.fullmatch(r"data/(train|dev|test|val|valid|validation)\.parquet", name))

"""Uploads to the Hub: private by default, never in offline mode, and of known file names only."""

import json
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi, get_token, is_offline_mode
from huggingface_hub.errors import EntryNotFoundError, HTTPError
from transformers.dynamic_module_utils import get_relative_import_files

from .card_merging import hash_card, insert_notice, merge_cards
from .documents import ClinrelError
from .endpoint_files import ENDPOINT_FILES
from .onnx_file import ONNX_ENCODER, has_digest, hash_encoder

CARD, RESULTS, WEIGHTS = "README.md", "results.json", "model.safetensors"
CARD_DIGESTS = ".card-digests.json"
_DATA_FILES = (
    *("config.json", CARD, RESULTS, WEIGHTS, f"{WEIGHTS}.index.json", ONNX_ENCODER),
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
)
_SHARD = re.compile(r"model-\d{5}-of-\d{5}\.safetensors")
_MODEL_ID_LINE = re.compile(r"""^model_id = r?["'][^\r\n]*""", re.MULTILINE)
_CHANGED_WEIGHTS_NOTICE = (
    "> **The weights were changed after this card was written. Its scores are those of the earlier ones.**"
)
_MINIMAL_CARD = b"---\nlibrary_name: transformers\npipeline_tag: token-classification\n---\n"

Files = Mapping[str, Path | bytes]

logger = logging.getLogger("clinrel.publishing")


@dataclass(frozen=True)
class Repo:
    """An existing Hub repository with the requested visibility."""

    api: HfApi
    id: str
    type: str

    @classmethod
    def open(cls, repo_id: str, repo_type: str, public: bool, token: str | bool | None = None) -> "Repo":
        """Create the repository if necessary. The visibility of an existing one is never changed."""
        require_hub(token)
        api = HfApi(token=token)
        with translate_hub_errors(repo_id):
            repo_id = api.create_repo(repo_id, repo_type=repo_type, private=not public, exist_ok=True).repo_id
            private = api.repo_info(repo_id, repo_type=repo_type).private
        if not private and not public:
            raise ClinrelError(
                f"{repo_id} is public; to push there, pass `public=True` (private=False to push_to_hub), "
                "or choose another repository"
            )
        if private and public:
            raise ClinrelError(
                f"{repo_id} is private, and making it public would expose its earlier commits; change that in its "
                "settings on the Hub, choose a new repository, or omit `public=True` (private=False in push_to_hub)"
            )
        return cls(api, repo_id, repo_type)

    @property
    def url(self) -> str:
        return f"{self.api.endpoint}/{'datasets/' * (self.type == 'dataset')}{self.id}"

    def upload_files(
        self,
        files: Files,
        is_managed: Callable[[str], bool],
        *,
        default_files: Files | None = None,
        overwrite_card: bool = False,
        revision: str | None = None,
        commit_message: str | None = None,
        **commit_options: Any,
    ) -> str:
        """Upload `files` in one commit and return its URL.

        The commit also adds those of `default_files` that the repository lacks, and deletes the other files for which
        `is_managed` is true. Edits made to the card on the Hub are merged in, unless `overwrite_card` is set.
        """
        with translate_hub_errors(self.id):
            if revision and not revision.startswith("refs/pr/"):
                self.api.create_branch(self.id, branch=revision, repo_type=self.type, exist_ok=True)
            info: Any = self.api.repo_info(self.id, repo_type=self.type, revision=revision)
            existing = [file.rfilename for file in info.siblings or []]
            defaults = {name: content for name, content in (default_files or {}).items() if name not in existing}
            files = {**defaults, **files}
            if CARD in files:
                card = read_card_text(files[CARD])
                files[CARD_DIGESTS] = json.dumps(hash_card(card)).encode()
                if CARD in existing and not overwrite_card:
                    files[CARD] = self._merge_card(card, info.sha, CARD_DIGESTS in existing).encode()
            stale = [name for name in existing if is_managed(name) and name not in (CARD, *files)]
            return self.api.create_commit(
                self.id,
                [*map(CommitOperationAdd, files, files.values()), *map(CommitOperationDelete, stale)],
                repo_type=self.type,
                revision=revision,
                parent_commit=info.sha,  # fail rather than overwrite an edit made during the upload
                commit_message=commit_message or f"Upload {self.type}",
                **commit_options,
            )

    def upload_model(self, files: Files, **options: Any) -> str:
        """Upload a model or an encoder, with this repository's id in the card's usage snippet."""
        if card := files.get(CARD):
            text = _MODEL_ID_LINE.sub(f'model_id = "{self.id}"', read_card_text(card))
            files = {**files, CARD: text.encode()}
        code_files = _list_code_files(Path(__file__).parent)
        return self.upload_files(
            files,
            lambda name: name in code_files or _is_data_file(name),
            default_files=get_default_files(files),
            **options,
        )

    def _merge_card(self, card: str, revision: str, has_base: bool) -> str:
        with TemporaryDirectory() as directory:

            def download_text(name: str) -> str:
                path = self.api.hf_hub_download(
                    self.id, name, repo_type=self.type, revision=revision, cache_dir=directory
                )
                return Path(path).read_text("utf-8-sig")

            base = json.loads(download_text(CARD_DIGESTS)) if has_base else None
            merged, has_conflict = merge_cards(card, download_text(CARD), base)
        if has_conflict:
            logger.warning(
                "Parts of the card of %s differ both locally and on the Hub. The Hub's version of them is kept, under "
                "a notice; `overwrite_card=True` replaces the whole card.",
                self.id,
            )
        return merged


class PushToHub:
    """Replaces the `push_to_hub` of transformers, which makes repositories public and writes an empty card."""

    # The directory or repository id that `from_pretrained` loaded, and its download options.
    _origin: tuple[str, dict[str, Any]] | None = None

    def set_origin(self, name_or_path: str | PathLike[str], hub_options: Mapping[str, Any]) -> None:
        directory = Path(name_or_path)
        options = {name: hub_options[name] for name in ("cache_dir", "revision", "subfolder") if name in hub_options}
        self._origin = str(directory.resolve() if directory.is_dir() else name_or_path), options

    def find_origin_file(self, name: str, token: str | bool | None = None) -> Path | None:
        """Return the file `name` of the directory or repository that the model was loaded from, if it exists."""
        if self._origin is None:
            return None
        source, options = self._origin
        if Path(source).is_absolute():
            path = Path(source, options.get("subfolder") or "", name)
            return path if path.is_file() else None
        try:
            return Path(HfApi(token=token).hf_hub_download(source, name, **options))
        except EntryNotFoundError:
            return None

    def push_to_hub(
        self: Any,
        repo_id: str,
        *,
        private: bool | None = True,
        token: str | bool | None = None,
        revision: str | None = None,
        create_pr: bool = False,
        commit_message: str | None = None,
        commit_description: str | None = None,
        max_shard_size: int | str = "50GB",
        overwrite_card: bool = False,
    ) -> str:
        """Upload the model in memory, with the card of the checkpoint that it was loaded from.

        Args:
            repo_id: The repository, such as "my-team/my-model". It is created if necessary.
            private: Only `False` creates, or pushes to, a public repository.
            token: A Hub token with write access. Defaults to the stored token.
            revision: The branch to commit to.
            create_pr: Whether to open a pull request instead of committing.
            commit_message: The commit's subject.
            commit_description: The commit's body.
            max_shard_size: The maximum size of a weight file.
            overwrite_card: Whether to discard edits that were made to the card on the Hub.

        Returns:
            The URL of the commit.

        Raises:
            ClinrelError: If the Hub is offline, the token is missing, or the repository has the other visibility.

        Example:
            >>> from clinrel import load_model
            >>> load_model("my-model").push_to_hub("my-team/my-model")  # doctest: +SKIP
        """
        repo = Repo.open(repo_id, "model", private is False, token)
        with translate_hub_errors(repo.id):
            files: dict[str, Path | bytes] = {
                name: path for name in (CARD, RESULTS, ONNX_ENCODER) if (path := self.find_origin_file(name, token))
            }
            if files.keys() & {CARD, RESULTS} and not self._has_origin_weights(token):
                files.pop(RESULTS, None)
                if CARD in files:
                    files[CARD] = insert_notice(read_card_text(files[CARD]), _CHANGED_WEIGHTS_NOTICE).encode()
        with TemporaryDirectory() as directory:
            self.save_pretrained(directory, max_shard_size=max_shard_size)
            return repo.upload_model(
                remove_stale_export(files, self.encoder) | list_model_files(Path(directory)),
                overwrite_card=overwrite_card,
                revision=revision,
                create_pr=create_pr,
                commit_message=commit_message,
                commit_description=commit_description,
            )

    def _has_origin_weights(self: Any, token: str | bool | None) -> bool:
        source, options = self._origin
        stored, current = type(self).from_pretrained(source, token=token, **options).state_dict(), self.state_dict()
        return stored.keys() == current.keys() and all(
            stored[name].equal(current[name].cpu().float()) for name in stored
        )


def require_hub(token: str | bool | None = None) -> None:
    """Check the preconditions of a push that need no connection."""
    if is_offline_mode():
        raise ClinrelError(
            "the Hub is in offline mode, so nothing is pushed; unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE"
        )
    if not (get_token() if token in (None, True) else token):
        raise ClinrelError("a push needs a Hub token that may write; run `hf auth login`, or set HF_TOKEN")


def list_model_files(directory: Path) -> dict[str, Path | bytes]:
    """Return the files of a model or encoder directory that may be uploaded."""
    code_files = _list_code_files(directory) if "auto_map" in (directory / "config.json").read_text("utf-8") else set()
    return {
        path.name: path
        for path in sorted(directory.iterdir())
        if path.is_file() and (path.name in code_files or _is_data_file(path.name))
    }


def get_default_files(files: Files) -> Files:
    """Return the files that Inference Endpoints need, if `files` are those of a trained model."""
    return {**ENDPOINT_FILES, CARD: _MINIMAL_CARD} if "models.py" in files else {}


def remove_stale_export(files: Files, encoder: Any) -> dict[str, Path | bytes]:
    """Return `files` without the ONNX encoder, unless it was exported from `encoder`."""
    files, path = dict(files), files.get(ONNX_ENCODER)
    if isinstance(path, Path) and (encoder is None or not has_digest(path, hash_encoder(encoder))):
        logger.warning("%s was not exported from these weights, so it is not uploaded", ONNX_ENCODER)
        del files[ONNX_ENCODER]
    return files


def read_card_text(card: Path | bytes) -> str:
    try:
        return (card if isinstance(card, bytes) else card.read_bytes()).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise ClinrelError(f"the model's {CARD} is not UTF-8; save it as UTF-8") from error


@contextmanager
def translate_hub_errors(repo_id: str) -> Iterator[None]:
    try:
        yield
    except ClinrelError:
        raise
    except (HTTPError, OSError, ValueError, RuntimeError) as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        remedies: dict[int | None, str] = {
            **dict.fromkeys((401, 403), "use a token that may write there"),
            412: "the repository changed during the upload, so push again",
        }
        remedy = remedies.get(status, "check the repository's name and the network")
        raise ClinrelError(f"cannot push to {repo_id} ({' '.join(str(error).split())}); {remedy}") from error


def _is_data_file(name: str) -> bool:
    return name in _DATA_FILES or bool(_SHARD.fullmatch(name))


def _list_code_files(directory: Path) -> set[str]:
    """Return models.py and its transitive imports, which are what `save_pretrained` writes."""
    return {"models.py", *(Path(file).name for file in get_relative_import_files(directory / "models.py"))}

"""The `push_to_hub` option of a training run."""

import logging
import shlex
from collections.abc import Iterator
from contextlib import contextmanager

from huggingface_hub.errors import HfHubHTTPError

from clinrel.hub.uploads import prepare_model
from clinrel.modeling.documents import ClinrelError
from clinrel.modeling.publishing import Repo, translate_hub_errors
from clinrel.training.runs import Run

logger = logging.getLogger(__name__)


@contextmanager
def push_after_training(run: Run) -> Iterator[None]:
    """With `push_to_hub`, check write access on entry, and upload the model on exit."""
    args = run.args
    if not args.push_to_hub:
        yield
        return
    repo_id = args.hub_model_id or run.directory.resolve().name

    def check_write_access() -> str:
        repo = Repo.open(repo_id, "model", args.public, args.hub_token)
        with translate_hub_errors(repo.id):
            try:
                repo.api.auth_check(repo.id, write=True)
            except HfHubHTTPError as error:
                if error.response.status_code == 403:  # another status means that the Hub lacks this endpoint
                    raise
        return repo.id

    repo_id = run.call_on_main_process(check_write_access)
    yield
    if args.process_index == 0:
        try:
            # The repository may have been made public during training.
            repo = Repo.open(repo_id, "model", args.public, args.hub_token)
            repo.upload_model(prepare_model(run.directory), revision=args.hub_revision)
        except ClinrelError as error:
            retry_command = shlex.join(["clinrel", "push", str(run.directory), repo_id, *["--public"] * args.public])
            raise ClinrelError(
                f"{error}. The trained model is in {run.directory}; push it with: {retry_command}"
            ) from error
        logger.info("Pushed to %s", repo.url)

"""The intermediate checkpoints that `Trainer` writes into an output directory."""

import json
import shutil
from collections.abc import Iterable
from pathlib import Path

# Present from the first write to a checkpoint until every process has written its part.
INCOMPLETE_MARKER = ".incomplete"
_STATE_FILE = "trainer_state.json"


def get_checkpoint_step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def list_checkpoints(directory: Path) -> list[Path]:
    """Return the checkpoints in `directory`, complete or not, in step order."""
    paths = (path for path in directory.glob("checkpoint-*") if path.name.removeprefix("checkpoint-").isdigit())
    return sorted(paths, key=get_checkpoint_step)


def is_complete_checkpoint(checkpoint: Path) -> bool:
    try:
        json.loads((checkpoint / _STATE_FILE).read_bytes())
    except OSError, ValueError:
        return False
    return not (checkpoint / INCOMPLETE_MARKER).exists()


def remove_checkpoints(checkpoints: Iterable[Path]) -> None:
    for checkpoint in checkpoints:
        # Removed first, so that a partly deleted checkpoint is never resumed.
        (checkpoint / _STATE_FILE).unlink(missing_ok=True)
        shutil.rmtree(checkpoint)

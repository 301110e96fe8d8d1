"""Conversion of other libraries' exceptions to one-line `ClinrelError` messages."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from clinrel.modeling.documents import ClinrelError
from clinrel.utils.paths import StrPath


def get_first_line(error: BaseException) -> str:
    """Return the first line of the message of `error`."""
    return str(error).strip().partition("\n")[0]


@contextmanager
def translate_load_errors(name: StrPath) -> Iterator[None]:
    """Silence the load reports of transformers, and convert a failure to load `name` to a `ClinrelError`."""
    import transformers  # slow, and the other functions serve commands that load no model
    from huggingface_hub.errors import HFValidationError
    from safetensors import SafetensorError

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except ClinrelError:
        raise
    except (OSError, ValueError, SafetensorError) as error:
        if Path(name).is_dir() or not isinstance(error, OSError | HFValidationError):
            raise ClinrelError(f"{name} cannot be loaded: {get_first_line(error)}") from error
        raise ClinrelError(
            f"{name} is not a local directory, and the download from the Hub failed ({get_first_line(error)}); "
            "check the name and the network, or pass a local copy"
        ) from error
    finally:
        transformers.logging.set_verbosity(verbosity)


@contextmanager
def translate_write_errors(directory: StrPath) -> Iterator[None]:
    """Convert a failure to write to `directory`: torch, safetensors and tokenizers each raise their own class."""
    try:
        yield
    except Exception as error:
        raise ClinrelError(
            f"writing to {directory} failed ({get_first_line(error)}); if the disk is full, free space and run again"
        ) from error

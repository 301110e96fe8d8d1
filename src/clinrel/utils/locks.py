"""Exclusive access to an output across processes."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from clinrel.modeling.documents import ClinrelError


@contextmanager
def acquire_lock(lock_file: Path, output: Path) -> Iterator[None]:
    """Lock `output` through `lock_file`, or raise at once. The kernel releases the lock of a killed process."""
    try:
        lock = FileLock(lock_file, blocking=False).acquire()
    except Timeout as error:
        raise ClinrelError(f"another run is writing to {output}; wait for it, or choose another output") from error
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot delete an open file
                lock_file.unlink()

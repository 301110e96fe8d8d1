"""Atomic writes: after any failure, the destination holds its earlier content and no temporary file remains."""

import json
import os
import shutil
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from clinrel.utils.paths import StrPath

TEMPORARY_PREFIX = ".clinrel-"


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Raise `SystemExit` on SIGTERM, so that cleanup runs. A handler that the program installed is kept."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


@contextmanager
def create_staging_directory(parent: StrPath) -> Iterator[Path]:
    """Yield an owner-only temporary directory in `parent`. It is removed on exit, also after SIGTERM."""
    Path(parent).mkdir(parents=True, exist_ok=True)
    with exit_on_sigterm(), TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=parent) as directory:
        yield Path(directory)


def replace_path(staged: Path, destination: Path) -> None:
    """Flush `staged` and rename it to `destination`, whose permissions it takes over."""
    if staged.is_file():
        with staged.open("ab") as file:
            os.fsync(file.fileno())
    if destination.exists():
        shutil.copymode(destination, staged)
    staged.replace(destination)


@contextmanager
def stage_path(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path. On success, the file or directory created there replaces `path`."""
    destination = Path(path).resolve()
    with create_staging_directory(destination.parent) as directory:
        yield directory / destination.name
        replace_path(directory / destination.name, destination)


@contextmanager
def open_atomic(path: StrPath, mode: str = "w", encoding: str = "utf-8") -> Iterator[IO[Any]]:
    """Open `path` for an atomic write, without newline translation. A pipe or a device is written directly."""
    options: dict[str, Any] = {} if "b" in mode else {"encoding": encoding, "newline": ""}
    path = Path(path)
    if path.exists() and not path.is_file():
        with path.open(mode, **options) as file:
            yield file
    else:
        with stage_path(path) as staged, staged.open(mode, **options) as file:
            yield file


def write_json(path: StrPath, value: object) -> None:
    """Write `value` to `path` atomically, as indented JSON."""
    with open_atomic(path) as file:
        file.write(json.dumps(value, ensure_ascii=False, indent=2) + "\n")

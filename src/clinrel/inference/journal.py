"""The journal of an extraction: its finished chunks, stored beside the output until that is complete."""

import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypedDict

from clinrel.modeling.documents import ClinrelError, Document
from clinrel.utils.locks import acquire_lock
from clinrel.utils.resuming import describe_changed_settings

logger = logging.getLogger(__name__)


class ChunkResult(TypedDict):
    input: str  # a digest of the chunk as it was read
    documents: list[Document]
    rejects: list[tuple[str, str]]  # location and cause
    foreign: int  # the number of documents that are mostly unknown to the tokenizer


def format_settings(**values: object) -> dict[str, Any]:
    """Return `values` under the keys that a journal stores, which are option names."""
    return {f"--{name.replace('_', '-')}": value for name, value in values.items()}


def _format_setting_names(names: str) -> str:
    return re.sub(r"--([\w-]+)", lambda match: f"`{match[1].replace('-', '_')}`", names)


class Journal:
    """One file: a line of settings, then a line for each chunk, in order. Only its last line can be incomplete."""

    def __init__(self, output: Path) -> None:
        self.output = output
        self.directory = output.with_name(f"{output.name}.clinrel-unfinished")
        self.staging = self.directory / "result"
        # While this exists, the file at the output path was written by this run.
        self.publishing_marker = self.directory / "publishing"
        self._path = self.directory / "chunks"

    @contextmanager
    def acquire(self) -> Iterator[None]:
        """Lock the output. The directory is kept on exit only if it contains chunks to resume from."""
        self.directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            with suppress(OSError):  # some network and FAT file systems have no modes
                self.directory.chmod(0o700)  # an existing one may have been restored from a copy
            with acquire_lock(self.directory / "lock", self.output):
                try:
                    yield
                finally:
                    shutil.rmtree(self.staging, ignore_errors=True)
                    if not self._has_chunks():
                        self.clear()
        finally:
            with suppress(OSError):
                self.directory.rmdir()

    def start(self, settings: dict[str, Any], may_discard: bool) -> None:
        """Resume after the last complete chunk if `settings` are those of the unfinished run."""
        if self._has_chunks():
            stored, current = json.loads(next(self._iter_lines())), json.loads(json.dumps(settings))
            if not (changed := _format_setting_names(describe_changed_settings(stored, current))):
                os.truncate(self._path, sum(map(len, self._iter_lines())))
                logger.info("Resuming the unfinished run in %s", self.directory)
                return
            if not may_discard:
                raise self.create_mismatch_error(changed)
            logger.info("Starting from scratch, because these changed since the unfinished run: %s", changed)
        self.clear()
        self._path.touch(mode=0o600)
        self.append(settings)

    def create_mismatch_error(self, changed: str) -> ClinrelError:
        return ClinrelError(
            f"the run for {self.output} is unfinished, and since then these changed: {changed}; restore them to "
            f"resume, or delete {self.directory} to start from scratch"
        )

    def append(self, record: ChunkResult | dict[str, Any]) -> None:
        with self.translate_write_errors(), self._path.open("ab") as file:
            file.write(json.dumps(record, ensure_ascii=False).encode(errors="surrogatepass") + b"\n")
            file.flush()
            os.fsync(file.fileno())

    def iter_chunks(self) -> Iterator[ChunkResult]:
        lines = self._iter_lines()
        next(lines)
        return map(json.loads, lines)

    def iter_documents(self) -> Iterator[Document]:
        return (document for chunk in self.iter_chunks() for document in chunk["documents"])

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)
        self.publishing_marker.unlink(missing_ok=True)

    @contextmanager
    def translate_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ClinrelError(
                f"writing {self.output} failed ({error.strerror or error}); if the disk is full, free space, and run "
                "the same command again to resume"
            ) from error

    def _has_chunks(self) -> bool:
        return any(number == 1 for number, _ in enumerate(self._iter_lines()))

    def _iter_lines(self) -> Iterator[bytes]:
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            # A power cut can leave a block of zeros instead of a line.
            while (line := file.readline()).endswith(b"\n") and b"\0" not in line:
                yield line

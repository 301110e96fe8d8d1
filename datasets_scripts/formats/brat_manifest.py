"""The manifest of a Brat directory that clinrel wrote: the digest, document id and provenance of each file."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path, PurePath
from typing import NamedTuple

from clinrel.modeling.documents import ClinrelError, Provenance
from clinrel.modeling.parsing import parse_provenance
from clinrel.utils.atomic import TEMPORARY_PREFIX

MANIFEST = ".clinrel-manifest"


class ManifestEntry(NamedTuple):
    file: str
    sha256: str
    provenance: Provenance | None
    is_legacy: bool  # version 0.1 recorded no provenance


def compute_sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def format_manifest_entry(file: str, data: bytes, document_id: str | None, provenance: Provenance | None) -> str:
    return json.dumps({"file": file, "sha256": compute_sha256(data), "id": document_id, "provenance": provenance})


def parse_manifest(lines: Iterable[bytes]) -> Iterator[ManifestEntry]:
    for line in lines:
        try:
            entry = json.loads(line)
            provenance = parse_provenance(entry.get("provenance"))
            yield ManifestEntry(str(entry["file"]), str(entry["sha256"]), provenance, "provenance" not in entry)
        except ValueError, KeyError, AttributeError:
            continue  # a file without a valid entry is never replaced


def read_manifest(directory: Path) -> Iterator[ManifestEntry]:
    if (directory / MANIFEST).is_file():
        with (directory / MANIFEST).open("rb") as lines:
            yield from parse_manifest(lines)


class ManifestIndex[PathType: PurePath]:
    """Looks up a file in the manifests of its ancestor directories, on disk or in an archive."""

    def __init__(self, read_entries: Callable[[PathType], Iterable[ManifestEntry]]) -> None:
        @lru_cache(maxsize=256)
        def load_entries(directory: PathType) -> dict[str, ManifestEntry]:
            return {entry.file: entry for entry in read_entries(directory) if entry.file.endswith(".ann")}

        self._load_entries = load_entries

    def find_entry(self, path: PathType) -> ManifestEntry | None:
        for directory in path.parents:
            if (entries := self._load_entries(directory)) and (
                entry := entries.get(path.relative_to(directory).as_posix())
            ):
                return entry
        return None


def is_temporary_entry(name: str) -> bool:
    """Return whether `name` is a writer's lock file or staging directory."""
    return name.startswith(TEMPORARY_PREFIX) and name != MANIFEST


def list_unedited_files(directory: Path) -> Iterator[Path]:
    """Yield the files that the manifest of `directory` lists, and whose content is unchanged."""
    root = directory.resolve()
    for entry in read_manifest(directory):
        path = directory / entry.file
        if path.is_file() and path.resolve().is_relative_to(root) and compute_sha256(path.read_bytes()) == entry.sha256:
            yield path


def reject_gold_directory(directory: Path) -> None:
    """Raise if `directory` contains an `.ann` file that a person created or corrected."""
    directory = directory.resolve()
    annotation_files = {
        path
        for path in directory.rglob("*.[aA][nN][nN]")
        if not any(map(is_temporary_entry, path.relative_to(directory).parts))
    }
    for root in {parent for path in annotation_files for parent in path.parents}:
        annotation_files.difference_update(list_unedited_files(root))
    if annotation_files:
        raise ClinrelError(
            f"{min(annotation_files)}: clinrel did not write this file, or it was edited since, so nothing is written "
            f"to {directory}, even with `overwrite=True`; choose another `output`"
        )

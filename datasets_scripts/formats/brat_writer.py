"""Writer for Brat directories."""

import hashlib
import logging
import re
import shutil
import stat
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import reduce
from operator import and_
from pathlib import Path
from typing import Self

from clinrel.datasets_scripts.formats.brat import PREDICTION_NOTE, UNPREFIXED_CONCEPT
from clinrel.datasets_scripts.formats.brat_manifest import (
    MANIFEST,
    compute_sha256,
    format_manifest_entry,
    is_temporary_entry,
    list_unedited_files,
    read_manifest,
    reject_gold_directory,
)
from clinrel.datasets_scripts.formats.label_inventory import LabelInventory
from clinrel.modeling.documents import ClinrelError, Document, Provenance, make_entity
from clinrel.modeling.parsing import replace_surrogates
from clinrel.modeling.provenance import is_prediction, mark_prediction, normalize_label
from clinrel.modeling.schema import Schema
from clinrel.utils.atomic import TEMPORARY_PREFIX, create_staging_directory, replace_path
from clinrel.utils.locks import acquire_lock
from clinrel.utils.paths import StrPath

logger = logging.getLogger(__name__)

_CONFIG_FILE = "annotation.conf"
_MAX_NAME_BYTES = 200
_FORBIDDEN_CHARACTER = re.compile(r'[<>:"|?*\x00-\x1f\x7f]|^\.|^ | $')
_WINDOWS_DEVICE = re.compile(r"(?i)^(?=(?:con|prn|aux|nul|conin\$|conout\$|(?:com|lpt)[0-9¹²³]) *(?:\.|$))")
# Windows strips a directory's trailing dot, and a directory must not collide with a file.
_DIRECTORY_DOT = re.compile(r"(?i)\.(?=(?:txt|ann|conf)?$)")
_LINE_CONTENT = re.compile(r"[^\n\r\v\f\x1c-\x1e\x85\u2028\u2029]+")


class BratWriter:
    """Locks `directory` and streams documents to a staging directory. `close` replaces the earlier result.

    As a context manager, it closes on success, and leaves `directory` unchanged on an error.
    """

    def __init__(self, directory: StrPath, overwrite: bool = True, schema: Schema | None = None) -> None:
        self.directory = Path(directory)
        self._name_counts: Counter[bytes] = Counter()
        self._renamed_count = 0
        self._labels = LabelInventory(schema)
        is_new = not self.directory.exists()
        self.directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as stack:
            if is_new:
                stack.callback(_remove_empty_directory, self.directory)
            stack.enter_context(acquire_lock(self.directory / f"{TEMPORARY_PREFIX}lock", self.directory))
            # Checked under the lock, because another run may have finished since the caller's check.
            if not overwrite and not all(is_temporary_entry(path.name) for path in self.directory.iterdir()):
                raise ClinrelError(f"{self.directory} already exists; pass `overwrite=True` to replace it")
            for path in self.directory.glob(f"{TEMPORARY_PREFIX}*/"):  # left by a killed process
                shutil.rmtree(path)
            self._staging = stack.enter_context(create_staging_directory(self.directory))
            self._manifest = stack.enter_context((self._staging / MANIFEST).open("w", encoding="utf-8"))
            self._resources = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._resources:
            if error_type is None:
                self.close()

    def write(self, document: Document) -> None:
        """Write NAME.txt and, if the document is labelled, NAME.ann. NAME is the id, made safe and unique."""
        name = self._make_unique(_sanitize_name(document["id"]))
        self._renamed_count += name != document["id"]
        self._write_file(f"{name}.txt", document["text"], document["id"])
        if "entities" in document:
            if is_prediction(document):
                document = mark_prediction(document)
            standoff = "".join(_format_standoff(document))
            self._write_file(f"{name}.ann", standoff, document["id"], document.get("provenance"))
            self._labels.add_document(document)

    def close(self) -> None:
        """Move the staged files into the directory, and release the lock."""
        if self._manifest.closed:
            return
        with self._resources:
            self._write_file(_CONFIG_FILE, format_annotation_config(self._labels), None)
            self._manifest.close()
            self._publish_files()
        if self._renamed_count:
            message = "%d ids were repeated or invalid as file names; %s maps each file to its id"
            logger.warning(message, self._renamed_count, MANIFEST)
        names = {*self._labels.entity_types, *self._labels.list_relation_types(), *self._labels.attribute_targets}
        if renamed := sorted(name for name in map(normalize_label, names) if not re.fullmatch(r"(?a)[\w-]+", name)):
            logger.warning(
                "Brat replaces all but a-z, A-Z, 0-9 and - with _ in new annotations, so it would rename %s; "
                "before correcting, remove that re.sub from normalize_to_storage_form in Brat's projectconfig.py",
                ", ".join(renamed),
            )

    def _publish_files(self) -> None:
        reject_gold_directory(self.directory)  # a file may have been corrected during a long run
        earlier = set(list_unedited_files(self.directory))
        names = [entry.file for entry in read_manifest(self._staging)]
        paths = [self.directory / name for name in names]
        for name, path in zip(names, paths, strict=True):
            # `samefile`: on a case-insensitive file system, it may be an earlier file with another spelling.
            if name != _CONFIG_FILE and path.exists() and path not in earlier and not any(map(path.samefile, earlier)):
                raise ClinrelError(f"{path} is not an earlier result, so it is kept; choose another `output`")
        # A new file is no more accessible than any file of the earlier result.
        mode = reduce(and_, (stat.S_IMODE(path.stat().st_mode) for path in earlier), 0o777) | 0o600
        # Until the final rename, the manifest lists both results, so an interrupted run can be repeated.
        with (self.directory / MANIFEST).open("ab") as manifest, (self._staging / MANIFEST).open("rb") as entries:
            shutil.copyfileobj(entries, manifest)
        for path in earlier.difference(paths):
            path.unlink()
        for name, path in zip(names, paths, strict=True):
            staged = self._staging / name
            if path.exists():
                replace_path(staged, path)
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                staged.chmod(staged.stat().st_mode & mode)
                staged.rename(path)
        replace_path(self._staging / MANIFEST, self.directory / MANIFEST)

    def _make_unique(self, name: str) -> str:
        while True:
            # Windows and macOS ignore case, and macOS ignores the Unicode normalization form.
            key = hashlib.sha256(unicodedata.normalize("NFD", name.upper().casefold()).encode()).digest()[:12]
            self._name_counts[key] += 1
            if self._name_counts[key] == 1:
                return name
            name = f"{name}~{self._name_counts[key]}"

    def _write_file(
        self, name: str, content: str, document_id: str | None, provenance: Provenance | None = None
    ) -> None:
        data = replace_surrogates(content).encode()
        (self._staging / name).parent.mkdir(parents=True, exist_ok=True)
        (self._staging / name).write_bytes(data)
        print(format_manifest_entry(name, data, document_id, provenance), file=self._manifest)


def _remove_empty_directory(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


def _sanitize_name(document_id: str) -> str:
    """Return a relative path, without suffix, that is valid on Windows, macOS and Linux."""
    parts = [part for part in re.split(r"[/\\]", replace_surrogates(document_id)) if part] or ["_"]
    *directories, stem = (_WINDOWS_DEVICE.sub("_", _FORBIDDEN_CHARACTER.sub("_", part)) for part in parts)
    name = "/".join([*(_DIRECTORY_DOT.sub("_", directory) for directory in directories), stem])
    if len(name.encode()) > _MAX_NAME_BYTES:
        return f"{name[:40].replace('/', '_')}~{compute_sha256(name.encode())[:12]}"
    return name


def _format_standoff(document: Document) -> Iterator[str]:
    text, entities = document["text"], document["entities"]
    has_brat_ids = all(re.fullmatch(r"T[0-9]\w*", entity["id"]) for entity in entities)
    ids = {entity["id"]: entity["id"] if has_brat_ids else f"T{n}" for n, entity in enumerate(entities, 1)}
    for entity in entities:
        # A Brat span cannot contain a line break, so a new fragment starts there.
        fragments = [match.span() for span in entity["offsets"] for match in _LINE_CONTENT.finditer(text, *span)]
        written = make_entity(ids[entity["id"]], normalize_label(entity["type"]), fragments, text)
        offsets = ";".join(f"{start} {end}" for start, end in written["offsets"])
        yield f"{written['id']}\t{written['type']} {offsets}\t{written['text']}\n"
    for number, relation in enumerate(document.get("relations", []), 1):
        arguments = f"Arg1:{ids[relation['head']]} Arg2:{ids[relation['tail']]}"
        yield f"R{number}\t{normalize_label(relation['type'])} {arguments}\n"
    attributes = ((ids[entity["id"]], attribute) for entity in entities for attribute in entity["attributes"])
    for number, (target, attribute) in enumerate(attributes, 1):
        value = "" if attribute["value"] == "true" else f" {normalize_label(attribute['value'])}"
        yield f"A{number}\t{normalize_label(attribute['name'])} {target}{value}\n"
    concepts = ((ids[entity["id"]], concept) for entity in entities for concept in entity.get("concepts", []))
    for number, (target, concept) in enumerate(concepts, 1):
        concept_id = "_".join(concept["id"].split())
        reference = concept_id if re.fullmatch(r".+:.+", concept_id) else f"{UNPREFIXED_CONCEPT}{concept_id}"
        yield f"N{number}\tReference {target} {reference}\t{' '.join((concept.get('name') or '').split())}\n"
    # The note keeps the provenance when the file is copied without the manifest.
    if entities and "provenance" in document and is_prediction(document):
        yield f"#1\tAnnotatorNotes {ids[entities[0]['id']]}\t{PREDICTION_NOTE}{document['provenance']['digest']}\n"


def format_annotation_config(labels: LabelInventory) -> str:
    """Return the annotation.conf that lets Brat's users edit `labels`."""
    lines = ["[entities]", *sorted(set(map(normalize_label, labels.entity_types))), "", "[relations]"]
    signatures = {tuple(map(normalize_label, signature)) for signature in labels.relation_signatures}
    lines += [f"{name}\tArg1:{head}, Arg2:{tail}" for name, head, tail in sorted(signatures)]
    lines += ["<OVERLAP>\tArg1:<ENTITY>, Arg2:<ENTITY>, <OVL-TYPE>:<ANY>", "", "[events]", "", "[attributes]"]
    for name, targets in sorted(labels.attribute_targets.items()):
        values = sorted(set(map(normalize_label, labels.attribute_values[name])))
        choices = "" if values == ["true"] else f", Value:{'|'.join(values)}"
        lines.append(f"{normalize_label(name)}\tArg:{'|'.join(sorted(map(normalize_label, targets)))}{choices}")
    return "\n".join(lines) + "\n"

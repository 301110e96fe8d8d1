"""Chia, ADE, CoNLL04 and CHIP-CDEE, from a download or a local copy."""

import json
import logging
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from itertools import accumulate
from pathlib import Path
from typing import Any

from clinrel.datasets_scripts.corpora.loading import filter_entity_types, load_corpus
from clinrel.datasets_scripts.corpora.splits import compute_seeded_rank, split_dev
from clinrel.datasets_scripts.formats.cdee import align_cdee
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.parsing import parse_document
from clinrel.utils.cache import download_file
from clinrel.utils.paths import StrPath

logger = logging.getLogger(__name__)

PUBLIC_CORPORA = ("chia", "ade", "conll04", "cdee")
SPLITS = ("train", "dev", "test")
CHIA_URL = "https://ndownloader.figshare.com/files/21728853"
CHIA_SHA256 = "723457a4eb0ad57ac352b4976d1cdfc81b96e36233906474dc9c845cdc759c7c"
CHIA_TYPES = (
    *("Condition", "Drug", "Procedure", "Measurement", "Observation", "Person", "Device", "Visit"),
    *("Value", "Temporal", "Qualifier", "Reference_point", "Negation", "Multiplier", "Mood"),
)
SPERT_URL = "http://lavis.cs.hs-rm.de/storage/spert/public/datasets"
CDEE_URL = "https://tianchi.aliyun.com/dataset/95414"
JSON_FILES = {
    "ade": {"train": "ade_split_0_train.json", "test": "ade_split_0_test.json"},
    "conll04": {split: f"conll04_{split}.json" for split in SPLITS},
    "cdee": {"train": "CHIP-CDEE_train.json", "test": "CHIP-CDEE_dev.json"},  # its test labels are not public
}
_HELD_OUT_FRACTION = 0.1
_SEED = 0  # independent of the training seed, so that every run has the same splits
_MAX_EXTRACTED_CHIA_BYTES = 200_000_000


def load_public(name: str, split: str, source: StrPath | None = None) -> list[Document]:
    """Load one split of a public corpus.

    Args:
        name: "chia", "ade", "conll04" or "cdee".
        split: "train", "dev" or "test".
        source: A local copy of the corpus. By default it is downloaded from its publisher.

    Returns:
        The labelled documents.

    Raises:
        ClinrelError: If the name or the split is unknown, or the files are missing or invalid.

    Example:
        >>> load_public("ade", "train", "missing")
        Traceback (most recent call last):
        clinrel.modeling.documents.ClinrelError: missing: no such file or directory; pass a local copy of ade
    """
    if name not in PUBLIC_CORPORA:
        raise ClinrelError(f"there is no public corpus {name!r}; choose from {', '.join(PUBLIC_CORPORA)}")
    if split not in SPLITS:
        raise ClinrelError(f"{name} has no split {split!r}; choose from {', '.join(SPLITS)}")
    if source is not None and not Path(source).exists():
        raise ClinrelError(f"{source}: no such file or directory; pass a local copy of {name}")
    if name == "chia":
        return filter_entity_types(
            _load_chia(Path(source or download_file(CHIA_URL, "chia.zip", CHIA_SHA256)), split), CHIA_TYPES
        )
    files = JSON_FILES[name]
    documents = _read_json(name, files.get(split, files["train"]), source)
    if "dev" not in files and split != "test":
        documents = split_dev(documents, _HELD_OUT_FRACTION, _SEED)[split == "dev"]
    return _align_cdee(documents, split) if name == "cdee" else documents


def _load_chia(source: Path, split: str) -> list[Document]:
    if source.is_file():
        with tempfile.TemporaryDirectory() as directory:
            _extract_archive(source, Path(directory))
            return _load_chia(Path(directory), split)
    if any((source / name).is_dir() for name in SPLITS):
        return load_corpus([source / split], skip_invalid=True, empty="learn")
    documents = load_corpus([source], skip_invalid=True, empty="learn")
    # A trial has two files, NCT…_inc and NCT…_exc, which stay together.
    trial_ids = {document["id"]: Path(document["id"]).name.partition("_")[0] for document in documents}
    trials = sorted(set(trial_ids.values()), key=lambda trial: compute_seeded_rank(trial, _SEED))
    held_out_count = max(round(_HELD_OUT_FRACTION * len(trials)), 1)
    selected = set(
        {
            "test": trials[:held_out_count],
            "dev": trials[held_out_count : 2 * held_out_count],
            "train": trials[2 * held_out_count :],
        }[split]
    )
    return [document for document in documents if trial_ids[document["id"]] in selected]


def _extract_archive(archive: Path, directory: Path) -> None:
    try:
        with zipfile.ZipFile(archive) as zip_file:
            members = [
                m for m in zip_file.infolist() if m.filename.endswith((".txt", ".ann")) and "/._" not in m.filename
            ]
            if sum(member.file_size for member in members) > _MAX_EXTRACTED_CHIA_BYTES:
                raise ClinrelError(f"{archive} expands to over {_MAX_EXTRACTED_CHIA_BYTES:,} bytes, so it is not Chia")
            zip_file.extractall(directory, members)
    except (zipfile.BadZipFile, zlib.error) as error:
        raise ClinrelError(
            f"{archive} is not a complete zip file; pass Chia's zip or its extracted directory"
        ) from error


def _read_json(name: str, file_name: str, source: StrPath | None) -> list[Document]:
    if source is None and name == "cdee":
        raise ClinrelError(f"CHIP-CDEE cannot be downloaded: apply at {CDEE_URL}, then pass the directory of its files")
    path = download_file(f"{SPERT_URL}/{name}/{file_name}", file_name) if source is None else Path(source, file_name)
    if not path.is_file():
        raise ClinrelError(
            f"{path} is missing; pass the directory that contains {', '.join(JSON_FILES[name].values())}"
        )
    parse: Callable[[dict[str, Any]], Document] = _parse_cdee_record if name == "cdee" else _parse_spert_record
    try:
        return [parse(record) for record in json.loads(path.read_text("utf-8-sig"))]
    except (ValueError, LookupError, TypeError) as error:
        raise ClinrelError(f"{path} is not the published JSON of {name}; delete it and download it again") from error


def _parse_spert_record(record: dict[str, Any]) -> Document:
    """Convert a SpERT record. The text is its tokens, joined with spaces."""
    starts = [0, *accumulate(len(token) + 1 for token in record["tokens"])]
    entities = [
        {"type": e["type"], "offsets": [[starts[e["start"]], starts[e["end"]] - 1]]} for e in record["entities"]
    ]
    relations = [{**r, "head": f"T{r['head'] + 1}", "tail": f"T{r['tail'] + 1}"} for r in record["relations"]]
    labelled = {"text": " ".join(record["tokens"]), "entities": entities, "relations": relations}
    return parse_document(labelled, str(record["orig_id"]))


def _parse_cdee_record(record: dict[str, Any]) -> Document:
    events = [{key: e[key] for key in ("core_name", "tendency", "character", "anatomy_list")} for e in record["event"]]
    return parse_document({"text": record["text"], "meta": {"events": events}}, str(record["id"]))


def _align_cdee(documents: list[Document], split: str) -> list[Document]:
    results = [align_cdee(document, for_training=split == "train") for document in documents]
    aligned, total = sum(count for _, count in results), sum(len(d["meta"]["events"]) for d in documents)
    logger.info("cdee %s: %d of %d events (%.1f%%) align", split, aligned, total, 100 * aligned / max(total, 1))
    non_empty = [document for document, _ in results if document["text"]]
    if split == "train":
        logger.info(
            "cdee train: removed the clauses of the other events, and with them %d texts", len(results) - len(non_empty)
        )
    return non_empty

"""Loading of labelled documents for training and scoring."""

import logging
from collections.abc import Iterable
from typing import Literal

from clinrel.datasets_scripts.reader import read_documents
from clinrel.datasets_scripts.reading import DEFAULT_READ_OPTIONS, ReadOptions, ReadReport
from clinrel.modeling.documents import ClinrelError, Document, Entity, EntityKey, Relation, get_entity_key
from clinrel.modeling.provenance import has_scores, is_prediction, mark_prediction
from clinrel.utils.paths import StrPaths, list_paths

logger = logging.getLogger(__name__)

type EmptyDocumentPolicy = Literal["ask", "skip", "learn"]

MAX_EMPTY_FRACTION = 0.25


def load_corpus(
    paths: StrPaths,
    options: ReadOptions = DEFAULT_READ_OPTIONS,
    *,
    skip_invalid: bool = False,
    empty: EmptyDocumentPolicy = "ask",
) -> list[Document]:
    """Load the labelled documents of a corpus, for training or scoring.

    Args:
        paths: One or several files or directories.
        options: The encoding and the columns to read.
        skip_invalid: Whether to log and skip invalid input.
        empty: What to do with documents that have no annotation: "skip" them, "learn" from them as negative
            examples, or "ask", which raises if one may be unfinished or if they exceed 25% of the corpus.

    Returns:
        The labelled documents, with duplicate labels merged.

    Raises:
        ClinrelError: If the input is invalid or has no labels, or `empty` needs a decision. It lists every issue.

    Example:
        >>> all("entities" in document for document in load_corpus("my-corpus"))
        True
    """
    sources, report = list_paths(paths), ReadReport(strict=False)
    documents = list(read_documents(sources, options, report))
    name = ", ".join(sources)
    handle_validation_issues(report, skip_invalid)
    labelled = [merge_duplicates(document) for document in documents if "entities" in document]
    if not documents:
        raise ClinrelError(f"{name} has no usable document; pass a Brat directory or document JSONL")
    if not labelled:
        raise ClinrelError(f'{name} has no labels; each .txt needs its .ann, or each JSON line its "entities"')
    if len(labelled) < len(documents):
        logger.warning("%s: skipped %d unlabelled texts", name, len(documents) - len(labelled))
    annotated = [document for document in labelled if document["entities"]]
    if len(annotated) == len(labelled):
        return labelled
    if not annotated and empty != "learn":
        raise ClinrelError(f"{name}: none of its {len(labelled)} documents has an annotation; label some first")
    if annotated and all(has_scores(document) and "provenance" not in document for document in annotated):
        # In the output of clinrel 0.1, only scores identify predictions, and a document without entities has none.
        labelled = [d if d["entities"] or "provenance" in d else mark_prediction(d) for d in labelled]
    empty_count = len(labelled) - len(annotated)
    fraction = empty_count / len(labelled)
    summary = f"{name}: {empty_count} of {len(labelled)} documents ({fraction:.0%}) have no annotation"
    unreviewed_count = sum(not document["entities"] and "provenance" not in document for document in labelled)
    if empty == "ask" and (report.unconfirmed_empty_count or unreviewed_count > MAX_EMPTY_FRACTION * len(labelled)):
        raise ClinrelError(
            f"{summary}. They may be unfinished, as Brat creates an empty .ann for every text; "
            'add `empty="skip"` to omit them, or `empty="learn"` if they have no entities'
        )
    logger.warning("%s; they are %s", summary, "skipped" if empty == "skip" else "used as negative examples")
    return annotated if empty == "skip" else labelled


def handle_validation_issues(report: ReadReport, skip_invalid: bool) -> None:
    """Raise with every issue of `report` or, with `skip_invalid`, log them. Log the counts too."""
    if report.issues and not skip_invalid:
        count = f"{len(report.issues)} validation issue{'s' * (len(report.issues) > 1)}"
        heading = f"{count} in the input; correct the following, or add `skip_invalid=True` to skip it:"
        raise ClinrelError("\n".join([heading, *map(str, report.issues)]))
    for issue in report.issues:
        logger.warning("Skipped %s: %s", "a document" if issue.whole_document else "an annotation", issue)
    if report.counts:
        counts = ", ".join(f"{count} {name}" for name, count in sorted(report.counts.items()))
        logger.info("Noted while reading: %s", counts)


def check_types(requested: Iterable[str], known: set[str]) -> None:
    """Raise if an entity type in `requested` is not in `known`."""
    if unknown := sorted(set(requested) - known):
        raise ClinrelError(f"no entity has the type {', '.join(unknown)}; choose from {', '.join(sorted(known))}")


def filter_entity_types(documents: Iterable[Document], entity_types: Iterable[str]) -> list[Document]:
    """Return copies of `documents` with only the entities of `entity_types`, and their relations and findings."""
    types = set(entity_types)
    filtered = []
    for document in documents:
        copy = document.copy()
        if "entities" in document:
            copy["entities"] = [entity for entity in document["entities"] if entity["type"] in types]
            ids = {entity["id"] for entity in copy["entities"]}
            copy["relations"] = [r for r in document.get("relations", []) if r["head"] in ids and r["tail"] in ids]
            if "findings" in document:
                copy["findings"] = [finding for finding in document["findings"] if ids.issuperset(finding["entities"])]
        filtered.append(_preserve_provenance(document, copy))
    return filtered


def merge_duplicates(document: Document) -> Document:
    """Return a copy without duplicate entities and relations, so that no two training targets conflict."""
    entities: dict[EntityKey, Entity] = {}
    ids = {}
    for entity in document["entities"]:
        first = entities.setdefault(get_entity_key(entity), entity.copy())
        names = {attribute["name"] for attribute in first["attributes"]}
        first["attributes"] = first["attributes"] + [a for a in entity["attributes"] if a["name"] not in names]
        ids[entity["id"]] = first["id"]
    relations: dict[tuple[str, str, str], Relation] = {}
    for relation in document.get("relations", []):
        head, tail = ids[relation["head"]], ids[relation["tail"]]
        relations.setdefault((relation["type"], head, tail), {**relation, "head": head, "tail": tail})
    merged: Document = {**document, "entities": [*entities.values()], "relations": [*relations.values()]}
    if "findings" in document:
        merged["findings"] = [{**f, "entities": [ids[key] for key in f["entities"]]} for f in document["findings"]]
    return _preserve_provenance(document, merged)


def _preserve_provenance(original: Document, copy: Document) -> Document:
    """Keep `copy` a prediction if `original` is one: a label that a program removes is not a correction."""
    if is_prediction(original) and ("provenance" in copy or not has_scores(copy)):
        return mark_prediction(copy)
    return copy

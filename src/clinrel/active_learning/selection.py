"""Streaming selection of documents from an unlabelled pool. Invalid options are rejected before torch is imported."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from tqdm.auto import tqdm

from clinrel.active_learning.shortlist import Candidate, Shortlist
from clinrel.datasets_scripts.corpora.loading import handle_validation_issues
from clinrel.datasets_scripts.corpora.splits import compute_seeded_rank
from clinrel.datasets_scripts.reader import is_exchange_format, read_documents
from clinrel.datasets_scripts.reading import ReadOptions, ReadReport
from clinrel.datasets_scripts.writer import DOCUMENT_FORMATS, infer_format, list_output_paths, write_documents
from clinrel.evaluation.leakage import hash_text
from clinrel.inference.options import ModelOptions, check_model_name
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.modeling.provenance import is_prediction, mark_prediction
from clinrel.outputs.validation import check_output
from clinrel.utils.paths import StrPath, StrPaths, list_paths

if TYPE_CHECKING:
    from clinrel.modeling.extraction import Extractor

logger = logging.getLogger(__name__)

Strategy = Literal["coverage", "distance", "uncertainty", "random"]
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)
DEFAULT_STRATEGY: Strategy = "distance"
_SHORTLIST_FACTOR = 10


def select_documents(
    model: StrPath,
    inputs: StrPaths,
    count: int,
    output: StrPath | None = None,
    *,
    format: str | None = None,
    exclude: StrPaths = (),
    strategy: Strategy = DEFAULT_STRATEGY,
    seed: int = 0,
    overwrite: bool = False,
    read_options: ReadOptions | None = None,
    model_options: ModelOptions | None = None,
) -> list[Document]:
    """Select the documents to label next, and pre-annotate them. Memory depends on `count`, not on the pool.

    Duplicates, blank texts and documents that people have labelled are never selected. Near-duplicates are selected
    only if there are too few other documents.

    Args:
        model: A checkpoint directory, the name of a bundled model, or a Hub repository id.
        inputs: The pool: files, directories or zip archives in any input format.
        count: The number of documents to select.
        output: A file, or a directory for Brat, to write the selection to.
        format: "label-studio", "doccano", "brat" or "jsonl". By default the suffix of `output` selects it.
        exclude: Documents that are already labelled, or reserved for testing.
        strategy: "coverage" prefers uncertain predictions for names that are not yet labelled or selected, "distance"
            uncertain documents with dissimilar embeddings, and "uncertainty" the most uncertain ones. "random" gives
            an unbiased sample, which is what dev and test data need.
        seed: The seed of "random", and of ties.
        overwrite: Replace an earlier `output`.
        read_options: The encoding and the columns of `inputs`.
        model_options: The threshold of the pre-annotations, the device and the back end.

    Returns:
        The selected documents with the model's predictions, best first. There are fewer than `count` only if the pool
        has no more.

    Raises:
        ClinrelError: If an option is invalid, `output` may not be replaced, or the pool has no selectable document.

    Example:
        >>> from clinrel import write_documents
        >>> texts = ["Zinc for cough", "Zinc for cough", "Heparin for mild asthma"]
        >>> _ = write_documents([{"id": str(n), "text": text} for n, text in enumerate(texts)], "pool.jsonl")
        >>> sorted(document["id"] for document in select_documents("my-model", "pool.jsonl", 3))
        ['0', '2']
    """
    paths, excluded_paths = list_paths(inputs), list_paths(exclude)
    read_options, model_options = replace(read_options or ReadOptions(), labels=True), model_options or ModelOptions()
    if count < 1:
        raise ClinrelError(f"`count` is {count}; it must be at least 1")
    if strategy not in STRATEGIES:
        raise ClinrelError(f"`strategy` is {strategy}; choose from {', '.join(STRATEGIES)}")
    if model_options.given_entities:
        raise ClinrelError("the pool is unlabelled; omit `given_entities`")
    check_model_name(model)
    if output is not None:
        if (format := format or infer_format(output)) not in DOCUMENT_FORMATS:
            raise ClinrelError(f"{output}: set `format` to one of {', '.join(DOCUMENT_FORMATS)}")
        for path in list_output_paths(output, str(format)):
            check_output(path, [*paths, *excluded_paths, *Path(model).glob("*.json")], overwrite)
    labeled = _read_excluded_documents(excluded_paths, read_options)
    report, counts = ReadReport(strict=False), Counter[str]()
    pool = _filter_pool(read_documents(paths, read_options, report), labeled, counts)

    from clinrel.inference.worker import load_extractor

    extractor = load_extractor(model, model_options)
    selected = _run_strategy(extractor, pool, count, labeled, strategy, seed)
    if not selected:
        handle_validation_issues(report, skip_invalid=False)
        raise ClinrelError(f"{', '.join(paths)} has no unlabelled document to select")
    handle_validation_issues(report, skip_invalid=True)
    logger.info(
        "Selected %d of %d documents; %d were already labelled", len(selected), counts["read"], counts["labeled"]
    )
    if len(selected) < count:
        logger.warning("`count` is %d, but the pool has only %d distinct unlabelled documents", count, len(selected))
    if output is not None:
        write_documents(selected, output, format, overwrite=overwrite, schema=extractor.model.schema)
    return selected


def _read_excluded_documents(paths: Sequence[str], options: ReadOptions) -> list[Document]:
    """Read `paths`. Of the pool's `options`, the columns apply only to tables, which have no labels."""
    report, documents = ReadReport(strict=False), list[Document]()
    for path in paths:
        is_table = Path(path).suffix.lower() in (".csv", ".tsv", ".xlsx")
        other_options = ReadOptions() if is_exchange_format(path) else ReadOptions(options.encoding)
        documents += read_documents(path, options if is_table else other_options, report)
    # An unread document could be selected again.
    report.issues = [issue for issue in report.issues if issue.whole_document]
    if report.issues:
        raise ClinrelError("\n".join(["`exclude` has unreadable documents:", *map(str, report.issues)]))
    return documents


def _filter_pool(
    documents: Iterator[Document], labeled: Sequence[Document], counts: Counter[str]
) -> Iterator[Document]:
    labeled_hashes = {hash_text(document["text"]) for document in labeled}
    for document in tqdm(documents, "Reading", unit=" documents", disable=None):
        counts["read"] += 1
        has_labels = bool(document.get("entities")) or "provenance" in document
        if (has_labels and not is_prediction(document)) or hash_text(document["text"]) in labeled_hashes:
            counts["labeled"] += 1
        elif document["text"].strip():
            unlabeled: Document = {"id": document["id"], "text": document["text"]}
            yield {**unlabeled, "meta": document["meta"]} if "meta" in document else unlabeled


def _run_strategy(
    extractor: Extractor,
    pool: Iterator[Document],
    count: int,
    labeled: Sequence[Document],
    strategy: Strategy,
    seed: int,
) -> list[Document]:
    from clinrel.active_learning.strategies import compute_uncertainty, select_by_coverage, select_by_distance
    from clinrel.evaluation.evaluator import CANDIDATE_THRESHOLD

    threshold, extractor.threshold = extractor.threshold, min(extractor.threshold, CANDIDATE_THRESHOLD)
    shortlist = Shortlist(_SHORTLIST_FACTOR * count, labeled)
    for document in pool if strategy == "random" else extractor(pool):
        noise = compute_seeded_rank(hash_text(document["text"]), seed) / 2**64
        priority = noise if strategy == "random" else compute_uncertainty(document) + 1e-6 * noise
        shortlist.add_candidate(Candidate(priority, document))
    distinct, similar = ([candidate.document for candidate in part] for part in shortlist.partition_candidates())
    if strategy == "coverage":
        distinct = [distinct[index] for index in select_by_coverage(distinct, count, labeled)]
    elif strategy == "distance" and distinct:
        distinct = [distinct[index] for index in select_by_distance(distinct, count, extractor.model)]
    selected = (distinct + similar)[:count]
    if len(distinct) < len(selected):
        logger.info("The pool has too few distinct documents, so %d are near-duplicates", len(selected) - len(distinct))
    predictions = extractor(selected) if strategy == "random" else selected
    return [mark_prediction(extractor.finalize_document(document, threshold)) for document in predictions]

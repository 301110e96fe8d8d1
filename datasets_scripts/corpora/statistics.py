"""Label counts and validation issues of a corpus."""

from collections import Counter
from dataclasses import dataclass, field

from clinrel.datasets_scripts.corpora.specifiers import read_sources
from clinrel.datasets_scripts.reading import DEFAULT_READ_OPTIONS, ReadOptions, ReadReport, ValidationIssue
from clinrel.modeling.coverage import Coverage, estimate_coverage
from clinrel.modeling.documents import ClinrelError, Document, get_entity_key
from clinrel.modeling.provenance import is_prediction
from clinrel.utils.paths import StrPaths, list_paths


@dataclass
class CorpusStatistics:
    """The result of `check_corpus`.

    Args:
        documents: The number of documents in each state, such as "annotated" or "unlabelled".
        entities: The number of entities of each type.
        relations: The number of relations of each type.
        attributes: The number of entities with each attribute value.
        irregular_entities: The number of discontinuous and of duplicate entities.
        notes: Valid input that documents do not represent, such as Brat events.
        issues: The invalid files, records and annotations.
        coverage: The fraction of the labels that a model can represent, or None without labels.

    Example:
        >>> CorpusStatistics().entities.total()
        0
    """

    documents: Counter[str] = field(default_factory=Counter)
    entities: Counter[str] = field(default_factory=Counter)
    relations: Counter[str] = field(default_factory=Counter)
    attributes: Counter[str] = field(default_factory=Counter)
    irregular_entities: Counter[str] = field(default_factory=Counter)
    notes: Counter[str] = field(default_factory=Counter)
    issues: list[ValidationIssue] = field(default_factory=list)
    coverage: Coverage | None = None


def check_corpus(corpus: StrPaths, options: ReadOptions = DEFAULT_READ_OPTIONS) -> CorpusStatistics:
    """Count the labels of a corpus, and collect its validation issues.

    Args:
        corpus: One or several files, directories or names such as "starter:trials".
        options: The encoding and the columns to read.

    Returns:
        The counts and the issues.

    Raises:
        ClinrelError: If a path or a column does not exist, or the corpus has no document.

    Example:
        >>> check_corpus("my-corpus").issues
        []
    """
    sources, report = list_paths(corpus), ReadReport(strict=False)
    statistics = CorpusStatistics(notes=report.counts, issues=report.issues)
    annotated = []
    for document in read_sources(sources, options, report):
        _count_labels(document, statistics)
        if document.get("entities"):
            annotated.append(document)
    if not statistics.documents and not report.issues:
        raise ClinrelError(f"{', '.join(sources)} has no document; pass a Brat directory or document JSONL")
    statistics.coverage = estimate_coverage(annotated) if annotated else None
    return statistics


def _count_labels(document: Document, statistics: CorpusStatistics) -> None:
    entities = document.get("entities", [])
    if is_prediction(document):
        statistics.documents["model-labelled, not reviewed"] += 1
    elif "entities" in document:
        statistics.documents["annotated" if entities else "with no annotation"] += 1
    else:
        statistics.documents["unlabelled"] += 1
    statistics.entities.update(entity["type"] for entity in entities)
    statistics.relations.update(relation["type"] for relation in document.get("relations", []))
    statistics.attributes.update(
        attribute["name"] if attribute["value"] == "true" else f"{attribute['name']} = {attribute['value']}"
        for entity in entities
        for attribute in entity["attributes"]
    )
    statistics.irregular_entities += Counter(
        {
            "discontinuous": sum(len(entity["offsets"]) > 1 for entity in entities),
            "labelled twice": len(entities) - len(set(map(get_entity_key, entities))),
        }
    )

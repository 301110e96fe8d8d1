"""Splits and folds that keep near-duplicates, and the documents of one group, on one side."""

import logging
from collections.abc import Sequence
from itertools import pairwise

import networkx

from clinrel.datasets_scripts.corpora.splits import compute_seeded_rank
from clinrel.evaluation.leakage import find_similar_indices, hash_text
from clinrel.modeling.documents import ClinrelError, Document

logger = logging.getLogger(__name__)


def get_group(document: Document, group_column: str | None) -> str | None:
    """Return the value of `group_column` in the `meta` of `document`, or None.

    Brat files have no columns, so the name `directory` refers to the directory in the id.
    """
    value = (document.get("meta") or {}).get(group_column) if group_column else None
    if value is None and group_column == "directory":
        value = document["id"].rpartition("/")[0]
    return None if value is None else str(value).strip() or None


def find_overlap(documents: Sequence[Document], references: Sequence[Document], group_column: str | None) -> set[int]:
    """Return the indices of the `documents` that nearly duplicate one of `references`, or share its group."""
    if not documents or not references:
        return set()
    groups = {get_group(reference, group_column) for reference in references} - {None}
    same_group = {index for index, document in enumerate(documents) if get_group(document, group_column) in groups}
    return same_group | {index for _, index in find_similar_indices(references, documents)}


def remove_overlap(
    documents: Sequence[Document], references: Sequence[Document], group_column: str | None
) -> list[Document]:
    """Return `documents` without those that `find_overlap` finds."""
    overlap = find_overlap(documents, references, group_column)
    return [document for index, document in enumerate(documents) if index not in overlap]


def assign_folds(
    documents: Sequence[Document], count: int, seed: int, group_column: str | None
) -> list[list[Document]]:
    """Partition `documents` into `count` folds of similar size."""
    clusters = _find_clusters(documents, seed, group_column, count)
    if len(clusters) < count:
        raise ClinrelError(f"`folds` is {count}, but there are only {len(clusters)} distinct documents or groups")
    folds: list[list[Document]] = [[] for _ in range(count)]
    for cluster in sorted(clusters, key=len, reverse=True):
        min(folds, key=len).extend(cluster)
    return folds


def split_dev_by_group(
    documents: Sequence[Document], fraction: float, seed: int, group_column: str
) -> tuple[list[Document], list[Document]]:
    """Return train and dev documents. About `fraction` of `documents`, and at least one group, are dev."""
    clusters = _find_clusters(documents, seed, group_column, 2)
    if len(clusters) < 2:
        raise ClinrelError(f"a dev split requires at least two values of {group_column}; add more, or set `eval_data`")
    train: list[list[Document]] = []
    dev: list[Document] = []
    for cluster in clusters:
        if len(dev) + len(cluster) <= min(round(fraction * len(documents)), len(documents) - 1):
            dev += cluster
        else:
            train.append(cluster)
    if not dev:
        train.remove(dev := min(train, key=len))
    return [document for cluster in train for document in cluster], dev


def _find_clusters(
    documents: Sequence[Document], seed: int, group_column: str | None, part_count: int
) -> list[list[Document]]:
    """Return the sets of documents that a split into `part_count` parts must not divide, in seeded order."""
    ordered = sorted(documents, key=lambda document: (compute_seeded_rank(document["id"], seed), document["text"]))
    graph = networkx.empty_graph(len(ordered))
    for keys in ([hash_text(item["text"]) for item in ordered], [get_group(item, group_column) for item in ordered]):
        keyed = sorted((key, index) for index, key in enumerate(keys) if key is not None)
        graph.add_edges_from((first[1], second[1]) for first, second in pairwise(keyed) if first[0] == second[0])
    components = list(networkx.connected_components(graph))
    graph.add_edges_from(find_similar_indices(ordered, ordered))
    merged = list(networkx.connected_components(graph))
    if len(merged) >= part_count and max(map(len, merged)) <= max(len(ordered) / 2, *map(len, components)):
        components = merged
    elif len(merged) < len(components):
        logger.warning("Most documents resemble each other, so the splits are similar and the scores will be too high")
    return [[ordered[index] for index in component] for component in sorted(map(sorted, components))]

"""Construction of a networkx graph from documents."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import networkx as nx

from clinrel.graph.assertions import AssertionFilter
from clinrel.graph.corpus import Support, read_corpus
from clinrel.graph.nodes import Merge, assign_nodes
from clinrel.graph.trials import TrialFilter, summarize_trials
from clinrel.linking.merging import NameKey
from clinrel.linking.synonyms import SynonymTable
from clinrel.modeling.documents import ClinrelError, Document
from clinrel.utils.paths import StrPath

CAVEAT = 'An edge means "studied in", not "works for": the texts link the two, whatever came of it.'

type Edge = tuple[str, str, dict[str, Any]]


@dataclass
class KnowledgeGraph:
    """The result of `build_graph`.

    Attributes:
        network: The graph. A node has `name`, `type`, `concept` (its identifier, or None), `documents`, `mentions`
            and `aliases`. An edge's key is its relation, and it has `relation`, `rank`, `documents`, `score` (None for
            gold labels), `evidence`, and the trial fields `trials`, `phases`, `max_phase`, `statuses`, `first_year`,
            `last_year`, `enrollment` and `sponsors`.
        merges: Each merged name, with its node, count and rule.
        document_count: The number of documents that the graph is built from.
        excluded_counts: The number of documents, relations, nodes and edges that were left out, by reason.
        has_text: Whether the evidence contains sentences.
        synonyms: The synonym table that was applied.

    Example:
        >>> from clinrel import read_documents
        >>> graph = build_graph(read_documents(["my-corpus"]))
        >>> len(graph.select_edges()) == graph.network.number_of_edges()
        True
    """

    network: nx.MultiDiGraph
    merges: list[Merge]
    document_count: int
    excluded_counts: Counter[str]
    has_text: bool
    synonyms: SynonymTable

    def select_edges(self, about: str | None = None, relation: str | None = None) -> list[Edge]:
        """List edges, the best-supported first.

        Args:
            about: Keep the edges of the nodes with this name, alias or identifier.
            relation: Keep the edges of this relation type, ignoring case.

        Returns:
            The head node id, tail node id and data of each edge.
        """
        edges = sorted(self.network.edges(data=True), key=lambda edge: edge[2]["rank"])
        if about:
            node_ids = self._find_nodes(about)
            edges = [edge for edge in edges if node_ids.intersection(edge[:2])]
        return [edge for edge in edges if not relation or edge[2]["relation"].casefold() == relation.casefold()]

    def _find_nodes(self, query: str) -> set[str]:
        """Return, for each type, the nodes that most mentions of `query` belong to: a rare sense is not meant."""
        counts: Counter[tuple[str, str]] = Counter()
        entity_types = {node["type"] for node in self.network.nodes.values()}
        query_keys = {entity_type: self.synonyms.get_key(entity_type, query) for entity_type in entity_types}
        for merge in self.merges:
            if self.synonyms.get_key(merge.type, merge.mention) == query_keys[merge.type]:
                counts[merge.type, merge.node] += merge.mentions
        most_frequent = {entity_type: name for (entity_type, name), _ in reversed(counts.most_common())}
        return {
            node_id
            for node_id, node in self.network.nodes(data=True)
            if node["name"] == most_frequent.get(node["type"])
            or self.synonyms.get_key(node["type"], node["name"]) == query_keys[node["type"]]
            or (node["concept"] or "").casefold() == query.casefold()
        }


def build_graph(
    documents: Iterable[Document],
    synonyms: StrPath | None = None,
    min_documents: int = 1,
    min_score: float = 0.0,
    *,
    trial_filter: TrialFilter | None = None,
    excluded_attributes: Iterable[str] = (),
    include_text: bool = True,
) -> KnowledgeGraph:
    """Merge the mentions of `documents` into nodes, and their relations into edges.

    Args:
        documents: Predictions or labelled documents. Entities with `concepts` merge by identifier, others by name.
        synonyms: A CSV table (`name,synonym,type`) that extends the built-in one.
        min_documents: Keep the nodes and edges that at least this many documents support.
        min_score: Ignore predicted relations with a lower score.
        trial_filter: Use only the documents whose trial matches.
        excluded_attributes: Further attributes that negate a mention, as `NAME` or `NAME=VALUE`.
        include_text: Whether the evidence quotes its sentence.

    Returns:
        The graph, with its merge log and the counts of what was left out.

    Raises:
        ClinrelError: If `min_documents` or `min_score` is out of range, or the synonym table is invalid.

    Example:
        >>> from clinrel import read_documents
        >>> graph = build_graph(read_documents(["my-corpus"]))
        >>> graph.network.number_of_nodes() > 0
        True
    """
    if not 0 <= min_score <= 1:
        raise ClinrelError(f"`min_score` must be a number from 0 to 1, not {min_score}")
    if min_documents < 1:
        raise ClinrelError(f"`min_documents` must be at least 1, not {min_documents}")
    table = SynonymTable(synonyms)
    assertions = AssertionFilter([excluded_attributes] if isinstance(excluded_attributes, str) else excluded_attributes)
    corpus = read_corpus(documents, min_score, trial_filter or TrialFilter(), assertions, include_text)
    nodes, node_keys = assign_nodes(corpus, table)

    network, merges = nx.MultiDiGraph(), []
    node_ids: dict[NameKey, str] = {}
    for key, node in sorted(nodes.items(), key=lambda item: (-len(item[1].document_indices), item[0])):
        if len(node.document_indices) < min_documents:
            corpus.excluded_counts[f"nodes in fewer than {min_documents} documents"] += 1
            continue
        merges += (rows := node.list_merges())
        node_ids[key] = f"n{len(node_ids) + 1}"
        network.add_node(
            node_ids[key],
            name=node.name,
            type=node.get_type(),
            concept=node.concept_id,
            documents=len(node.document_indices),
            mentions=node.spelling_counts.total(),
            aliases=list(dict.fromkeys(row.mention for row in rows if row.mention != node.name)),
        )

    supports: dict[tuple[NameKey, NameKey, str], Support] = defaultdict(list)
    for (head, tail, relation), support in corpus.relations.items():
        supports[node_keys[head], node_keys[tail], relation] += support
    edges = [(key, _summarize_support(support)) for key, support in supports.items()]
    edges.sort(key=lambda edge: (-edge[1]["documents"], -(edge[1]["score"] or 0), edge[0]))
    for rank, ((head_key, tail_key, relation), data) in enumerate(edges, 1):
        if data["documents"] < min_documents:
            corpus.excluded_counts[f"edges in fewer than {min_documents} documents"] += 1
        else:
            network.add_edge(node_ids[head_key], node_ids[tail_key], relation, relation=relation, rank=rank, **data)
    return KnowledgeGraph(network, merges, corpus.document_count, corpus.excluded_counts, include_text, table)


def _summarize_support(support: Support) -> dict[str, Any]:
    """The score is the mean of each document's best score, so that repetition within a document counts once."""
    support.sort(key=lambda item: (-(item[1].score or 0), item[0], item[1].sentence_start))
    best_scores = {index: evidence.score for index, evidence in reversed(support)}
    scores = [score for score in best_scores.values() if score is not None]
    return {
        "documents": len(best_scores),
        "score": round(fmean(scores), 4) if scores else None,
        "evidence": [evidence for _, evidence in support],
        **summarize_trials(evidence.trial for _, evidence in support if evidence.trial),
    }

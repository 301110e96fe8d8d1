"""Assignment of mentions to nodes: by concept identifier if they are linked, otherwise by name."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from clinrel.graph.corpus import Corpus, Endpoint
from clinrel.linking.merging import FULL_NAME_RULE, GLOBAL_DEFINITION_RULE, LOCAL_DEFINITION_RULE, NameKey, NameMerger
from clinrel.linking.names import get_spelling_key
from clinrel.linking.synonyms import SynonymTable

_LINKED = ""  # in place of the type in a node's key, because an identifier has one node across types
# A mention that these rules apply to may be linked in another sense than that of its cluster.
_CONTEXT_RULES = frozenset({LOCAL_DEFINITION_RULE, GLOBAL_DEFINITION_RULE, FULL_NAME_RULE})


class Merge(NamedTuple):
    type: str
    node: str
    mention: str
    mentions: int
    rule: str


@dataclass
class Node:
    name: str
    concept_id: str | None
    ambiguous_meanings: list[str] | None
    type_counts: Counter[str] = field(default_factory=Counter)
    document_indices: set[int] = field(default_factory=set)
    spelling_counts: Counter[tuple[str, str]] = field(default_factory=Counter)  # by text and rule

    def get_type(self) -> str:
        """Return the most frequent entity type of the node's mentions."""
        return _get_most_frequent(self.type_counts)

    def list_merges(self) -> list[Merge]:
        """Return one row per merged spelling and rule, the most frequent first."""
        merges, entity_type = [], self.get_type()
        for (text, rule), count in sorted(self.spelling_counts.items(), key=lambda item: (-item[1], item[0])):
            if text != self.name:
                merges.append(Merge(entity_type, self.name, text, count, rule or "spelling"))
            elif self.ambiguous_meanings:
                rule = f"not merged: it may mean {' or '.join(self.ambiguous_meanings)}"
                merges.append(Merge(entity_type, self.name, text, count, rule))
        return merges


def _get_most_frequent(counts: Counter[str]) -> str:
    return min(counts, key=lambda name: (-counts[name], name))


def assign_nodes(corpus: Corpus, synonyms: SynonymTable) -> tuple[dict[NameKey, Node], dict[Endpoint, NameKey]]:
    """Return the nodes by key, and the node key of each endpoint of `corpus`."""
    merger = NameMerger(corpus.mention_counts, corpus.definitions, synonyms)
    clusters = {endpoint.mention: merger.resolve_mention(endpoint.mention) for endpoint in corpus.endpoints}
    concept_names: dict[str, Counter[str]] = defaultdict(Counter)  # PubTator gives the mention as the name
    cluster_concepts: dict[NameKey, set[str]] = defaultdict(set)
    link_counts: dict[NameKey, Counter[str | None]] = defaultdict(Counter)
    for endpoint, document_indices in corpus.endpoints.items():
        mention = endpoint.mention
        if endpoint.concept_id and endpoint.concept_name:
            concept_names[endpoint.concept_id][endpoint.concept_name] += len(document_indices)
            cluster_concepts[merger.find_cluster(mention.type, endpoint.concept_name)].add(endpoint.concept_id)
        cluster, rules = clusters[mention]
        if not endpoint.is_composite and _CONTEXT_RULES.isdisjoint(rules):
            link_counts[cluster][endpoint.concept_id] += len(document_indices)
    for cluster, counts in link_counts.items():
        # One doubtful link must not decide for many mentions that the linker declined.
        if 2 * counts[None] <= counts.total():
            cluster_concepts[cluster].update(filter(None, counts))

    nodes: dict[NameKey, Node] = {}
    node_keys: dict[Endpoint, NameKey] = {}
    for endpoint, document_indices in corpus.endpoints.items():
        mention, concept_id = endpoint.mention, endpoint.concept_id
        key, rules = clusters[mention]
        meanings = merger.ambiguous_meanings.get(key)
        if concept_id:
            rules = ["part of a composite mention" if endpoint.is_composite else "identifier"]
        elif len(cluster_concepts.get(key, ())) == 1 and not meanings:
            (concept_id,) = cluster_concepts[key]
            rules = [*rules, "name of a linked mention"]
        if concept_id:
            key = _LINKED, concept_id
        if key not in nodes:
            name = _get_most_frequent(concept_names[concept_id]) if concept_id else merger.get_cluster_name(key)
            nodes[key] = Node(name, concept_id, None if concept_id else meanings)
        node, node_keys[endpoint] = nodes[key], key
        if get_spelling_key(mention.name) == get_spelling_key(node.name):
            rules = []
        if mention.name != mention.text:
            rules = [LOCAL_DEFINITION_RULE, *rules]
        node.spelling_counts[mention.text, " + ".join(dict.fromkeys(rules))] += len(document_indices)
        node.type_counts[mention.type] += len(document_indices)
        node.document_indices.update(document_indices)
    return nodes, node_keys

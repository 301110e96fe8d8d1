"""KGX TSV rows that follow the Biolink model."""

import re
from collections import Counter, defaultdict
from typing import Any, NamedTuple

from clinrel.graph.building import KnowledgeGraph
from clinrel.graph.trials import Trial
from clinrel.linking.entity_types import get_canonical_type
from clinrel.linking.identifiers import to_biolink_curie
from clinrel.utils.hashing import compute_digest

NODE_COLUMNS = ["id", "category", "name", "provided_by"]
EDGE_COLUMNS = [
    *("id", "subject", "predicate", "object", "category", "knowledge_level", "agent_type"),
    *("primary_knowledge_source", "has_supporting_studies", "max_research_phase", "evidence_count"),
    "has_confidence_score",
]
_CATEGORIES = {
    "disease": "biolink:Disease",
    "symptom": "biolink:PhenotypicFeature",
    "drug": "biolink:Drug",
    "procedure": "biolink:Procedure|biolink:Treatment",  # only a treatment is in the trial predicate's domain
    "item": "biolink:ClinicalMeasurement",
    "anatomy": "biolink:AnatomicalEntity",
}
# Only these say that the tail is studied for the head. Another relation between them may be an adverse effect.
_STUDIED_RELATIONS = {"disease_drug", "symptom_drug", "disease_procedure"}
_PHASE_SUFFIXES = {(0,): "1", (1,): "1", (1, 2): "1_to_2", (2,): "2", (2, 3): "2_to_3", (3,): "3", (4,): "4"}
_UNSAFE_CHARACTER = re.compile(r'[|"\\]')  # KGX TSV has no quoting, and "|" separates list items


class KgxTables(NamedTuple):
    nodes: list[list[object]]
    edges: list[list[object]]
    excluded_counts: Counter[str]


def create_kgx_tables(graph: KnowledgeGraph) -> KgxTables:
    """Return the rows of the nodes that have a registered identifier, and of the edges between them."""
    excluded_counts: Counter[str] = Counter()
    curies: dict[str, str] = {}
    node_rows: dict[str, list[object]] = {}
    types = {node_id: get_canonical_type(node_type) for node_id, node_type in graph.network.nodes(data="type")}
    for node_id, node in graph.network.nodes(data=True):
        if not node["concept"]:
            excluded_counts["nodes without an identifier"] += 1
        elif not (curie := to_biolink_curie(node["concept"])):
            excluded_counts["nodes whose identifier has no Biolink prefix"] += 1
        else:
            curies[node_id] = curie
            category = _CATEGORIES.get(types[node_id], "biolink:NamedThing")
            name = _UNSAFE_CHARACTER.sub(" ", node["name"]).strip()
            node_rows.setdefault(curie, [curie, category, name, "clinrel"])

    statements: dict[tuple[str, str, str], list[dict[str, Any]]] = defaultdict(list)
    for head, tail, edge in graph.select_edges():
        if head not in curies or tail not in curies:
            excluded_counts["edges with an end that lacks an identifier"] += 1
        elif curies[head] == curies[tail]:
            excluded_counts["edges from a concept to itself"] += 1
        elif (
            edge["relation"].casefold() in _STUDIED_RELATIONS
            and types[head] in ("disease", "symptom")
            and types[tail] in ("drug", "procedure")
        ):
            statements[curies[tail], "biolink:in_clinical_trials_for", curies[head]].append(edge)
        else:
            statements[curies[head], "biolink:related_to", curies[tail]].append(edge)
    edge_rows = [_create_edge_row(statement, edges) for statement, edges in statements.items()]
    return KgxTables(list(node_rows.values()), edge_rows, excluded_counts)


def _create_edge_row(statement: tuple[str, str, str], edges: list[dict[str, Any]]) -> list[object]:
    trials = [trial for edge in edges for trial in edge["trials"]]
    studies = sorted({f"CLINICALTRIALS:{trial.id}" for trial in trials if trial.get_url()})
    score = max((edge["score"] for edge in edges if edge["score"] is not None), default=None)
    return [
        f"biolink:association-{compute_digest([' '.join(statement)])[:24]}",
        *statement,
        "biolink:Association",
        # Labels without scores may be a person's or a model's.
        *(("knowledge_assertion", "not_provided") if score is None else ("prediction", "text_mining_agent")),
        "infores:clinicaltrials" if studies else "",
        "|".join(studies),
        _get_max_research_phase(trials),
        len({evidence.document for edge in edges for evidence in edge["evidence"]}),
        "" if score is None else score,
    ]


def _get_max_research_phase(trials: list[Trial]) -> str:
    phases = {tuple(trial.get_phase_numbers()) for trial in trials}
    suffixes = [suffix for numbers, suffix in _PHASE_SUFFIXES.items() if numbers in phases]
    return f"clinical_trial_phase_{suffixes[-1]}" if suffixes else ""

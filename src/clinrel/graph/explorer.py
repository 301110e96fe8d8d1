"""The graph as one offline HTML page."""

from pathlib import Path

from clinrel.graph.building import CAVEAT, KnowledgeGraph
from clinrel.graph.corpus import Evidence
from clinrel.graph.trials import Trial
from clinrel.outputs.colors import get_type_color
from clinrel.outputs.pages import write_page


def write_explorer(graph: KnowledgeGraph, path: Path) -> None:
    """Write the page. Rows are lists, and each sentence and trial is stored once, to keep it small."""
    node_indices = {node_id: index for index, node_id in enumerate(graph.network)}
    sentence_indices: dict[tuple[str, int, str | None, int | None], int] = {}
    trial_indices: dict[Trial, int] = {}

    def create_evidence_row(evidence: Evidence) -> list[object]:
        trial_index = trial_indices.setdefault(evidence.trial, len(trial_indices)) if evidence.trial else None
        sentence = evidence.document, evidence.sentence_start, evidence.sentence, trial_index
        sentence_index = sentence_indices.setdefault(sentence, len(sentence_indices))
        score = evidence.score and round(evidence.score, 2)
        return [sentence_index, score, evidence.head_offsets, evidence.tail_offsets]

    nodes = graph.network.nodes.values()
    edges = [
        [
            *(node_indices[head], node_indices[tail], edge["relation"], edge["documents"], edge["score"]),
            list(map(create_evidence_row, edge["evidence"])),
        ]
        for head, tail, edge in graph.select_edges()
    ]
    data = {
        "colors": {node["type"]: get_type_color(node["type"]) for node in nodes},
        "nodes": [[node[key] for key in ("name", "type", "concept", "documents", "aliases")] for node in nodes],
        "edges": edges,
        "sentences": list(sentence_indices),
        "trials": [[trial.get_url(), trial.get_phase_numbers(), *trial[2:]] for trial in trial_indices],
    }
    write_page(path, "clinrel.graph", "explorer", data=data, documents=graph.document_count, caveat=CAVEAT)

"""Export of a graph as CSV, Neo4j, GraphML, KGX or HTML files."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import networkx as nx

from clinrel.graph import kgx
from clinrel.graph.building import CAVEAT, KnowledgeGraph
from clinrel.graph.corpus import Evidence
from clinrel.graph.explorer import write_explorer
from clinrel.graph.nodes import Merge
from clinrel.outputs.spreadsheet import create_csv_writer
from clinrel.utils.atomic import open_atomic

type _Row = Sequence[object]

_FILES = {
    "csv": ("edges.csv", "nodes.csv", "evidence.csv", "merges.csv"),
    "neo4j": ("nodes.csv", "relationships.csv", "merges.csv"),
    "kgx": ("nodes.tsv", "edges.tsv", "merges.csv"),
    "graphml": ("graph.graphml", "merges.csv"),
    "html": ("graph.html", "merges.csv"),
}
_NODE_COLUMNS = ["id", "name", "type", "documents", "mentions", "aliases", "concept"]
_EDGE_COLUMNS = ["edge", "head", "relation", "tail", "documents", "score", "head_type", "tail_type", "source", "target"]
_EVIDENCE_FIELDS = ["document", "score", "sentence", "sentence_start", "head_offsets", "tail_offsets"]
_TRIAL_COLUMNS = ["trials", "phases", "max_phase", "statuses", "first_year", "last_year", "enrollment", "sponsors"]
_EVIDENCE_TRIAL_COLUMNS = ["url", "phases", "status", "start_year", "enrollment", "sponsor"]
_INTEGER_COLUMNS = {"documents", "mentions", "max_phase", "first_year", "last_year", "enrollment"}
# JSON escapes the other control characters. These are invalid in XML, or end a line for some readers.
_UNSAFE_CHARACTER = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")


def get_output_paths(output_format: str, output: Path) -> dict[str, Path]:
    """Return the paths that `write_graph` writes, by part: in the directory `output`, or `output` and its siblings."""
    first, *others = names = _FILES[output_format]
    if output_format in ("neo4j", "kgx") or (output_format == "csv" and output.suffix.lower() != ".csv"):
        return {Path(name).stem: output / name for name in names}
    stem = output.stem if output_format == "csv" else output.name
    return {Path(first).stem: output} | {Path(name).stem: output.parent / f"{stem}.{name}" for name in others}


def write_graph(graph: KnowledgeGraph, output_format: str, output: Path) -> Counter[str]:
    """Write the files, and return the counts of what the format cannot hold. None is replaced until all are written."""
    excluded_counts: Counter[str] = Counter()
    with ExitStack() as stack:
        files = {}
        for part, path in get_output_paths(output_format, output).items():
            if (output_format, part) != ("html", "graph"):  # `write_explorer` stages the page itself
                encoding = "utf-8-sig" if part == "merges" or output_format == "csv" else "utf-8"
                files[part] = stack.enter_context(open_atomic(path, "wb" if part == "graph" else "w", encoding))
        _write_spreadsheet(files["merges"], Merge._fields, graph.merges)
        match output_format:
            case "csv":
                _write_spreadsheets(graph, files)
            case "neo4j":
                _write_neo4j(graph, files)
            case "kgx":
                tables = kgx.create_kgx_tables(graph)
                excluded_counts = tables.excluded_counts
                _write_tsv(files["nodes"], [kgx.NODE_COLUMNS, *tables.nodes])
                _write_tsv(files["edges"], [kgx.EDGE_COLUMNS, *tables.edges])
            case "graphml":
                _write_graphml(graph, files["graph"])
            case "html":
                files["merges"].flush()
                write_explorer(graph, output)
        for file in files.values():
            file.flush()
    return excluded_counts


def _write_tsv(file: IO[str], rows: Iterable[_Row]) -> None:
    file.writelines("\t".join(map(str, row)) + "\n" for row in rows)


def _write_spreadsheet(file: Any, header: _Row, rows: Iterable[_Row]) -> None:
    writer = create_csv_writer(file)
    writer.writerow(header)
    writer.writerows(rows)


def _write_spreadsheets(graph: KnowledgeGraph, files: dict[str, IO[str]]) -> None:
    nodes, edges = graph.network.nodes, graph.select_edges()
    trial_columns = _get_trial_columns(graph)
    example_fields = ["document", "sentence"] if graph.has_text else ["document"]
    edge_rows = (
        (
            *(f"e{edge['rank']}", nodes[head]["name"], edge["relation"], nodes[tail]["name"]),
            *(edge["documents"], edge["score"], nodes[head]["type"], nodes[tail]["type"], head, tail),
            *(getattr(edge["evidence"][0], name) for name in example_fields),
            *(nodes[head]["concept"], nodes[tail]["concept"]),
            *(_format_trial_field(edge, name) for name in trial_columns),
        )
        for head, tail, edge in edges
    )
    example_columns = [f"example_{name}" for name in example_fields]
    edge_header = [*_EDGE_COLUMNS, *example_columns, "head_concept", "tail_concept", *trial_columns]
    _write_spreadsheet(files["edges"], edge_header, edge_rows)
    _write_spreadsheet(files["nodes"], _NODE_COLUMNS, _iter_node_rows(graph))
    evidence_columns = [name for name in _EVIDENCE_FIELDS if graph.has_text or name != "sentence"]
    evidence_columns += _EVIDENCE_TRIAL_COLUMNS if trial_columns else []
    evidence_rows = (
        (
            *(f"e{edge['rank']}", nodes[head]["name"], edge["relation"], nodes[tail]["name"]),
            *map(_get_evidence_fields(evidence).get, evidence_columns),
        )
        for head, tail, edge in edges
        for evidence in edge["evidence"]
    )
    _write_spreadsheet(files["evidence"], [*_EDGE_COLUMNS[:4], *evidence_columns], evidence_rows)


def _iter_node_rows(graph: KnowledgeGraph) -> Iterator[_Row]:
    for node_id, node in graph.network.nodes(data=True):
        yield node_id, *(" | ".join(node[name]) if name == "aliases" else node[name] for name in _NODE_COLUMNS[1:])


def _get_trial_columns(graph: KnowledgeGraph) -> list[str]:
    return _TRIAL_COLUMNS if any(trials for *_, trials in graph.network.edges(data="trials")) else []


def _format_trial_field(edge: dict[str, Any], name: str) -> object:
    value = [trial.id for trial in edge[name]] if name == "trials" else edge[name]
    return (" | ".join(value) or None) if isinstance(value, list) else value


def _get_evidence_fields(evidence: Evidence) -> dict[str, object]:
    fields = {name: getattr(evidence, name) for name in _EVIDENCE_FIELDS}
    if evidence.sentence is None:
        del fields["sentence"]
    if trial := evidence.trial:
        values = trial.get_url(), " | ".join(trial.phases), *trial[2:]
        pairs = zip(_EVIDENCE_TRIAL_COLUMNS, values, strict=True)
        fields |= {name: value for name, value in pairs if value not in (None, "")}
    return fields


def _serialize_evidence(evidence: Iterable[Evidence]) -> str:
    line = json.dumps(list(map(_get_evidence_fields, evidence)), ensure_ascii=False)
    return _UNSAFE_CHARACTER.sub(lambda match: f"\\u{ord(match[0]):04x}", line)


def _write_graphml(graph: KnowledgeGraph, file: IO[bytes]) -> None:
    """GraphML has neither lists nor null, and needs a unique id for each edge."""
    network = nx.MultiDiGraph(description=CAVEAT)
    for node_id, *values in _iter_node_rows(graph):
        data = {name: value for name, value in zip(_NODE_COLUMNS[1:], values, strict=True) if value is not None}
        network.add_node(node_id, label=data["name"], **data)
    for head, tail, edge in graph.select_edges():
        data = {name: edge[name] for name in ("relation", "documents", "score")}
        data |= {name: _format_trial_field(edge, name) for name in _TRIAL_COLUMNS}
        data = {name: value for name, value in data.items() if value is not None}
        network.add_edge(head, tail, f"e{edge['rank']}", **data, evidence=_serialize_evidence(edge["evidence"]))
    nx.write_graphml(network, file)  # generated key ids, because nodes and edges both have `documents`


def _write_neo4j(graph: KnowledgeGraph, files: dict[str, IO[str]]) -> None:
    """Fields have no byte order mark, formula apostrophe or line break: the importer would keep or reject them."""

    def add_types(columns: Sequence[str]) -> list[str]:
        return [f"{name}:int" if name in _INTEGER_COLUMNS else name for name in columns]

    # Columns that would be empty are omitted.
    has_concepts = any(concept for _, concept in graph.network.nodes(data="concept"))
    column_count = len(_NODE_COLUMNS) if has_concepts else -1
    writer = csv.writer(files["nodes"], lineterminator="\n")
    writer.writerow(["id:ID", *add_types(_NODE_COLUMNS[1:column_count]), ":LABEL"])
    # ";" separates labels.
    writer.writerows((*row[:column_count], str(row[2]).replace(";", "_")) for row in _iter_node_rows(graph))
    trial_columns = _get_trial_columns(graph)
    writer = csv.writer(files["relationships"], lineterminator="\n")
    writer.writerow(
        [":START_ID", ":END_ID", ":TYPE", *add_types(["documents", "score:double", "evidence", *trial_columns])]
    )
    writer.writerows(
        (
            *(head, tail, edge["relation"], edge["documents"], edge["score"], _serialize_evidence(edge["evidence"])),
            *(_format_trial_field(edge, name) for name in trial_columns),
        )
        for head, tail, edge in graph.select_edges()
    )

"""`clinrel graph`: merge extracted relations into a knowledge graph."""

import argparse
from pathlib import Path
from typing import Any

from clinrel.commands.read_arguments import add_read_arguments, get_read_options
from clinrel.graph.building import CAVEAT, KnowledgeGraph
from clinrel.graph.files import FORMATS, GraphOptions, create_graph
from clinrel.graph.trials import TrialFilter
from clinrel.modeling.documents import ClinrelError
from clinrel.utils.text_tables import format_table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="PREDICTIONS", help="the JSONL of `extract` or `link`, or any labelled corpus")
    add("--format", choices=FORMATS, help="default: the suffix of --output")
    add("--output", type=Path, metavar="PATH", help="a file, or a directory for neo4j and kgx; default: only a summary")
    add("--overwrite", action="store_true", help="replace existing files")
    add("--no-text", action="store_true", help="leave every sentence out of the files")
    add("--skip-invalid", "--skip_invalid", action="store_true", help="list invalid records and skip them")
    add("--synonyms", type=Path, metavar="FILE", help="a CSV table (name,synonym) that extends the built-in one")
    add("--min-documents", "--min-support", type=int, default=1, metavar="N", help="keep what N documents support")
    add("--min-score", type=float, default=0.0, metavar="P", help="ignore relations that score under P (0 to 1)")
    add(
        "--exclude-attribute",
        action="append",
        metavar="NAME[=VALUE]",
        help="a further attribute that negates a mention",
    )
    add = parser.add_argument_group("trial filters, for the registry's formats").add_argument
    add("--phase", action="extend", type=_parse_phases, metavar="N[,N]", help="such as 3, or 3,4; early phase 1 is 0")
    add("--status", action="append", help="such as completed or recruiting; may be repeated")
    add("--min-year", type=int, metavar="YEAR", help="the earliest start year")
    add("--max-year", type=int, metavar="YEAR", help="the latest start year")
    add("--min-enrollment", type=int, metavar="N", help="the minimum number of participants")
    add("--sponsor", metavar="TEXT", help="text that the sponsor's name contains")
    add = parser.add_argument_group("the printed summary").add_argument
    add("--top", type=int, default=10, metavar="N", help="the number of edges to list (default: 10)")
    add("--about", metavar="NAME", help="list only the edges of this name or identifier, such as COVID-19")
    add("--relation", metavar="TYPE", help="list only edges of this type, such as Disease_Drug")
    add_read_arguments(parser)


def run(args: argparse.Namespace) -> None:
    if args.top < 1:
        raise ClinrelError("--top must be at least 1")
    options = GraphOptions(
        format=args.format,
        overwrite=args.overwrite,
        skip_invalid=args.skip_invalid,
        synonyms=args.synonyms,
        min_documents=args.min_documents,
        min_score=args.min_score,
        trial_filter=TrialFilter(
            args.phase or (), args.status or (), args.min_year, args.max_year, args.min_enrollment, args.sponsor
        ),
        excluded_attributes=args.exclude_attribute or (),
        include_text=not args.no_text,
        read_options=get_read_options(args),
    )
    _print_summary(create_graph(args.inputs, args.output, options), args.top, args.about, args.relation)


def _parse_phases(text: str) -> list[int]:
    numbers = [part.strip().lower().removeprefix("phase").strip(" _") for part in text.split(",")]
    if not set(numbers) <= set("01234"):
        raise argparse.ArgumentTypeError(f"expected numbers from 0 to 4, not {text!r}")
    return list(map(int, numbers))


def _print_summary(graph: KnowledgeGraph, top: int, about: str | None, relation: str | None) -> None:
    nodes, edge_count = graph.network.nodes, graph.network.number_of_edges()
    alias_count = sum(len(node["aliases"]) for node in nodes.values())
    print(
        f"{len(nodes):,} nodes and {edge_count:,} edges from {graph.document_count:,} documents; "
        f"{alias_count:,} names merged"
    )
    for reason, count in graph.excluded_counts.items():
        print(f"Left out, {reason}: {count:,}")
    if not (edges := graph.select_edges(about, relation)):
        print("No edge matches --about and --relation." if about or relation else "There is no edge to list.")
        return
    has_trial_fields = any(edge["max_phase"] is not None or edge["first_year"] for *_, edge in edges[:top])
    rows = [["documents", "score", *(["phase", "started"] if has_trial_fields else [])]]
    labels = ["edge"]
    for head, tail, edge in edges[:top]:
        score = "-" if edge["score"] is None else f"{edge['score']:.2f}"
        rows.append([f"{edge['documents']:,}", score, *(_format_trial_fields(edge) if has_trial_fields else [])])
        labels.append(f"{_format_node(nodes[head])} -> {_format_node(nodes[tail])} ({edge['relation']})")
    table = [[*row, label] for row, label in zip(rows, labels, strict=True)]
    print(f"\n{format_table(table, right_aligned=range(3 if has_trial_fields else 2))}")
    if len(edges) > top:
        print(f"and {len(edges) - top:,} more; see --top")
    print(f"\n{CAVEAT}")


def _format_node(node: dict[str, Any]) -> str:
    return f"{node['name']} [{node['concept']}]" if node["concept"] else node["name"]


def _format_trial_fields(edge: dict[str, Any]) -> list[str]:
    years = dict.fromkeys(str(edge[name] or "") for name in ("first_year", "last_year"))
    return ["-" if edge["max_phase"] is None else str(edge["max_phase"]), "-".join(years) or "-"]

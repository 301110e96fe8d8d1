"""From input files to graph files: the function behind `clinrel graph`."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from clinrel.datasets_scripts.corpora.loading import handle_validation_issues
from clinrel.datasets_scripts.reader import read_documents
from clinrel.datasets_scripts.reading import ReadOptions, ReadReport
from clinrel.graph.building import KnowledgeGraph, build_graph
from clinrel.graph.corpus import FILTERED_DOCUMENTS
from clinrel.graph.trials import TrialFilter
from clinrel.graph.writers import get_output_paths, write_graph
from clinrel.modeling.documents import ClinrelError
from clinrel.outputs.validation import check_output
from clinrel.utils.paths import StrPath, StrPaths, list_paths

logger = logging.getLogger(__name__)

FORMATS = ("csv", "graphml", "neo4j", "kgx", "html")


@dataclass(frozen=True)
class GraphOptions:
    """The options of `create_graph`.

    Args:
        format: One of `csv`, `graphml`, `neo4j`, `kgx` and `html`. Defaults to the suffix of the output.
        overwrite: Whether to replace existing files.
        skip_invalid: Whether to log invalid records and skip them, instead of raising.
        synonyms: A CSV table (`name,synonym,type`) that extends the built-in one.
        min_documents: Keep the nodes and edges that at least this many documents support.
        min_score: Ignore predicted relations with a lower score.
        trial_filter: Use only the documents whose trial matches.
        excluded_attributes: Further attributes that negate a mention, as `NAME` or `NAME=VALUE`.
        include_text: Whether the evidence quotes its sentence.
        read_options: How to read the inputs.

    Example:
        >>> GraphOptions(format="kgx", trial_filter=TrialFilter(phases=[3])).min_documents
        1
    """

    format: str | None = None
    overwrite: bool = False
    skip_invalid: bool = False
    synonyms: StrPath | None = None
    min_documents: int = 1
    min_score: float = 0.0
    trial_filter: TrialFilter = field(default_factory=TrialFilter)
    excluded_attributes: Sequence[str] = ()
    include_text: bool = True
    read_options: ReadOptions = field(default_factory=ReadOptions)


def create_graph(
    inputs: StrPaths, output: StrPath | None = None, options: GraphOptions | None = None
) -> KnowledgeGraph:
    """Build a knowledge graph from files, and write it if `output` is given.

    Args:
        inputs: Predictions, linked predictions or labelled corpora.
        output: A file, or a directory for `neo4j` and `kgx`.
        options: Filters, the output format and reader options.

    Returns:
        The graph. Its `excluded_counts` include what the output format cannot hold.

    Raises:
        ClinrelError: If an option or input is invalid, no document has entities, or the output exists.

    Example:
        >>> graph = create_graph("my-corpus", "example.graphml", GraphOptions(overwrite=True))
        >>> graph.network.number_of_edges() > 0
        True
    """
    options, paths = options or GraphOptions(), list_paths(inputs)
    if output is None and options.format:
        raise ClinrelError("`format` needs `output`")
    output_format = "" if output is None else options.format or Path(output).suffix.lower().lstrip(".")
    output_paths = [] if output is None else _check_output_paths(Path(output), output_format, paths, options)

    report = ReadReport(strict=False)
    graph = build_graph(
        read_documents(paths, options.read_options, report),
        options.synonyms,
        options.min_documents,
        options.min_score,
        trial_filter=options.trial_filter,
        excluded_attributes=options.excluded_attributes,
        include_text=options.include_text,
    )
    handle_validation_issues(report, options.skip_invalid)
    name = ", ".join(paths)
    if not graph.document_count and not graph.excluded_counts[FILTERED_DOCUMENTS]:
        raise ClinrelError(f"{name}: no document has entities; run `clinrel extract` on it first")
    if not graph.document_count:
        logger.warning("No document matches the trial filters. Only the registry's own formats have trial fields.")
    elif output_format == "kgx" and not any(concept for _, concept in graph.network.nodes(data="concept")):
        raise ClinrelError(f"{name}: no entity has an identifier, which KGX requires; run `clinrel link` on it first")
    if output is not None:
        graph.excluded_counts += write_graph(graph, output_format, Path(output))
        logger.info("Wrote %s", ", ".join(map(str, output_paths)))
    return graph


def _check_output_paths(output: Path, output_format: str, inputs: list[str], options: GraphOptions) -> list[Path]:
    if output_format not in FORMATS:
        raise ClinrelError(f"{output}: unknown output format; set `format` to one of {', '.join(FORMATS)}")
    paths = list(get_output_paths(output_format, output).values())
    for path in paths:
        if path.is_dir():
            raise ClinrelError(f"{path} is a directory; `output` must be a file")
        if path.parent.is_file():
            raise ClinrelError(f"{path.parent} is a file; `output` must be a directory")
        check_output(path, [*inputs, *list_paths(options.synonyms or [])], options.overwrite)
    return paths

"""The arguments of the commands that score against a labelled corpus."""

import argparse
from pathlib import Path

from clinrel.commands.read_arguments import add_read_arguments, get_read_options
from clinrel.datasets_scripts.corpora.starter import STARTER_CORPORA
from clinrel.datasets_scripts.public_corpora import PUBLIC_CORPORA, SPLITS
from clinrel.evaluation.gold import GoldOptions
from clinrel.evaluation.results import check_report_path


def add_gold_arguments(parser: argparse.ArgumentParser, report_help: str) -> None:
    parser.add_argument(
        "gold", metavar="GOLD", help="labelled files, a corpus with splits, starter:trials, starter:tcm, or download"
    )
    parser.add_argument("--json", action="store_true", help="print the scores as JSON")
    parser.add_argument("--report", type=Path, metavar="FILE.html", help=report_help)
    parser.add_argument("--overwrite", action="store_true", help="replace an existing report")
    parser.add_argument("--corpus", choices=(*PUBLIC_CORPORA, *STARTER_CORPORA), help="the public corpus that GOLD is")
    parser.add_argument("--split", choices=SPLITS, help="of a corpus with splits (default: test if any, else dev)")
    parser.add_argument(
        "--entity-types",
        "--entity_types",
        nargs="+",
        default=(),
        metavar="TYPE",
        help="score only these types, and the relations between them",
    )
    parser.add_argument(
        "--skip-invalid", "--skip_invalid", action="store_true", help="skip invalid annotations and documents"
    )
    parser.add_argument(
        "--empty-documents",
        "--empty_documents",
        choices=("ask", "skip", "learn"),
        default="ask",
        help="skip documents without annotations, or score them (learn)",
    )
    add_read_arguments(parser)


def get_gold_options(args: argparse.Namespace) -> GoldOptions:
    return GoldOptions(
        corpus=args.corpus,
        split=args.split,
        entity_types=args.entity_types,
        skip_invalid=args.skip_invalid,
        empty_documents=args.empty_documents,
        read_options=get_read_options(args),
    )


def check_report_argument(args: argparse.Namespace, *systems: str) -> None:
    """Reject a --report that would replace an input. It may be written into a checkpoint directory."""
    if args.report:
        inputs = [Path(args.gold)]
        for path in map(Path, systems):
            inputs += path.glob("*.json") if (path / "config.json").is_file() else [path]
        check_report_path(args.report, inputs, args.overwrite)
